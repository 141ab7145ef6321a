"""Holds a run that is resumed to the code and the options that its stored trials were played with."""
