"""What users have written or stored must go on working.

tests/pinned holds a line for each fact of the public API, the command line and the wire protocol. PIN=1 adds the
lines of what is new. A line is removed by hand: if the manual names it, with its upgrade step in CHANGELOG.md. The
number of a wire field is then `reserved`.
"""

import dataclasses
import enum
import importlib.util
import inspect
import json
import os
import re
import shutil
import sqlite3
from contextlib import closing

import click
import pinned_store
import pytest
from commands import ROOT, json_lines, trialyard
from google.protobuf import descriptor_pb2
from helpers import RPS_HERE

import trialyard as ty
from trialyard.cli.main import main
from trialyard.runtime.names.resolve import _option_names
from trialyard.spec.protos.fields import is_repeated
from trialyard.v1 import orchestrator_pb2, service_pb2, spec_pb2, trial_pb2

PINNED = ROOT / "tests/pinned"
RELEASED_FORMAT = 2  # a format's stores are pinned when it is released
SET_WHEN_MADE = {
    "BlockingTrialHandle": ["id"],
    "HarnessTask": ["prompt", "instructions", "tools", "mcp_url", "base_url", "api_key"],
    "InputError": ["cause", "file", "line"],
    "Orchestrator": ["port", "metrics_port"],
    "Service": ["port"],
    "TrialHandle": ["id"],
    "Unavailable": ["permanent", "cause"],
}
MADE_BY_USERS = [
    "AECEnv",
    "ActorParams",
    "ArrayMapping",
    "EnvironmentParams",
    "GymnasiumEnv",
    "GymnasiumVectorEnv",
    "LLMActor",
    "Orchestrator",
    "ParallelEnv",
    "Pool",
    "ReActActor",
    "Reply",
    "SB3VecEnv",
    "Sandbox",
    "SandboxedProgram",
    "Security",
    "Service",
    "Step",
    "TextActor",
    "Harness",
    "TextEnv",
    "TrialParams",
    "Unavailable",
    "Unreadable",
]


def signature(name, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name not in ("self", "cls")]
    required = [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    yield f"{name}({', '.join(required)})" + " is async" * inspect.iscoroutinefunction(function)
    for place, p in enumerate(parameters):
        default = f" = {p.default!r}" if p.default is not p.empty and " at 0x" not in repr(p.default) else ""
        if p.kind is p.KEYWORD_ONLY:
            yield f"{name} takes {p.name}{default}"
        elif p.kind is not p.VAR_KEYWORD:
            yield f"{name} takes {'*' * (p.kind is p.VAR_POSITIONAL)}{p.name}{default} at {place}"


def python_api():
    return api_of(set(ty._MODULES) - {"SB3VecEnv"})


def sb3_api():
    """Apart, since it imports PyTorch."""
    return api_of(["SB3VecEnv"])


def api_of(names):
    for name, thing in ((name, getattr(ty, name)) for name in names):
        yield name
        if not isinstance(thing, type) or name in MADE_BY_USERS:
            yield from signature(name, thing)
        if isinstance(thing, enum.EnumType):
            yield from (f"{name}.{member.name} = {member.value}" for member in thing)
        elif isinstance(thing, type):
            ours = [base for base in thing.__mro__ if base.__module__.startswith("trialyard")]
            yield from (f"{name} is a {base.__name__}" for base in ours[1:] if base.__name__ in ty._MODULES)
            fields = [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
            fields += [member for base in ours for member in vars(base).get("__annotations__", ())]
            for member in SET_WHEN_MADE.get(name, ()):
                assert re.search(rf"self\.{member}[ :]", inspect.getsource(thing))
                fields.append(member)
            if name in ("LLMActor", "ReActActor", "TextActor", "Harness"):  # they pass **options on
                yield from (f"{name} takes the option {option}" for option in _option_names(thing))
            for member in {*fields, *(member for base in ours for member in vars(base))}:
                value = getattr(thing, member, None)
                if not member.startswith("_") and (inspect.isfunction(value) or inspect.ismethod(value)):
                    yield from signature(f"{name}.{member}", value)
                elif not member.startswith("_"):
                    yield f"{name}.{member}"


def command_line(command=main, path="trialyard"):
    needed = [p.opts[0] for p in command.params if p.required]
    yield " ".join([path, *needed])
    for option in command.params:
        yield from (
            f"{path} takes {word}" + " VALUE" * (not getattr(option, "is_flag", True))
            for word in [*option.opts, *option.secondary_opts]
        )
    for name, below in command.commands.items() if isinstance(command, click.Group) else ():
        yield from command_line(below, f"{path} {name}")


def wire():
    def of_enum(kind):
        return [f"{kind.full_name}.{value.name} = {value.number}" for value in kind.values]

    def of_message(message):
        message.CopyToProto(declared := descriptor_pb2.DescriptorProto())
        numbers = (number for span in declared.reserved_range for number in range(span.start, span.end))
        yield from (f"{message.full_name} reserves {number}" for number in numbers)
        for f in message.fields:
            kind = (f.message_type or f.enum_type).full_name if f.message_type or f.enum_type else f"type {f.type}"
            label = "repeated " if is_repeated(f) else f"in {f.containing_oneof.name} " if f.containing_oneof else ""
            yield f"{f.full_name} = {f.number} {label}{kind}"
        yield from (line for nested in message.nested_types for line in of_message(nested))
        yield from (line for nested in message.enum_types for line in of_enum(nested))

    for file in (module.DESCRIPTOR for module in (orchestrator_pb2, service_pb2, spec_pb2, trial_pb2)):
        yield from (line for message in file.message_types_by_name.values() for line in of_message(message))
        yield from (line for kind in file.enum_types_by_name.values() for line in of_enum(kind))
        for m in (method for service in file.services_by_name.values() for method in service.methods):
            takes, gives = (
                "stream " * m.client_streaming + m.input_type.name,
                "stream " * m.server_streaming + m.output_type.name,
            )
            yield f"{m.full_name}({takes}) returns {gives}"


@pytest.mark.parametrize("facts", [python_api, pytest.param(sb3_api, marks=pytest.mark.slow), command_line, wire])
def test_nothing_that_is_pinned_has_changed(facts, need):
    need(facts is not sb3_api or importlib.util.find_spec("stable_baselines3"), "the extra test-sb3")
    path, now = PINNED / f"{facts.__name__}.txt", set(facts())
    pinned = set(path.read_text().splitlines())
    assert not pinned - now, "these were promised"
    if os.environ.get("PIN"):
        path.write_text("".join(f"{line}\n" for line in sorted(now)))
        pinned = now
    assert not now - pinned, "these would be promised: make them private, or run with PIN=1"


def holds(now, before):
    """Later versions may say more."""
    if isinstance(before, dict):
        return all(key in now and holds(now[key], value) for key, value in before.items())
    return len(now) == len(before) and all(map(holds, now, before)) if isinstance(before, list) else now == before


@pytest.mark.parametrize("version", range(1, RELEASED_FORMAT + 1))
def test_a_store_of_each_format_opens_whole_and_its_seeds_play_the_same(version, store):
    shutil.copyfile(PINNED / f"format-{version}.db", store)
    with closing(sqlite3.connect(store)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (version,)
    before = [json.loads(line) for line in (PINNED / f"format-{version}.jsonl").read_text().splitlines()]
    with ty.embedded() as client:
        for trial, shown in zip(client.results(), before, strict=True):
            history = [tick.to_json() for tick in client.trial(trial.id).history()]
            assert holds(json.loads(json.dumps({**trial.to_json(), "history": history})), shown), trial.id
    assert "replays exactly" in trialyard("replay", "rps", "--verify").stdout
    trialyard("run", "trial.yaml", *RPS_HERE, "--seed", before[0]["seed"], "--id", "again")
    assert holds(json_lines(trialyard("trials", "show", "again", "--json"))[0]["history"], before[0]["history"])
    resumed = trialyard(
        "eval", "tictactoe", "--actor", "random", "--actor", "minimax", "--trials", 2, "--name", "cup", "--json"
    )
    assert (
        json_lines(resumed)[0]["trials"] == 2 == len(json_lines(trialyard("trials", "list", "--run", "cup", "--json")))
    )


@pytest.mark.slow
@pytest.mark.parametrize("version", range(2, RELEASED_FORMAT + 1))
def test_a_store_that_uses_every_feature_opens_whole_and_its_work_goes_on(version, store, tmp_path):
    shutil.copytree(PINNED / f"format-{version}-features", tmp_path, dirs_exist_ok=True)
    before = [json.loads(line) for line in (tmp_path / "contents.jsonl").read_text().splitlines()]
    for now, pinned in zip(pinned_store.contents(store, tmp_path), before, strict=True):
        assert holds(now, pinned), pinned
    for name in ("twice", "infos", "textarena", "village-0-0"):
        assert "replays exactly" in trialyard("replay", name, "--verify").stdout
    with ty.embedded() as client:
        count = len(client.list(limit=0))
        assert json_lines(trialyard(*pinned_store.VERSIONS, "--json"))[0]["trials"] == 4
        assert len(client.list(limit=0)) == count
        assert client.fork("given", tick=5).result().ticks == client.get("given").ticks
        assert client.weights.publish("sticks", b"take two") == 3


def test_a_space_that_implements_the_releases_abstract_methods_still_works():
    class Count(ty.Space):
        name = "count"
        encode = decode_strictly = to_json = sample = staticmethod(lambda value: value)
        from_json = staticmethod(int)

        def schema(self):
            return {"type": "integer"}

    assert (Count().from_text("3"), Count().to_text(3), Count().names) == (3, "3", [])
