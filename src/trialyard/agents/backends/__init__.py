"""Backends answer an actor's requests: a user's `ask`, a model's server, or an agent behind a URL.

Each further feature is a `Wrapper` around a backend. Time-outs and retries are in `trying.py`, and every backend gets
replay from `ReplyingActor`. Prices, token budgets, the limit on concurrent requests and the cache are in `providers/`.

A provider that has one of the APIs in `providers/apis/` needs no code of its own. Add its ways of refusing to
`providers/failures.py`, and the fields of its replies to that API's module.

To add an API, subclass `Api` of `providers/apis/base.py`, and list it in `known.py` there. `llm:`, `react:` and the
gateway then all speak it.

To add another kind of agent that is asked in words, with `agents/remote/http.py` as a short example:

1. Subclass `Backend` of `base.py`. Set `name`, write `complete`, and write `redact` if there are credentials.
2. In `complete`, send `request.fields["messages"]`, and return `Completion(request.form, reply=...)`. Set its tokens
   and its `cost` too, since reports and a run's cost limit count only what is set there.
3. Raise `RequestError` for a failure. Its `kind` says whether the request is tried again.
4. Subclass `TextActor`, and return `self._with_retries(backend)` from `_make_backend`. The constructor's first argument
   is the text after the prefix, and it passes `**options` on. If a library is needed, call `require` there, and add an
   extra to `pyproject.toml`.
5. Register the actor's prefix in `ACTOR_PREFIXES` in `runtime/names/resolve.py`.
6. Add the prefix wherever `llm` is listed by hand: `WHAT_HELP` in `cli/options.py`, `_TYPED` in `ui/catalogue.py` if
   the page may seat it, `_add_named` in `_util/sources.py`, which would take it for a module's name, and
   `docs/reference/command-line.md`.
"""
