"""The directory, over its wire protocol."""

import asyncio
import contextlib
import re
import socket

import pytest
from commands import trialyard
from helpers import free_ports, until

import trialyard as ty
from trialyard.cogment import api_pb2 as cog
from trialyard.cogment.discovery import DirectoryClient
from trialyard.cogment.handlers import handlers_for
from trialyard.cogment.services import directory as directory_module
from trialyard.wire.transport import start_server


@pytest.fixture
async def start(tmp_path):
    """Starts a directory in place of the last, and gives a client for each token."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(**options):
            await stack.aclose()
            running = directory_module.Directory(tmp_path / "entries", **options).running()
            handlers = handlers_for(await stack.enter_async_context(running), plain := ty.Security())
            server, port = await start_server("directory", {}, "127.0.0.1", 0, plain, handlers)
            stack.push_async_callback(server.stop, 0)
            return [DirectoryClient(f"grpc://127.0.0.1:{port}", token, plain) for token in ("ours", "theirs")]

        yield start


@pytest.fixture
def ports():
    listening = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
    yield {one.getsockname()[1]: one for one in listening}
    for one in listening:
        one.close()


def actor(port, permanent=False, **properties):
    return cog.RegisterRequest(
        endpoint=cog.ServiceEndpoint(protocol="GRPC", host="127.0.0.1", port=port),
        details=cog.ServiceDetails(type=cog.ACTOR_SERVICE, properties=properties),
        permanent=permanent,
    )


async def found(client, **properties):
    request = cog.InquireRequest(details=cog.ServiceDetails(type=cog.ACTOR_SERVICE, properties=properties))
    return [one.endpoint.port for one in await client.inquire(request)]


async def test_entries_are_found_by_properties_and_token_newest_first_also_after_a_restart(start, ports, tmp_path):
    (ours, theirs), (old, new) = await start(), ports
    await ours.register(actor(old, level="easy", style="bold"))
    entry = await ours.register(actor(old, level="easy", style="bold"))
    await ours.register(actor(new, level="easy"))
    ours, theirs = await start()
    assert "ours" not in (tmp_path / "entries").read_text()
    assert [await found(ours, level="easy"), await found(ours, style="bold")] == [[new, old], [old]]
    assert [await found(theirs), await found(ours, style="")] == [[], []]
    for endpoint in (f"/service?__id={entry.service_id}", "?style=bold", "/actor?style=bold"):
        assert await ours.resolve(f"cogment://discover{endpoint}", "actor", {}) == f"grpc://127.0.0.1:{old}"
    assert str(new) in await theirs.resolve("cogment://discover?__authentication-token=ours", "actor", {})
    for call, cause in (
        (theirs.deregister(entry.service_id, entry.secret), "under this token"),
        (ours.deregister(entry.service_id, "guess"), "not the secret"),
        (ours.resolve("", "actor", {"level": "hard"}), "no running actor with level=hard"),
        (ours.resolve("cogment://discover/acter", "actor", {}), "did you mean 'actor'"),
        (ours.register(actor(70000)), "70000"),
        (ours.register(cog.RegisterRequest()), "needs a type"),
    ):
        with pytest.raises(ty.InputError, match=cause):
            await call
    await ours.deregister(entry.service_id, entry.secret)
    assert await found(ours) == [new]


async def test_a_dead_service_is_hidden_at_once_and_then_forgotten_unless_it_is_permanent(
    start, ports, monkeypatch, tmp_path
):
    monkeypatch.setattr(directory_module, "ROUND_SECONDS", 0.02)
    (ours, _), (alive, dead) = await start(), ports
    ports[dead].close()
    first = await ours.register(actor(1, permanent=True))
    assert (await ours.register(actor(2, permanent=True))).service_id == first.service_id
    await ours.register(actor(alive))
    await ours.register(actor(dead))
    assert await found(ours) == [alive, 2]
    await until(lambda: f'"port": {dead}' not in (tmp_path / "entries").read_text())
    assert await found(ours) == [alive, 2]


async def test_an_inquiry_waits_for_the_registration_lag_and_load_balancing_takes_turns(start, ports):
    (ours, _), (one, two) = await start(registration_lag=60, load_balancing=True), ports
    waiting = asyncio.create_task(found(ours))
    await asyncio.wait([waiting], timeout=0.2)
    await ours.register(actor(one))
    assert await waiting == [one]
    await ours.register(actor(two))
    assert [(await found(ours))[0] for _ in range(4)] == [two, one, two, one]


def test_a_file_that_is_not_ours_is_left_alone_and_only_loopback_is_open(tmp_path):
    (file := tmp_path / "data").write_bytes(b"\x0f\xff Cogment's own")
    command = "cogment", "services", "directory", f"--port={free_ports(1)[0]}"
    assert "left as it is" in trialyard(*command, f"--persistence_file={file}", status=2, cwd=tmp_path).stderr
    assert "needs a token" in trialyard(*command, "--host=0.0.0.0", status=2, cwd=tmp_path).stderr
    assert file.read_bytes() == b"\x0f\xff Cogment's own"


async def test_the_client_registers_finds_and_deregisters(start, ports):
    (ours, _), (port, _) = await start(), ports
    variables = {"COGMENT_DIRECTORY_ENDPOINT": ours.endpoint, "COGMENT_DIRECTORY_AUTHENTICATION_TOKEN": "theirs"}

    async def run(*words, status=0):
        command = "cogment", "client", "directory", "--directory_authentication_token=ours", *words
        done = await asyncio.to_thread(trialyard, *command, env=variables, status=status)
        return done.stdout + done.stderr

    await run("WaitForReady")
    printed = await run(
        "register", "--host=127.0.0.1", f"--port={port}", "--type=actor", "--properties=a=1, b", "--permanent"
    )
    number, secret = re.findall(r"\[(\w+)\]", printed)
    assert await found(ours, a="1", b="") == [port]
    listed = await run("inquire", "--type=actor", "--properties=a=1")
    assert f"Endpoint [grpc://127.0.0.1:{port}] SSL required [false]" in listed and "Permanent [true]" in listed
    assert "[1] Services" in await run("inquire", '--properties={"a": 1}', f"--timeout={10**20}h")
    assert "not UTF-8" in await run("inquire", "--properties=a=\udcff", status=2)
    await run("deregister", f"--service_id={number}", f"--secret={secret}")
    assert await run("inquire", "--console_output=json") == "[]\n"
    nowhere = f"--endpoint=grpc://127.0.0.1:{free_ports(1)[0]}"
    assert "did not answer within 0.2 s" in await run("WaitForReady", nowhere, "--timeout=200ms", status=1)


async def test_entries_that_are_forced_to_be_permanent_do_not_replace_each_other(start):
    ours, _ = await start(permanent=True)
    for port in (1, 2, 2):
        await ours.register(actor(port))
    assert await found(ours) == [2, 1]
