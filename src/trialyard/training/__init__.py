"""Shows a trial, embedded or remote, through the interfaces that training code expects. Each such class is a bridge.

The bridges share their parts. A `Setup` holds a bridge's arguments. `Copies` starts an `Episode` in each copy of the
game, as a trial that a `Runner` runs. A `SeatView` turns a seat's turns into arrays, and arrays into its answers.
"""
