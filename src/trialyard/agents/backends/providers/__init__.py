"""Asks a model behind any server with OpenAI's chat API. `model.py` puts the parts together."""
