"""The forms in which providers take requests and give replies. `base.py` has the interface, and `known.py` the list."""
