"""Whoever answers an actor's requests, and what is written once around all of them."""
