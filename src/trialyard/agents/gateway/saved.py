"""Keeps the replies of one turn as the agent was given them, so that it can be run through that turn again."""

import base64
import json
from collections import defaultdict

import zstandard

from trialyard.agents.gateway.call import SavedReply
from trialyard.limits import PAYLOAD_MIB

_MOST_CHARACTERS = 2**25


class SavedReplies:
    """The replies to one turn's calls, in order, by the digests of their requests."""

    def __init__(self, packed: str = "") -> None:
        """Makes an empty collection, or unpacks one."""
        self._by_digest = defaultdict[str, list[SavedReply]](list)
        self._characters = 0
        if packed:
            self._by_digest.update(json.loads(zstandard.decompress(base64.b64decode(packed))))

    def add(self, digest: str, reply: SavedReply) -> None:
        """Keeps a reply, unless the turn has had too many. The agent then cannot be run through the turn again."""
        self._characters += len(reply["text"])
        if self._characters <= _MOST_CHARACTERS:
            self._by_digest[digest].append(reply)

    def take(self, digest: str) -> SavedReply | None:
        """Removes and returns the next reply to a request, or None if there is none."""
        replies = self._by_digest.get(digest)
        return replies.pop(0) if replies else None

    def pack(self) -> str:
        """Returns the replies as a text for a note, or "" if there are none or the note would be too large."""
        if not self._by_digest:
            return ""
        packed = base64.b64encode(zstandard.compress(json.dumps(self._by_digest).encode())).decode()
        return packed if len(packed) <= PAYLOAD_MIB.value * 2**20 // 2 else ""  # the rest is for the action
