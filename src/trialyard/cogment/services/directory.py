"""Cogment's directory: where services register, and are found by type and properties."""

import asyncio
import contextlib
import hashlib
import hmac
import itertools
import json
import os
import secrets
import time
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.json_format import MessageToDict, ParseDict, ParseError

import trialyard.cogment.api_pb2 as cog
from trialyard.cogment.calls import log
from trialyard.cogment.discovery import TOKEN_HEADER, TOKEN_PROPERTY, TYPE_NAMES, endpoint_of
from trialyard.cogment.handlers import Services, first_metadata, has_all
from trialyard.core.params import check_endpoint
from trialyard.errors import InputError, describe
from trialyard.spec.notation import plain_endpoint
from trialyard.store.outputs import output_file

_FORMAT = 1
_MOST_ENTRIES = 10_000
_LARGEST_ENTRY = 2**14  # bytes
_CONNECT_SECONDS = 3
_FRESH_SECONDS = 0.5  # how long an inquiry trusts a health check
ROUND_SECONDS = 20.0  # between the rounds in which every entry's health is checked
_FORGET_AFTER_ROUNDS = 9


@dataclass(eq=False)
class _Entry:
    """A registered service."""

    data: cog.FullServiceData
    token: str
    """The hash of the token that it was registered under."""
    secret: str
    """The secret that a request to deregister it must show."""
    failed_rounds: int = 0
    """The number of rounds in a row in which it failed its health check."""
    given_out: int = 0
    """The number of the last answer in which it came first."""

    @property
    def address(self) -> tuple[str, int] | None:
        """The host and port at which its health is checked, or None if it is never checked."""
        endpoint = self.data.endpoint
        if self.data.permanent or endpoint.protocol == endpoint.COGMENT:
            return None
        return endpoint.host.strip("[]"), endpoint.port


class _Check(NamedTuple):
    """A health check of one address, which may still be running."""

    fresh_until: float
    task: asyncio.Task[bool]


class _Health:
    """Checks the health of services, and shares each check among the inquiries that come at about its time.

    A service is healthy if its port takes connections. No call is made, since a service of the SDK's answers none while
    its code is busy.
    """

    def __init__(self) -> None:
        self._checks: dict[tuple[str, int], _Check] = {}
        self._room = asyncio.Semaphore(200)  # each check takes a file descriptor

    async def of(self, entries: list[_Entry]) -> list[bool]:
        """Returns whether each entry is healthy. An entry that is never checked counts as healthy."""
        now = time.monotonic()
        self._checks = {
            address: check
            for address, check in self._checks.items()
            if check.fresh_until > now or not check.task.done()
        }
        tasks: list[asyncio.Task[bool] | None] = []
        for entry in entries:
            address = entry.address
            if address and address not in self._checks:
                self._checks[address] = _Check(now + _FRESH_SECONDS, asyncio.create_task(self._connects(*address)))
            tasks.append(self._checks[address].task if address else None)
        # Other inquiries share these tasks, so cancelling this one must not cancel them.
        return [task is None or await asyncio.shield(task) for task in tasks]

    async def _connects(self, host: str, port: int) -> bool:
        try:
            async with self._room, asyncio.timeout(_CONNECT_SECONDS):
                _, writer = await asyncio.open_connection(host, port)
                writer.close()
        except (OSError, UnicodeError):  # the second is for a name that cannot be looked up
            return False
        return True


class Directory:
    """The directory service.

    Args:
        file: The file in which the entries outlast a restart. With None, they are kept only in memory.
        registration_lag: The seconds for which an inquiry with no match waits for a service to register.
        load_balancing: Whether the matches take turns at coming first. Otherwise the newest always does.
        permanent: Whether every new entry is made permanent, and so is never checked.
    """

    def __init__(
        self, file: Path | None, *, registration_lag: float = 0, load_balancing: bool = False, permanent: bool = False
    ) -> None:
        self._file = file
        self._lag = registration_lag
        self._takes_turns = load_balancing
        self._all_permanent = permanent
        saved_entries = _load(file) if file else []
        self._entries = {entry.data.service_id: entry for entry in saved_entries}  # the oldest first
        self._health = _Health()
        self._answers = itertools.count(1)
        self._changing = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[Services]:
        """Yields the directory's gRPC service, and checks the entries' health in the background meanwhile."""
        await self._change(None, [])  # a file that cannot be written is refused now
        checking = asyncio.create_task(self._forget_the_dead())
        try:
            yield {
                "DirectorySP": {"Register": self._register, "Deregister": self._deregister, "Inquire": self._inquire}
            }
        finally:
            checking.cancel()

    async def _register(self, requests: AsyncIterator[cog.RegisterRequest], context: Any) -> None:
        async for request in requests:
            try:
                entry = await self._add(request, _token_of(context, request.details))
                reply = cog.RegisterReply(status="OK", service_id=entry.data.service_id, secret=entry.secret)
            except InputError as error:
                reply = cog.RegisterReply(status="FAILED", error_msg=str(error))
            await context.write(reply)

    async def _add(self, request: cog.RegisterRequest, token: str) -> _Entry:
        """Adds an entry under a token's hash, in place of any entry that it repeats, and returns it.

        A request for a permanent entry replaces one at any endpoint, and takes over its id and its secret.
        """
        _check(request)
        permanent = request.permanent or self._all_permanent
        data = cog.FullServiceData(endpoint=request.endpoint, details=request.details, permanent=permanent)
        # A service that was killed never deregistered, and registers again when it is restarted.
        replaced = [
            old
            for old in self._entries.values()
            if (old.token, old.data.permanent, old.data.details) == (token, permanent, data.details)
            and (request.permanent or old.data.endpoint == data.endpoint)
        ]
        if not replaced and len(self._entries) >= _MOST_ENTRIES:
            raise InputError(f"the directory is full, with {_MOST_ENTRIES:,} entries")
        if request.permanent and replaced:
            data.service_id = replaced[0].data.service_id
            secret = replaced[0].secret
        else:
            data.service_id = secrets.randbelow(2**53) + 1  # exact in JavaScript too
            secret = secrets.token_hex(8)
        entry = _Entry(data, token, secret)
        await self._change(entry, replaced)
        log.info("Registered the %s at %s", TYPE_NAMES[data.details.type], endpoint_of(data.endpoint))
        return entry

    async def _deregister(self, requests: AsyncIterator[cog.DeregisterRequest], context: Any) -> None:
        async for request in requests:
            entry = self._entries.get(request.service_id)
            reply = cog.DeregisterReply(status="FAILED")
            if not entry or entry.token != _token_of(context, cog.ServiceDetails()):
                reply.error_msg = f"there is no service {request.service_id} under this token"
            elif not hmac.compare_digest(entry.secret.encode(), request.secret.encode()):
                reply.error_msg = f"that is not the secret of service {request.service_id}"
            else:
                await self._change(None, [entry])
                reply.status = reply.OK
            await context.write(reply)

    async def _inquire(self, request: cog.InquireRequest, context: Any) -> None:
        """Writes the healthy entries that match. If there are none, it waits for one for the registration lag."""
        token = _token_of(context, request.details)
        give_up_at = time.monotonic() + self._lag
        matches = await self._healthy(request, token)
        while not matches and time.monotonic() < give_up_at:
            await asyncio.sleep(0.1)
            matches = await self._healthy(request, token)
        if matches and self._takes_turns:
            matches.sort(key=lambda entry: entry.given_out)
            matches[0].given_out = next(self._answers)
        for entry in matches:
            await context.write(cog.InquireReply(data=entry.data))

    async def _healthy(self, request: cog.InquireRequest, token: str) -> list[_Entry]:
        """Returns the healthy entries that match the request under this token's hash, the newest first."""
        newest_first = reversed(self._entries.values())
        matches = [entry for entry in newest_first if entry.token == token and _matches(entry.data, request)]
        # A machine that is gone takes seconds to check, so entries known to be down are tried only if no other is up.
        believed_up = [entry for entry in matches if not entry.failed_rounds]
        known_down = [entry for entry in matches if entry.failed_rounds]
        for candidates in (believed_up, known_down):
            health = await self._health.of(candidates)
            if any(health):
                return list(itertools.compress(candidates, health))
        return []

    async def _forget_the_dead(self) -> None:
        """Checks all the entries in rounds for ever, and removes each that fails too many rounds in a row."""
        while True:
            await asyncio.sleep(ROUND_SECONDS)
            entries = list(self._entries.values())
            for entry, is_healthy in zip(entries, await self._health.of(entries), strict=True):
                entry.failed_rounds = 0 if is_healthy else entry.failed_rounds + 1
            if dead := [entry for entry in entries if entry.failed_rounds >= _FORGET_AFTER_ROUNDS]:
                log.info("Forgetting %s", ", ".join(endpoint_of(entry.data.endpoint) for entry in dead))
                try:
                    await self._change(None, dead)
                except InputError as error:
                    log.warning("They stay, since %s", error)

    async def _change(self, added: _Entry | None, removed: list[_Entry]) -> None:
        """Removes and adds entries. The file is written first, so that a failure changes nothing."""
        async with self._changing:
            entries = {number: entry for number, entry in self._entries.items() if entry not in removed}
            if added:
                entries[added.data.service_id] = added
            if self._file:
                await asyncio.to_thread(_save, self._file, entries.values())
            self._entries = entries


def _token_of(context: Any, details: cog.ServiceDetails) -> str:
    """Returns the hash of a call's token. A token that is given as a property is taken out of the properties."""
    token = details.properties.pop(TOKEN_PROPERTY) if TOKEN_PROPERTY in details.properties else ""
    token = token or first_metadata(context, TOKEN_HEADER)
    return hashlib.sha256(token.encode()).hexdigest()


def _check(request: cog.RegisterRequest) -> None:
    """Raises InputError for a request to register that is incomplete, has a bad endpoint or is too large."""
    endpoint = request.endpoint
    if request.details.type not in TYPE_NAMES:
        raise InputError("a service needs a type")
    if endpoint.protocol not in (endpoint.GRPC, endpoint.GRPC_SSL, endpoint.COGMENT) or not endpoint.host:
        raise InputError("a service needs a protocol and a host")
    check_endpoint(plain_endpoint(endpoint_of(endpoint)))
    if request.ByteSize() > _LARGEST_ENTRY:
        raise InputError(f"an entry takes at most {_LARGEST_ENTRY:,} bytes")


def _matches(data: cog.FullServiceData, request: cog.InquireRequest) -> bool:
    """Returns whether a service has the id that an inquiry names, or else its type and properties."""
    if request.HasField("service_id"):
        return data.service_id == request.service_id
    wanted = request.details
    actual = data.details
    return wanted.type in (cog.UNKNOWN_SERVICE, actual.type) and has_all(actual.properties, wanted.properties)


def _save(path: Path, entries: Iterable[_Entry]) -> None:
    """Replaces the directory's file. Only its owner can read it, since it holds the entries' secrets."""
    saved = [{"data": MessageToDict(entry.data), "token": entry.token, "secret": entry.secret} for entry in entries]
    with output_file(path) as file:
        os.fchmod(file.fileno(), 0o600)
        file.write(json.dumps({"format": _FORMAT, "entries": saved}).encode())


def _load(path: Path) -> list[_Entry]:
    """Returns the entries in the directory's file. A file that is missing or empty has none."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not (path.exists() and path.stat().st_size):
            return []
        saved = json.loads(path.read_bytes())
        if saved["format"] != _FORMAT:
            raise InputError(f"it has format {saved['format']}")
        entries = []
        for saved_entry in saved["entries"]:
            fields = {**saved_entry}
            fields["data"] = ParseDict(fields["data"], cog.FullServiceData())
            entries.append(_Entry(**fields))
        return entries
    except (OSError, ValueError, LookupError, TypeError, ParseError) as error:
        raise InputError(
            f"cannot use {path} as the directory's file, and it was left as it is: {describe(error)}. "
            "Cogment's own is not read: name another"
        ) from None
