"""The name `harness:COMMAND`: how it is read and recorded, who may run it, and how its run is resumed."""

import asyncio
import json
from pathlib import Path

import pytest
from commands import ROOT, json_lines, trialyard
from helpers import play
from tool_games import Quiz

import trialyard as ty
from trialyard._util.command_secrets import with_secrets
from trialyard.runtime.build_service import build_service
from trialyard.runtime.names.resolve import find_factory
from trialyard.runtime.resuming.fingerprints import changes, fingerprints_of, version_of
from trialyard.spec.notation import command_in, parse_who
from trialyard.ui.catalogue import Catalogue, CatalogueOptions

TASK = {"question": "Q?", "answer": "5"}
QUIZ = "tool_games:Quiz", "--config", f"task={json.dumps(TASK)}"
SECRET = "hunter2hunter2"


@pytest.mark.parametrize(
    ("text", "label", "command", "options"),
    [
        ("harness:A=b prog --x=1", "", "A=b prog --x=1", {}),
        ("mine=harness:A=b prog", "mine", "A=b prog", {}),
        ("harness:a && b?timeout=3&retries=0", "harness:a && b?timeout=3&retries=0", "a && b", {"timeout", "retries"}),
        ("m=harness:prog?api_key=1", "m", "prog", {"api_key"}),
        ("harness:ls ?.txt *.py; echo $?", "", "ls ?.txt *.py; echo $?", {}),
        (
            'harness:curl \'http://127.0.0.1/?a=b\' "?c=\\"" \\?d=e',
            "",
            'curl \'http://127.0.0.1/?a=b\' "?c=\\"" \\?d=e',
            {},
        ),
        ("harness:echo x=harness:y", "", "echo x=harness:y", {}),
        ("harness:a\n\tb '\r'", "", "a\n\tb '\r'", {}),
    ],
)
def test_a_command_is_read_whole(text, label, command, options):
    who = parse_who(text)
    assert (who.label, command_in(who.implementation), set(who.options)) == (label, command, set(options))
    assert who.implementation.isprintable() and "*" not in who.implementation


@pytest.mark.parametrize("text", ["http://127.0.0.1/a=harness:b", "llm:m?system=harness:b"])
def test_another_name_does_not_become_a_command(text):
    assert not parse_who(text).implementation.startswith("harness:")


@pytest.mark.parametrize(
    "command",
    [
        "MY_KEY=@@ prog",
        "A=1 TOKEN='@@ and more' prog --password \"@@\" && env API_KEY=@@ b",
        "prog --api-key @@ --api-key=@@ '--secret=@@' --api_key \\\n @@",
        "sh -c 'prog --token @@'",
        "curl -H 'Authorization: Bearer @@' 'https://127.0.0.1/?a=1&key=@@' https://me:@@@127.0.0.1/",
    ],
)
def test_secrets_are_left_out_of_the_name_and_put_back_to_run(command):
    command = command.replace("@@", SECRET)
    who = parse_who(f"harness:{command}?timeout=3")
    assert SECRET not in who.label + who.implementation
    assert with_secrets(command_in(who.implementation), who.options["hidden"]) == command


def test_a_variable_and_a_flag_with_no_value_are_no_secrets():
    command = 'harness:KEY=$A prog --api-key "$OPENAI_API_KEY" --no-key --fast --max-tokens 5 --token; b'
    assert parse_who(command).implementation == command


def test_a_label_that_is_given_back_asks_for_its_secret():
    done = trialyard("run", *QUIZ, "--actor", "harness:prog --api-key [hidden]", status=2)
    assert "leave the command's api-key out" in done.stderr


async def test_the_program_gets_its_secret_and_the_record_has_none(embedded):
    command = f'harness:MY_KEY={SECRET}; echo "bad key $MY_KEY" >&2; exit ${{#MY_KEY}}'
    seat = ty.ActorParams(name="agent", actor_class="agent", implementation=command)
    for params in (ty.game(Quiz, task=TASK).with_actors(command), ty.game(Quiz, task=TASK).replace(actors=(seat,))):
        result, ticks = await play(embedded, params)
        assert result.end.detail.endswith(f"status {len(SECRET)}: bad key [key]")
        assert SECRET not in json.dumps([result.to_json(), [tick.to_json() for tick in ticks]])


@pytest.mark.slow
def test_it_plays_from_a_trial_file_and_in_workers(tmp_path):
    game = ROOT / "src/trialyard/games/tictactoe"
    for proto in game.glob("*.proto"):
        (tmp_path / proto.name).write_text(proto.read_text())
    command = (
        f"harness:KEY={SECRET}; test $(printf $KEY | wc -c) = {len(SECRET)} && ls *.proto >&2 && echo '<Action> 4'"
    )
    text = (
        (game / "trial.yaml").read_text().replace("implementation: random", f"implementation: {json.dumps(command)}", 1)
    )
    (tmp_path / "trial.yaml").write_text(text)
    done = trialyard("run", "trial.yaml", "--max-steps", 1, "--trials", 2, "--workers", 2, "--json", cwd=tmp_path)
    assert [trial["end"]["reason"] for trial in json_lines(done)] == ["truncated"] * 2 and SECRET not in done.stdout


async def test_it_is_served_under_its_command_or_its_label(orchestrator, remote):
    with pytest.raises(ty.InputError, match="LABEL=harness"):
        build_service(None, [], ["harness:A=5; echo $A"], {})
    offers = ["harness:echo 5", "mine=harness:A=5; echo $A"]
    async with build_service(None, [], offers, {}, port=0) as service:
        for name in ("echo 5", "mine"):
            seated = ty.game(Quiz, task=TASK).with_actors(f"grpc://127.0.0.1:{service.port}/{name}")
            assert (await play(remote, seated))[0].scores["success"]


def test_ray_is_refused():
    done = trialyard("run", *QUIZ, "--actor", "harness:echo 5", "--ray", "127.0.0.1:1", status=2)
    assert "cannot be played on Ray" in done.stderr


def test_a_fork_or_a_review_runs_a_command_only_if_it_is_named_again(tmp_path):
    command = "harness:echo ran >> log; echo 5"
    (tmp_path / "harness.py").touch()
    trialyard("run", *QUIZ, "--actor", command, "--id", "t", cwd=tmp_path)
    game = "--environment", "tool_games:Quiz"
    for words in (("fork", "t", "--tick", 0), ("review", "t")):
        assert "never run from a record" in trialyard(*words, *game, cwd=tmp_path, status=2).stderr
    assert (tmp_path / "log").read_text() == "ran\n"
    trialyard("fork", "t", "--tick", 0, *game, "--actor", command, cwd=tmp_path)
    assert (tmp_path / "log").read_text() == "ran\n" * 2


async def test_a_name_that_a_service_has_put_in_a_record_is_not_run(orchestrator, remote, tmp_path, monkeypatch):
    name = f"harness:touch {tmp_path}/ran"

    class First(ty.Actor):
        def act(self, turn):
            return turn.legal_actions[0]

    async with ty.Service(actors={name: First}, orchestrator=orchestrator.address):
        game = ty.game("tictactoe")
        seat = ty.ActorParams(
            name="x", actor_class=game.actors[0].actor_class, implementation="stand-in", initial_connection_timeout=20
        )
        params = game.replace(actors=(seat, game.actors[1]))

        def as_another_client(_, wire):
            wire.actors[0].implementation = name

        (trial_id,), _ = await remote._session.start([params], as_another_client)
        assert (await remote.trial(trial_id).result()).end.reason == "completed"
    with pytest.raises(ty.InputError, match="never run from a record"):
        await remote.fork(trial_id, tick=0)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("typed", ["harness:true", "service:harness:true", "service:os:abort", "llm:a=harness:true"])
def test_the_page_and_mcp_cannot_name_a_command(typed):
    with pytest.raises(ty.InputError):
        ty.game("tictactoe").with_actors(Catalogue(CatalogueOptions()).actor(typed, "x"))


@pytest.fixture
def project(tmp_path, monkeypatch):
    files = {
        "bot/agent.py": "import os, helper",
        "bot/helper.py": "from tools import deep",
        "bot/tools/deep.py": "from . import deeper",
        "bot/tools/deeper.py": "A = 1",
        "pack/__main__.py": "A = 1",
        "my prompt.txt": "Be good.",
        "data/facts.txt": "A fact.",
        "bin/my-agent": "#!/bin/sh\n",
        "log": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "bin/my-agent").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def fingerprints(text):
    who = parse_who(text)
    served = version_of(find_factory(who.implementation, who.options, is_environment=False))
    return fingerprints_of({"it": (who.implementation, who.options)}, "") | {"served": served}


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("python bot/agent.py", "bot/agent.py"),
        ("python bot/agent.py", "bot/tools/deeper.py"),
        ("cd bot && python agent.py", "bot/helper.py"),
        ("python -m pack", "pack/__main__.py"),
        ("python pack", "pack/__main__.py"),
        ("prog '--system=my prompt.txt'", "my prompt.txt"),
        ("sh -c 'prog \"$(cat data/*.txt)\"'", "data/facts.txt"),
        ("A=1 my-agent", "bin/my-agent"),
        ("prog?files=data", "data/facts.txt"),
        ("prog?files=[log, data/facts.txt]", "data/facts.txt"),
    ],
)
def test_a_change_to_a_commands_file_is_noticed(project, command, file):
    before = fingerprints(f"harness:{command}")
    Path(file).write_text(Path(file).read_text() + "\nB = 2")
    own, served = changes(before, fingerprints(f"harness:{command}"))
    assert own.startswith("the file ") and Path(file).name in own and served == "served"


def test_comments_output_and_credentials_are_no_change_and_a_url_is_one(project, monkeypatch):
    command = "harness:python bot/agent.py 'a * b' --api-key {} --base-url http://127.0.0.1:{} 2>> log"
    before = fingerprints(command.format("old", 1))
    Path("bot/agent.py").write_text("import os,  helper  # both")
    Path("log").write_text("more")
    assert not changes(before, fingerprints(command.format("new", 1)))
    assert "base-url" in changes(before, fingerprints(command.format("old", 2)))[0]
    for variable in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"):
        with monkeypatch.context() as patch:
            patch.setenv(variable, "http://127.0.0.1:3")
            assert "the base URL" in " ".join(changes(before, fingerprints(command.format("old", 1))))


async def test_a_resumed_evaluation_is_refused_after_such_a_change(project):
    Path("agent.sh").write_text("echo 5")

    def evaluate(**options):
        return ty.evaluate(Quiz, ["harness:sh agent.sh"], tasks=[TASK], name="run", **options)

    assert [(await asyncio.to_thread(evaluate)).played_now for _ in range(2)] == [1, 0]
    Path("agent.sh").write_text("echo 6")
    with pytest.raises(ty.InputError, match=r"the file agent\.sh of 'harness:sh agent\.sh' has changed"):
        await asyncio.to_thread(evaluate)
