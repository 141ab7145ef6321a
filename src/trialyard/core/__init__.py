"""The rules of a trial, with no I/O and no clock: frames and the time go in, frames and a record come out."""
