"""Keeps trials and weights. Callers see `base.Store`, and get one from `opening.open_store`."""
