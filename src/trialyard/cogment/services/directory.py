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
from typing import Any

from google.protobuf.json_format import MessageToDict, ParseDict, ParseError

import trialyard.cogment.api_pb2 as cog
from trialyard.cogment.calls import log
from trialyard.cogment.discovery import TOKEN_HEADER, TOKEN_PROPERTY, TYPE_NAMES, endpoint_of
from trialyard.cogment.handlers import Services, has_all, metadata
from trialyard.core.params import check_endpoint
from trialyard.errors import InputError, describe
from trialyard.spec.notation import plain_endpoint
from trialyard.store.outputs import output_file

_FORMAT = 1
_MOST_ENTRIES, _LARGEST_ENTRY = 10_000, 2**14
_CONNECT_SECONDS = 3
_FRESH_SECONDS = 0.5  # for which an inquiry trusts a health check
ROUND_SECONDS, _FORGET_AFTER_ROUNDS = 20.0, 9


@dataclass(eq=False)
class _Entry:
    data: cog.FullServiceData
    token: str
    """Its hash."""
    secret: str
    failed_rounds: int = 0
    given_out: int = 0
    """When it last came first in an answer."""

    @property
    def address(self) -> tuple[str, int] | None:
        """None if it is never checked."""
        endpoint = self.data.endpoint
        is_exempt = self.data.permanent or endpoint.protocol == endpoint.COGMENT
        return None if is_exempt else (endpoint.host.strip("[]"), endpoint.port)


class _Health:
    """A service is healthy if its port takes connections: one of the SDK's answers no call while its code is busy."""

    def __init__(self) -> None:
        self._checks: dict[tuple[str, int], tuple[float, asyncio.Task[bool]]] = {}
        self._room = asyncio.Semaphore(200)  # each takes a file descriptor

    async def of(self, entries: list[_Entry]) -> list[bool]:
        now = time.monotonic()
        self._checks = {at: one for at, one in self._checks.items() if one[0] > now or not one[1].done()}
        for address in {entry.address for entry in entries if entry.address} - self._checks.keys():
            self._checks[address] = now + _FRESH_SECONDS, asyncio.create_task(self._connects(*address))
        checks = [entry.address and self._checks[entry.address][1] for entry in entries]
        return [await asyncio.shield(check) if check else True for check in checks]

    async def _connects(self, host: str, port: int) -> bool:
        try:
            async with self._room, asyncio.timeout(_CONNECT_SECONDS):
                (await asyncio.open_connection(host, port))[1].close()
        except (OSError, UnicodeError):  # the second is for a name that cannot be looked up
            return False
        return True


class Directory:
    def __init__(
        self, file: Path | None, *, registration_lag: float = 0, load_balancing: bool = False, permanent: bool = False
    ) -> None:
        self._file, self._lag, self._takes_turns, self._all_permanent = (
            file,
            registration_lag,
            load_balancing,
            permanent,
        )
        self._entries = {entry.data.service_id: entry for entry in (_load(file) if file else ())}  # the oldest first
        self._health, self._answers = _Health(), itertools.count(1)
        self._changing = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[Services]:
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
        kept = replaced[0] if request.permanent and replaced else None
        data.service_id = kept.data.service_id if kept else secrets.randbelow(2**53) + 1  # exact in JavaScript too
        await self._change(entry := _Entry(data, token, kept.secret if kept else secrets.token_hex(8)), replaced)
        log.info("Registered the %s at %s", TYPE_NAMES[data.details.type], endpoint_of(data.endpoint))
        return entry

    async def _deregister(self, requests: AsyncIterator[cog.DeregisterRequest], context: Any) -> None:
        async for request in requests:
            entry, reply = self._entries.get(request.service_id), cog.DeregisterReply(status="FAILED")
            if not entry or entry.token != _token_of(context, cog.ServiceDetails()):
                reply.error_msg = f"there is no service {request.service_id} under this token"
            elif not hmac.compare_digest(entry.secret.encode(), request.secret.encode()):
                reply.error_msg = f"that is not the secret of service {request.service_id}"
            else:
                await self._change(None, [entry])
                reply.status = reply.OK
            await context.write(reply)

    async def _inquire(self, request: cog.InquireRequest, context: Any) -> None:
        token, give_up_at = _token_of(context, request.details), time.monotonic() + self._lag
        while not (found := await self._healthy(request, token)) and time.monotonic() < give_up_at:
            await asyncio.sleep(0.1)
        if found and self._takes_turns:
            found.sort(key=lambda entry: entry.given_out)
            found[0].given_out = next(self._answers)
        for entry in found:
            await context.write(cog.InquireReply(data=entry.data))

    async def _healthy(self, request: cog.InquireRequest, token: str) -> list[_Entry]:
        found = [one for one in reversed(self._entries.values()) if one.token == token and _matches(one.data, request)]
        # A machine that is gone takes seconds to check, so those known to be down are tried last.
        for some in ([one for one in found if not one.failed_rounds], [one for one in found if one.failed_rounds]):
            if healthy := list(itertools.compress(some, await self._health.of(some))):
                return healthy
        return []

    async def _forget_the_dead(self) -> None:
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
        """In the file first, so that a failure changes nothing."""
        async with self._changing:
            entries = {number: entry for number, entry in self._entries.items() if entry not in removed}
            entries |= {added.data.service_id: added} if added else {}
            if self._file:
                await asyncio.to_thread(_save, self._file, entries.values())
            self._entries = entries


def _token_of(context: Any, details: cog.ServiceDetails) -> str:
    """One that is given as a property is taken out of them."""
    token = details.properties.pop(TOKEN_PROPERTY) if TOKEN_PROPERTY in details.properties else ""
    return hashlib.sha256((token or next(iter(metadata(context, TOKEN_HEADER)), "")).encode()).hexdigest()


def _check(request: cog.RegisterRequest) -> None:
    endpoint = request.endpoint
    if request.details.type not in TYPE_NAMES:
        raise InputError("a service needs a type")
    if endpoint.protocol not in (endpoint.GRPC, endpoint.GRPC_SSL, endpoint.COGMENT) or not endpoint.host:
        raise InputError("a service needs a protocol and a host")
    check_endpoint(plain_endpoint(endpoint_of(endpoint)))
    if request.ByteSize() > _LARGEST_ENTRY:
        raise InputError(f"an entry takes at most {_LARGEST_ENTRY:,} bytes")


def _matches(data: cog.FullServiceData, request: cog.InquireRequest) -> bool:
    if request.HasField("service_id"):
        return data.service_id == request.service_id
    wanted, has = request.details, data.details
    return wanted.type in (cog.UNKNOWN_SERVICE, has.type) and has_all(has.properties, wanted.properties)


def _save(path: Path, entries: Iterable[_Entry]) -> None:
    saved = [{"data": MessageToDict(one.data), "token": one.token, "secret": one.secret} for one in entries]
    with output_file(path) as file:
        os.fchmod(file.fileno(), 0o600)
        file.write(json.dumps({"format": _FORMAT, "entries": saved}).encode())


def _load(path: Path) -> list[_Entry]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not (path.exists() and path.stat().st_size):
            return []
        if (saved := json.loads(path.read_bytes()))["format"] != _FORMAT:
            raise InputError(f"it has format {saved['format']}")
        return [_Entry(**{**one, "data": ParseDict(one["data"], cog.FullServiceData())}) for one in saved["entries"]]
    except (OSError, ValueError, LookupError, TypeError, ParseError) as error:
        raise InputError(
            f"cannot use {path} as the directory's file, and it was left as it is: {describe(error)}. "
            "Cogment's own is not read: name another"
        ) from None
