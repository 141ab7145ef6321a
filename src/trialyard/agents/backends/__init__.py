"""Backends answer an actor's requests: a user's `ask`, a model's server, or an agent behind a URL.

Time-outs, retries, billing, the cache and replay are each written once, as a `Wrapper` around any backend.

A provider that has OpenAI's chat API needs no backend of its own. Add its ways of refusing to `openai/failures.py`, and
the fields of its replies to `openai/response.py`.

To add a backend, subclass `Backend` of `base.py`: set `name`, and write `complete`, and `redact` if it has credentials.
Return it from `_make_backend` in a subclass of `TextActor`, wrapped by `_with_retries`. Register that actor's prefix in
`ACTOR_PREFIXES` in `runtime/names/resolve.py`. `agents/remote/http.py` is a short example.
"""
