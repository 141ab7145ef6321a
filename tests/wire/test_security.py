import asyncio
import json
import urllib.request

import pytest
import trustme
from commands import trialyard
from helpers import TABLE, TABLE_FILE, Hangs, One, free_ports, play, until

import trialyard as ty
from trialyard import pb
from trialyard.client.client import session_of

TOKEN = ty.Security(token="orchestrator-secret")


@pytest.fixture
def tls(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    leaf = authority.issue_cert("127.0.0.1")
    leaf.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    leaf.private_key_pem.write_to_path(tmp_path / "key.pem")
    return {f"tls_{name}": tmp_path / f"{name}.pem" for name in ("ca", "cert", "key")}


@pytest.mark.parametrize("command", [["orchestrator"], ["serve", "--actor", "random"]])
def test_listening_beyond_loopback_needs_protection(command):
    assert (
        "needs a token, mutual TLS or --insecure"
        in trialyard(*command, "--host", "0.0.0.0", "--port", 0, status=2).stderr
    )


async def test_a_token_guards_every_call_and_stays_out_of_the_store(spawn, store):
    async with ty.Orchestrator(port=0, security=TOKEN) as orchestrator:
        for token in (None, "wrong", "seat.WyJhIiwgImIiXQ.00"):
            with pytest.raises(ty.AccessError):
                await ty.connect(orchestrator.address, security=ty.Security(token=token)).__aenter__()
        with pytest.raises(ty.AccessError):
            await ty.Service(actors={"one": One}, orchestrator=orchestrator.address).__aenter__()
        replica = spawn(
            "trialyard",
            "serve",
            "--actor",
            "helpers:One",
            "--orchestrator",
            orchestrator.address,
            "--token",
            TOKEN.token,
        )
        async with ty.connect(orchestrator.address, security=TOKEN) as client:
            await until(client.services)
            assert (await play(client, TABLE.with_actors("service:One")))[0].end.reason == "completed"
    assert TOKEN.token not in "".join(replica.lines) + repr(TOKEN) and TOKEN.token.encode() not in store.read_bytes()


async def test_mutual_tls_in_both_directions_with_credentials_only_for_their_endpoint(tls, tmp_path):
    mutual, (port,), seen = ty.Security(**tls), free_ports(1), []
    (tmp_path / "endpoints.yaml").write_text(
        "allow: ['grpc://127.0.0.1:*']\n"
        f"credentials:\n  grpc://127.0.0.1:{port}:\n"
        "    {token: for-one, tls_ca: ca.pem, tls_cert: cert.pem, tls_key: key.pem}\n"
    )

    curious_service = ty.Service(actors={"one": One}, port=0)
    admit = curious_service._runner._admit
    curious_service._runner._admit = lambda call: (
        seen.extend(key for key, _ in call.invocation_metadata()) or admit(call)
    )

    async with (
        ty.Orchestrator(port=0, security=mutual, endpoints=tmp_path / "endpoints.yaml") as orchestrator,
        ty.Service(actors={"one": One}, port=port, security=ty.Security(token="for-one", **tls)) as guarded,
        ty.Service(actors={"one": One}, port=0, security=ty.Security(token="for-one")) as unlisted,
        curious_service as curious,
        ty.Service(actors={"far": One}, orchestrator=orchestrator.address, security=mutual),
        ty.connect(orchestrator.address, security=mutual) as client,
    ):
        for actors in ((guarded.endpoint, "service:far"), (curious.endpoint,)):
            assert (await play(client, TABLE.with_actors(*actors)))[0].end.reason == "completed"
        assert seen and "authorization" not in seen
        assert "a token is needed" in (await play(client, TABLE.with_actors(unlisted.endpoint)))[0].end.detail
        with pytest.raises(ty.InputError, match="may not dial"):
            await client.start(TABLE.with_actors(f"grpc://localhost:{curious.port}"))
        for weaker in (ty.Security(), ty.Security(tls_ca=tls["tls_ca"])):
            with pytest.raises(ty.UnreachableError):
                await ty.connect(orchestrator.address, security=weaker).__aenter__()


def test_tls_files_that_cannot_be_used_are_named():
    assert (
        "cannot use the TLS files"
        in trialyard("orchestrator", "--port", 0, "--tls-cert", TABLE_FILE, "--tls-key", TABLE_FILE, status=2).stderr
    )


async def test_a_ticket_plays_its_seat_and_nothing_else():
    async with (
        ty.Orchestrator(port=0, security=TOKEN) as orchestrator,
        ty.connect(orchestrator.address, security=TOKEN) as host,
    ):
        params = TABLE.with_actors("client", "client").replace(seed=99, properties={"k": "v"})
        trial, other = await host.start_many([params] * 2)
        async with ty.connect(orchestrator.address, security=ty.Security(token=await trial.ticket("bob"))) as guest:
            own = guest.trial(trial.id)
            for forbidden in (
                guest.list, own.history, own.terminate, guest.trial(other.id).result, lambda: guest.get(trial.id),
                lambda: guest.start(TABLE), lambda: own.ticket("alice"), lambda: own.give_feedback("bob", 1),
                lambda: guest.delete(everything=True), lambda: anext(guest.watch()),
                guest.weights.list, lambda: guest.weights.get("w"), lambda: guest.weights.publish("w", b"x"),
                lambda: guest.weights.delete("w", 1), lambda: anext(guest.weights.watch("w")),
                lambda: anext(session_of(guest).api.stream("ReadWeights", pb.ReadWeightsRequest())),
                lambda: guest.fork(trial.id, tick=0),
                lambda: guest.join(trial.id, One, seat="alice"), lambda: guest.join(other.id, One, seat="bob"),
            ):  # fmt: skip
                with pytest.raises(ty.AccessError):
                    await forbidden()
            await guest.serve(actors={"bait": One})
            assert await host.services() == await guest.services() == []
            await guest.join(trial.id, One)
            alice = [
                "join",
                "--actor",
                "helpers:One",
                "--orchestrator",
                orchestrator.address,
                "--token",
                await trial.ticket("alice"),
            ]
            await asyncio.to_thread(trialyard, *alice)
            result = await own.result()
        assert (result.end.reason, result.seed, result.properties, [a.name for a in result.actors]) == (
            "completed",
            0,
            {},
            ["bob"],
        )


@pytest.mark.parametrize(
    ("variable", "trials"),
    [
        ("TRIALYARD_MAX_ACTORS", [TABLE]),
        ("TRIALYARD_MAX_TRIALS", [TABLE] * 2),
        ("TRIALYARD_MAX_WAITING_TRIALS", [TABLE.with_actors("client")] * 2),
    ],
)
async def test_a_limit_refuses_at_once_by_name(monkeypatch, variable, trials):
    monkeypatch.setenv(variable, "1")
    async with ty.Orchestrator(port=0) as orchestrator, ty.connect(orchestrator.address) as client:
        with pytest.raises(ty.Error, match=f"the limit of 1 .*{variable}"):
            await client.start_many(trials)
        assert await client.list() == []


@pytest.mark.parametrize("variable", ["TRIALYARD_MAX_FILE_DEPTH", "TRIALYARD_MAX_FILE_VALUES"])
def test_a_files_limits_can_be_moved(monkeypatch, variable):
    monkeypatch.setenv(variable, "2")
    with pytest.raises(ty.InputError, match=variable):
        ty.Spec.load(TABLE_FILE)


async def test_metrics_count_trials_ticks_and_latency():
    async with ty.Orchestrator(port=0, metrics_port=0) as orchestrator, ty.connect(orchestrator.address) as client:
        await play(client, TABLE)
        await client.start(TABLE.with_actors(Hangs, Hangs))
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        page = (
            (await asyncio.to_thread(opener.open, f"http://127.0.0.1:{orchestrator.metrics_port}/metrics"))
            .read()
            .decode()
        )
    for line in (
        'trialyard_trials{state="running"} 1.0', 'trialyard_trials_ended_total{reason="completed"} 1.0',
        "trialyard_ticks_total 3.0", "trialyard_actor_latency_seconds_count 6.0", "trialyard_store_lag_seconds ",
    ):  # fmt: skip
        assert line in page


def test_logs_as_json_carry_the_trials_id(spawn):
    (port,) = free_ports(1)
    process = spawn("trialyard", "orchestrator", "--port", port, "--log-format", "json")
    process.wait_for("listening")
    trialyard("run", TABLE_FILE, "--id", "mine", "--orchestrator", f"127.0.0.1:{port}")
    assert json.loads(process.wait_for("ended"))["trial"] == "mine"


def test_a_ca_without_a_certificate_is_refused_rather_than_served_in_plaintext(tls):
    assert "would speak plaintext" in trialyard("orchestrator", "--port", 0, "--tls-ca", tls["tls_ca"], status=2).stderr


async def test_a_ticket_does_not_open_a_later_trial_with_the_same_id():
    async with (
        ty.Orchestrator(port=0, security=TOKEN) as orchestrator,
        ty.connect(orchestrator.address, security=TOKEN) as host,
    ):
        params = TABLE.with_actors("client").replace(id="game")
        first = await host.start(params)
        ticket = await first.ticket("alice")
        await first.terminate()
        await host.delete((await first.result()).id)
        await host.start(params)
        async with ty.connect(orchestrator.address, security=ty.Security(token=ticket)) as guest:
            with pytest.raises(ty.AccessError, match="earlier trial"):
                await guest.join("game", One)
