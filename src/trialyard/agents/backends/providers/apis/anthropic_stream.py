"""Puts the events of a streamed message of Anthropic's together."""

from collections import defaultdict

from trialyard._util.plain_json import read_object
from trialyard.agents.backends.providers.apis.base import Body, Joiner
from trialyard.agents.backends.providers.apis.parts import bare
from trialyard.agents.backends.providers.apis.values import expect, optional

_JSON = "partial_json"
_IN_PIECES = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": _JSON}


class AnthropicJoiner(Joiner):
    """Joins the events of a message."""

    def __init__(self) -> None:
        self._message: Body = {}
        self._blocks: dict[int, _Block] = {}

    def add(self, event: Body | str) -> None:
        if isinstance(event, str):
            return
        kind = event.get("type")
        if kind == "error" or event.get("error"):
            self._message["error"] = event.get("error") or event
            self.is_ended = True
        elif kind == "message_start":
            self._message = dict(expect(event.get("message"), dict))
        elif kind == "content_block_start":
            self._blocks[expect(event.get("index"), int)] = _Block(expect(event.get("content_block"), dict))
        elif kind == "content_block_delta":
            block = expect(self._blocks.get(expect(event.get("index"), int)), _Block)
            block.add(expect(event.get("delta"), dict))
        elif kind == "message_delta":
            # Its counts are totals, and one that it leaves out still stands.
            usage = optional(self._message, "usage", dict) | bare(optional(event, "usage", dict))
            self._message |= optional(event, "delta", dict) | {"usage": usage}
        elif kind == "message_stop":
            self.is_ended = True

    def body(self) -> Body:
        if not self._blocks:
            return dict(self._message)
        blocks = [block.joined() for _, block in sorted(self._blocks.items())]
        return self._message | {"content": [*optional(self._message, "content", list), *blocks]}


class _Block:
    """Collects the pieces of one block of a message."""

    def __init__(self, start: Body) -> None:
        self._fields = dict(start)
        self._pieces = defaultdict[str, list[str]](list)

    def add(self, delta: Body) -> None:
        kind = optional(delta, "type", str)
        if name := _IN_PIECES.get(kind):
            self._pieces[name].append(expect(delta.get(name), str))
        elif kind == "citations_delta":
            self._fields["citations"] = [*optional(self._fields, "citations", list), delta.get("citation")]
        else:  # a signature or a compaction, each of which comes whole
            self._fields |= {name: value for name, value in delta.items() if name != "type"}

    def joined(self) -> Body:
        """Returns the block. A call's input stays text if it is no whole object."""
        texts = {name: optional(self._fields, name, str) + "".join(pieces) for name, pieces in self._pieces.items()}
        if written := texts.pop(_JSON, ""):
            try:
                return self._fields | {"input": read_object(written)}
            except ValueError:
                return self._fields | {"input": written}
        return self._fields | texts
