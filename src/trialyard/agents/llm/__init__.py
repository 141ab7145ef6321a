"""Actors that ask a language model behind any OpenAI-compatible server."""
