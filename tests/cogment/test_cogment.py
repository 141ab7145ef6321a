"""Applications written with Cogment's own SDK, against our orchestrator."""

import os
import signal
import subprocess
import time
import uuid
from contextlib import closing

import cogment_sdk
import pytest
import trustme
from cogment_sdk import SPEC_FILE, Application
from commands import json_lines, trialyard
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from helpers import free_ports, play, until
from model_server import ModelServer, calls
from own_environments import python_for

import trialyard as ty
from trialyard.cogment import api_pb2

pytestmark = pytest.mark.slow  # the first of them installs the SDK
SPEC = ty.Spec.load(SPEC_FILE)
Bid, Lot, Word = (SPEC.message(f"auction.{name}") for name in ("Bid", "Lot", "Word"))
TWO = {"ann": {"config": {"amount": 1}}, "bob": {"config": {"amount": 3}}}
EVERY_STATE = [[state] for state in ("INITIALIZING", "PENDING", "RUNNING", "TERMINATING", "ENDED")]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return cogment_sdk.build(tmp_path_factory.mktemp("cogment"))


@pytest.fixture
def launch(built):
    started = []
    yield lambda *tls: started.append(Application(built, *tls)) or started[-1]
    for application in started:
        application.close()


@pytest.fixture(scope="module")
def sdk(built):
    application = Application(built)
    yield application
    application.close()


@pytest.fixture
def app(sdk, orchestrator):
    sdk.address = orchestrator.address
    return sdk


async def watching(app, states=(), full=False):
    """Returns the name of a watcher that is known to be listening."""
    name = str(uuid.uuid4())
    app.order("watch", name=name, states=list(states), full=full)
    marker = await app.ask("start", actors={"ann": {}}, rules={"rounds": 1})
    await until(lambda: any(line[0] == "ENDED" for line in app.seen(marker, name)))
    return name


def shown(lines, kind):
    return [[line[0], *line[2:]] for line in lines if line[1:2] == [kind]]


def seats(endpoint, *implementations, rounds=3, **changes):
    environment = ty.EnvironmentParams(endpoint=endpoint, config={"rounds": rounds, **changes})
    actors = [
        ty.ActorParams(name=name, actor_class="bidder", implementation=made)
        for name, made in zip(("ann", "bob"), implementations, strict=False)
    ]
    return ty.TrialParams(spec=SPEC, environment=environment, actors=tuple(actors))


def test_our_descriptors_are_the_sdks_field_by_field(built):
    theirs = FileDescriptorSet.FromString(
        subprocess.check_output([python_for("cogment-sdk"), built / "describe.py"])
    ).file
    ours = FileDescriptorProto.FromString(api_pb2.DESCRIPTOR.serialized_pb)

    def outline(files, package):
        found = {}

        def add(scope, message):
            found[scope + message.name] = sorted(
                (f.number, f.name, f.label, f.type, f.type_name.replace(package, ""), f.HasField("oneof_index") and
                 message.oneof_decl[f.oneof_index].name) for f in message.field
            )  # fmt: skip
            for nested in message.nested_type:
                add(f"{scope}{message.name}.", nested)

        for file in files:
            for message in file.message_type:
                add("", message)
            found |= {enum.name: [(value.name, value.number) for value in enum.value] for enum in file.enum_type}
            for service, m in ((one, method) for one in file.service for method in one.method):
                types = (name.replace(package, "") for name in (m.input_type, m.output_type))
                found[f"{service.name}/{m.name}"] = (*types, m.client_streaming, m.server_streaming)
        return found

    unused = ("_v1", "TrialConfig", "ActorConfig", "EnvironmentConfig")  # by any method: they are Cogment 1's
    wanted = {name: shape for name, shape in outline(theirs, "cogmentAPI").items() if not name.endswith(unused)}
    assert len(wanted) > 60 and outline([ours], "trialyard.cogment") == wanted


async def test_a_trial_that_its_environment_ends(app, remote):
    watcher, ends = await watching(app), await watching(app, ["ENDED"], full=True)
    trial = await app.ask("start", actors=TWO, rules={"rounds": 2}, properties={"round": "one"})
    environment, bob = await app.whole(trial, "env", "bob")
    assert environment == [
        ["start", ["ann", "bob"], True],
        ["ACTIVE", "actions", 0, [1, 3]],
        ["ACTIVE", "actions", 1, [1, 3]],
        ["FINAL"],
    ]
    assert bob == [
        ["ACTIVE", "observation", 0],
        ["ACTIVE", "reward", 0, 3, [["env", 3, 1]]],
        ["ACTIVE", "observation", 1],
        ["ACTIVE", "reward", 1, 3, [["env", 3, 1]]],
        ["ENDING", "observation", 2],
        ["FINAL"],
    ]
    await until(lambda: app.seen(trial, watcher) == EVERY_STATE and app.seen(trial, ends) == [["ENDED", "env"]])
    assert await app.ask("info", ids=[trial, "unknown"]) == [[trial, "ENDED", 2, {"round": "one"}]]
    assert await app.ask("actors", id=trial) == ["ann", "bob"]
    late = await watching(app)
    assert app.seen(trial, late) == [["ENDED"]]
    result = await remote.get(trial)
    assert (result.end.reason, result.ticks, [a.total_reward for a in result.actors]) == ("completed", 2, [2, 6])
    assert (await remote.trial(trial).history())[0].actions["bob"] == Bid(amount=3).SerializeToString()
    assert (await app.ask("get_remote_versions"))["cogment"] == "2.22.0"


async def test_max_steps_gives_one_step_more(app, remote):
    trial = await app.ask("start", actors=TWO, max_steps=2, datalog_endpoint=app.endpoint)
    environment, ann, log = await app.whole(trial, "env", "ann", "datalog")
    assert environment[0] == ["start", ["ann", "bob"], False]
    assert [line[:2] for line in shown(environment, "actions")] == [["ACTIVE", 0], ["ACTIVE", 1], ["ENDING", 2]]
    assert ann[-2:] == [["ENDING", "observation", 3], ["FINAL"]]
    assert [line[0]["state"] for line in log[1:]] == ["RUNNING", "RUNNING", "TERMINATING", "ENDED"]
    assert (await remote.get(trial)).end.reason == "truncated"


@pytest.mark.parametrize("hard", [False, True])
async def test_termination(app, remote, hard):
    watcher = await watching(app)
    trial = await app.ask("start", actors=TWO)
    await until(lambda: len(app.seen(trial, "env")) > 3)
    await app.ask("terminate_trial", trial_ids=[trial, "unknown"], hard=hard)
    if hard:
        assert (await app.ask("info", ids=[trial]))[0][1] == "ENDED"
    environment, ann = await app.whole(trial, "env", "ann")
    result = await remote.trial(trial).result()
    if hard:
        assert {line[0] for line in environment[1:] + ann} == {"ACTIVE"}
    else:
        assert environment[-2:] == [["ENDING", "actions", result.ticks - 1, [1, 3]], ["FINAL"]]
        assert ann[-2:] == [["ENDING", "observation", result.ticks], ["FINAL"]]
    assert result.end.reason == "terminated"
    await until(lambda: app.seen(trial, watcher) == EVERY_STATE)


async def test_client_actors_join_by_name_and_by_class(app, remote):
    actors = {"ann": {"endpoint": "client"}, "bob": {"endpoint": "cogment://client", "config": {"amount": 5}}}
    trial = await app.ask("start", actors=actors, rules={"rounds": 1})
    assert "no open seat 'cy'" in (await app.ask("join", trial_id=trial, actor_name="cy"))["refused"]
    assert "no trial 'x'" in (await app.ask("join", trial_id="x", actor_name="ann"))["refused"]
    app.order("join", trial_id=trial, actor_name="bob")

    async def bob_sits():
        return not (await remote.get(trial)).actor("bob").open

    await until(bob_sits)
    assert (await app.ask("info", ids=[trial]))[0][1] == "PENDING" and not app.seen(trial, "env")
    assert await app.ask("join", trial_id=trial, actor_class="bidder") is None
    environment, ann = await app.whole(trial, "env", "ann")
    assert shown(environment, "actions") == [["ACTIVE", 0, [1, 5]]] and ann[-1] == ["FINAL"]


async def test_optional_actors_time_out_for_one_tick_and_play_their_default(app, remote):
    slow = {"optional": True, "response_timeout": 2, "config": {"amount": 2, "skips": [1]}}
    actors = {
        "ann": slow,
        "bob": {**slow, "default_action": {"amount": 9}},
        "cy": {"optional": True, "endpoint": "client", "initial_connection_timeout": 2},
        "di": {"optional": True, "endpoint": f"grpc://127.0.0.1:{free_ports(1)[0]}", "default_action": {}},
    }
    trial = await app.ask("start", actors=actors, rules={"rounds": 3}, datalog_endpoint=app.endpoint)
    environment, log = await app.whole(trial, "env", "datalog")
    assert [line[2] for line in shown(environment, "actions")] == [[2, 2, None, 0], [None, 9, None, 0], [2, 2, None, 0]]
    assert [status for _, status, _ in log[2][0]["actions"]] == ["UNAVAILABLE", "DEFAULT", "UNAVAILABLE", "DEFAULT"]
    assert (await remote.get(trial)).actor("ann").timeouts == 1


async def test_timers_are_real_and_a_required_actor_ends_the_trial(app, remote):
    silent = {"config": {"skips": [1]}}
    late = await app.ask("start", actors={"ann": {**silent, "response_timeout": 2, "default_action": {}}})
    idle = await app.ask("start", actors={"ann": silent}, max_inactivity=2)
    watcher = await watching(app)
    absent = await app.ask("start", actors={"ann": {"endpoint": "client", "initial_connection_timeout": 2}})
    broken = await app.ask("start", actors=TWO, rules={"crash": True})
    ends = [(await remote.trial(trial).result()).end for trial in (late, idle, absent, broken)]
    assert [end.reason for end in ends] == ["actor_timeout", "inactive", "unreachable", "environment_failed"]
    assert "the gavel broke" in ends[-1].detail
    await until(lambda: app.seen(absent, watcher) == [["INITIALIZING"], ["PENDING"], ["ENDED"]])


async def test_rewards_and_messages_with_wildcards_and_the_datalog(app, remote):
    actors = {"ann": {"config": {"amount": 1, "chatty": True}}, "bob": {"config": {"amount": 1}}}
    trial = await app.ask("start", actors=actors, rules={"rounds": 3, "chatty": True}, datalog_endpoint=app.endpoint)
    environment, ann, bob, log = await app.whole(trial, "env", "ann", "bob", "datalog")
    for lines in (ann, bob):
        sources = [["ann", 4, 0.5], ["ann", 100, 0], ["env", 1, 1]]
        assert shown(lines, "reward") == [["ACTIVE", tick, 2, sources] for tick in range(3)]
        assert [line[1:] for line in lines[1:5]] == [
            ["message", 0, "ann", "hello"],
            ["message", 0, "env", "sold"],
            ["reward", 0, 2, sources],
            ["observation", 1],
        ]
    assert shown(environment, "message") == [["ACTIVE", tick, "ann", "hello"] for tick in range(3)]

    samples = [line[0] for line in log[1:]]
    assert log[0] == ["start", "tester"]
    assert [(s["tick"], s["late"], s["state"]) for s in samples] == [
        (0, False, "RUNNING"),
        (1, False, "RUNNING"),
        (0, True, "RUNNING"),
        (2, False, "RUNNING"),
        (3, False, "ENDED"),
    ]
    assert samples[1]["rewards"] == [[-1, "*", 4], [-1, "ann", 1], [-1, "bidder.*", 100], [-1, "bob", 1]]
    assert samples[1]["messages"] == [["ann", "*"], ["ann", "env"], ["env", "bidder.*"]]
    assert (samples[1]["round"], samples[1]["actions"]) == (1, [[1, "ACTIVE", 1]] * 2)
    assert samples[2]["rewards"] == [[0, "bidder.ann", 7]]
    assert [action[0] for action in samples[-1]["actions"]] == [-2, -2] and "completed" in samples[-1]["events"][0]
    result = await remote.get(trial)
    assert (result.actor("bob").total_reward, result.actor("bob").feedback) == (3, 4)


async def test_a_longer_buffer_takes_late_rewards_in_and_fields_can_be_excluded(app):
    log = {"datalog_endpoint": app.endpoint, "nb_buffered_ticks": 4, "datalog_exclude_fields": ["messages"]}
    trial = await app.ask("start", actors={"ann": {"config": {"chatty": True}}}, rules={"rounds": 4}, **log)
    samples = [line[0] for line in (await app.whole(trial, "datalog"))[0][1:]]
    assert [s["tick"] for s in samples] == [0, 1, 2, 3, 4] and [0, "bidder.ann", 7] in samples[0]["rewards"]
    assert not any(s["messages"] for s in samples)


async def test_a_busy_service_is_waited_for_after_the_start_has_returned(launch, app, remote, monkeypatch):
    monkeypatch.setattr("trialyard.orchestrator.native_link.GREETING_SECONDS", 0.2)
    busy = launch()
    busy.popen.send_signal(signal.SIGSTOP)
    trial = await app.ask("start", actors=TWO, rules={"rounds": 1}, environment_endpoint=busy.endpoint)
    assert (await remote.get(trial)).state == "pending"
    busy.popen.send_signal(signal.SIGCONT)
    assert (await remote.trial(trial).result()).end.reason == "completed"


async def test_an_environment_may_end_while_actors_are_deciding(app, remote):
    trial = await app.ask("start", actors={"ann": {"config": {"quits": True}}})
    assert (await app.whole(trial, "ann"))[0][-2:] == [["ENDING", "observation", 1], ["FINAL"]]
    assert (await remote.trial(trial).result()).end.reason == "completed"


async def test_an_id_is_taken_until_the_clean_up_and_the_store_keeps_both_trials(app, remote):
    quick, name = {"actors": {"ann": {}}, "rules": {"rounds": 1}}, str(uuid.uuid4())
    watcher = await watching(app)
    assert await app.ask("start", id=name, **quick) == name
    await until(lambda: ["ENDED"] in app.seen(name, watcher))
    assert [await app.ask("start", id=name, **quick) for _ in range(8)] == [""] * 7 + [name]
    assert len(await remote.list(id_prefix=name)) == 2


async def test_what_is_not_offered_is_refused_by_name(app):
    for endpoint in ("cogment://discover", ""):
        assert "directory" in (await app.ask("start", actors={"ann": {"endpoint": endpoint}}))["refused"]
    assert "two participants" in (await app.ask("start", actors={"env": {}}))["refused"]
    assert "`cogment services trial_datastore`" in (await app.ask("datastore"))["refused"]
    assert await app.ask("info", ids=[]) == []
    for words, named in (
        (["services", "web_proxy"], "'web_proxy' is not offered"),
        (["services", "orchestrator", "--host=0.0.0.0"], "--insecure"),
    ):
        assert named in trialyard("cogment", *words, status=2).stderr


async def test_the_command_with_chained_hooks_two_ports_a_status_fifo_and_tls(launch, spawn, tmp_path):
    authority = trustme.CA()
    issued, files = authority.issue_cert("127.0.0.1"), [tmp_path / name for name in ("key", "cert", "ca")]
    for file, pem in zip(files, (issued.private_key_pem, issued.cert_chain_pems[0], authority.cert_pem), strict=True):
        pem.write_to_path(file)
    app, (port, actor_port) = launch(*files), free_ports(2)
    (tmp_path / "params.yaml").write_text(
        "trial_params:\n  actors: [{name: cy, actor_class: bidder, endpoint: client}]"
    )
    os.mkfifo(tmp_path / "status")
    server = spawn(
        *("trialyard", "cogment", "services", "orchestrator", "--host=127.0.0.1", f"--actor_port={actor_port}"),
        *(f"--private_key={files[0]}", f"--trust_chain={files[1]}", f"--root_cert={files[2]}", f"--spec={SPEC_FILE}"),
        *(f"--params={tmp_path / 'params.yaml'}", f"--status_file={tmp_path / 'status'}"),
        env={"COGMENT_LIFECYCLE_PORT": str(port), "COGMENT_PRE_TRIAL_HOOKS": f"{app.endpoint} {app.second_hook}"},
    )
    with (tmp_path / "status").open() as status:
        assert status.read(2) == "IR"
        app.address = f"127.0.0.1:{port}"
        assert "no such auction" in (await app.ask("start", config={"crash": True}))["refused"]
        trial = await app.ask("start", config={"rounds": 2})
        assert "refused" in await app.ask("info", f"127.0.0.1:{actor_port}", ids=[])
        await app.ask("join", f"127.0.0.1:{actor_port}", trial_id=trial, actor_name="cy")
        assert (await app.whole(trial, "env"))[0][0] == ["start", ["cy", "tester", "after-tester"], True]
        with pytest.raises(ty.UnreachableError):
            await ty.connect(app.address, security=ty.Security(tls_ca=files[2])).__aenter__()
        server.popen.terminate()
        assert status.read() == "T"
    (shown_trial,) = json_lines(trialyard("trials", "show", trial, "--json"))
    assert shown_trial["history"][1]["observations"]["cy"] == {"round": 1}


class Two(ty.Actor):
    def act(self, turn):
        self.seat.send(Word(text=f"got {turn.reward:g}"), "env")
        return Bid(amount=2)

    def on_message(self, message):
        self.seat.send(message.content.text, "bob")


async def test_a_cogment_environment_with_our_actors_and_its_own(sdk, client):
    params = seats(sdk.endpoint, Two, "", rounds=2).with_actors(None, f"{sdk.endpoint}/bidder?amount=5")
    result, history = await play(client, params)
    assert (result.end.reason, [actor.total_reward for actor in result.actors]) == ("completed", [4, 10])
    assert [tick.observations["ann"].round for tick in history] == [0, 1, 2]
    (environment,) = await sdk.whole(result.id, "env")
    assert [line[-1] for line in shown(environment, "message")] == ["got 0", "got 2"]
    assert (await play(client, params.with_config(rounds=0).replace(max_steps=4)))[0].ticks == 4
    with pytest.raises(ty.InputError, match="Cogment participant cannot be recovered"):
        await client.start(params.replace(reconnect_timeout=5))


class Turns(ty.Environment):
    """The bidders take turns, and all of them see and earn every bid."""

    def reset(self, trial):
        self.names, self.round = [actor.name for actor in trial.actors], 0
        return ty.Step(dict.fromkeys(self.names, Lot()), to_act=self.names[:1])

    def step(self, actions):
        self.round += 1
        (bid,) = actions.values()
        seen, rewards = dict.fromkeys(self.names, Lot(round=self.round)), dict.fromkeys(self.names, bid.amount)
        return ty.Step(seen, to_act=[self.names[self.round % 2]], rewards=rewards, done=self.round == 5)


async def test_cogment_actors_in_a_turn_based_environment_of_ours(app, remote):
    params = seats("", "", "").with_environment(Turns).with_actors("client?amount=1", f"{app.endpoint}/bidder?amount=5")
    trial = await remote.start(params)
    app.order("join", trial_id=trial.id, actor_class="bidder")
    ann, bob = await app.whole(trial.id, "ann", "bob")
    assert shown(ann, "observation") == [["ACTIVE", 0], ["ACTIVE", 2], ["ACTIVE", 4], ["ENDING", 5]]
    assert shown(bob, "observation") == [["ACTIVE", 1], ["ACTIVE", 3], ["ENDING", 5]]
    assert [line[1:3] for line in shown(bob, "reward")] == [[0, 1], [1, 5], [2, 1], [3, 5], [4, 1]]
    assert (await trial.result()).actor("bob").total_reward == 13


async def test_a_cogment_controller_starts_our_own_services(app, remote):
    async with ty.Service(SPEC, environments={"turns": Turns}, actors={"two": Two}, port=0) as ours:
        mixed = {"ann": {"endpoint": ours.endpoint, "implementation": "two"}, "bob": {}}
        theirs = await app.ask("start", actors=mixed, rules={"rounds": 1})
        assert (await remote.trial(theirs).result()).end.reason == "completed"
        assert (await remote.trial(theirs).history())[0].actions["ann"] == Bid(amount=2)  # the actor brought the spec
        trial = await app.ask("start", actors=mixed, environment_endpoint=ours.endpoint, datalog_endpoint=app.endpoint)
        samples = [line[0] for line in (await app.whole(trial, "datalog"))[0][1:]]
    assert [sample["round"] for sample in samples] == [0, 1, 2, 3, 4, 5]
    assert (samples[0]["actions"][0], samples[0]["messages"]) == ([0, "ACTIVE", 2], [["ann", "env"]])
    assert samples[1]["rewards"] == [[1, "ann", 1], [1, "bob", 1]]


async def test_a_killed_environment_ends_its_trial_at_once(launch, app, remote):
    doomed = launch()
    trial = await app.ask("start", actors={"ann": {"config": {"skips": [3]}}}, environment_endpoint=doomed.endpoint)
    await until(lambda: ["ACTIVE", "observation", 3] in app.seen(trial, "ann"))
    doomed.close()
    killed_at = time.time()
    result = await remote.trial(trial).result()
    assert result.ended_at.timestamp() - killed_at < 2
    assert (
        result.end.reason == "unreachable" and f"'env': its service, {doomed.endpoint}, was lost" in result.end.detail
    )
    await app.whole(trial, "ann")


@pytest.mark.parametrize("kind", ["llm", "react"])
def test_a_language_model_plays_a_cogment_environment(sdk, kind):
    with closing(ModelServer()) as server:
        server.script = lambda request: "<Action> 4" if kind == "llm" else calls(("bid", {"amount": 4}), content="Go.")
        game = [SPEC_FILE, "--environment", sdk.endpoint, "--config", "rounds=2", "--actor", f"{kind}:tiny", "--json"]
        (result,) = json_lines(trialyard("run", *game, env={"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "key"}))
    assert (result["end"]["reason"], result["actors"][0]["return"]) == ("completed", 8)


def test_run_eval_and_replay_on_a_cogment_service(sdk):
    game = [SPEC_FILE, "--environment", sdk.endpoint, "--config", "rounds=2"]
    high, low = (f"{label}={sdk.endpoint}/bidder?amount={amount}" for label, amount in (("high", 5), ("low", 1)))
    (result,) = json_lines(trialyard("run", *game, "--actor", high, "--actor", low, "--json"))
    assert [(actor["name"], actor["return"]) for actor in result["actors"]] == [("bidder_1", 10), ("bidder_2", 2)]
    assert "takes no seed" in trialyard("replay", result["id"], "--verify", status=2).stderr
    two = ["--seat", "ann=bidder", "--seat", "bob=bidder"]
    (report,) = json_lines(trialyard("eval", *game, *two, "--actor", high, "--actor", low, "--trials", 10, "--json"))
    assert (report["versus"], report["paired"], report["pairings"][0]["wins"]) == (True, False, 10)
    assert "cogment.yaml" in trialyard("run", sdk.endpoint, status=2).stderr
