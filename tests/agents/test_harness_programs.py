"""`harness:COMMAND` on the user's own machine: a program's input, outputs, variables and end."""

import asyncio
import json
import shlex
import sys
from pathlib import Path

import pytest
from commands import SUPPORT
from harnesses import notes_in
from helpers import play, until
from model_server import KEY
from tool_games import Quiz

import trialyard as ty

QUIZ = ty.game(Quiz, task={"question": "Qé?", "answer": "5"})
PYTHON = shlex.quote(sys.executable)


async def played(client, command, game=QUIZ):
    result, ticks = await play(client, game.with_actors(f"harness:{command}"))
    errors = "".join(note.get("stderr", "") for _, note in notes_in(ticks))
    return result, ticks[0].actions.get("agent"), errors


def leaving_children(folder):
    """Returns a command that starts two processes, of which one leaves its session and its parent."""
    return f"cd {folder}; sleep 300 & echo $! > a; (setsid sleep 300 & echo $! > b); mv b c"


def living(folder):
    return [name for name in "ac" if Path(f"/proc/{int((folder / name).read_text())}").exists()]


async def test_the_task_goes_in_and_the_answer_comes_out(client):
    result, action, errors = await played(client, "cat; echo; echo 'Thinking' >&2")
    assert (action["text"], errors) == (f"{Quiz.__doc__}\n\nQé?", "Thinking\n")
    assert result.end.reason == "completed"


async def test_a_program_need_not_read_a_long_task(embedded):
    result, _, _ = await played(embedded, "echo 5", ty.game(Quiz, task={"question": "Q" * 500_000, "answer": "5"}))
    assert result.scores["success"]


async def test_it_has_the_gateways_variables_and_no_secret(embedded, server, monkeypatch):
    own = "the-key-of-another-provider"
    given = {"COPY": f"Bearer {KEY}", "OTHER": own, "ANTHROPIC_AUTH_TOKEN": "t", "TRIALYARD_ANY": "t", "MINE": "kept"}
    for name, value in {**given, "no_proxy": "example.org"}.items():
        monkeypatch.setenv(name, value)
    dump = f"{PYTHON} -S -c 'import json, os; print(json.dumps(dict(os.environ)))'"
    _, action, _ = await played(embedded, f"{dump}?api_key_env=OTHER")
    seen = json.loads(action["text"])
    assert KEY not in action["text"] and seen.keys() & given.keys() == {"MINE"}
    assert seen["OPENAI_BASE_URL"] == f"{seen['ANTHROPIC_BASE_URL']}/v1" != server.url
    assert seen["OPENAI_API_KEY"] == seen["ANTHROPIC_API_KEY"] and seen["no_proxy"] == "example.org,127.0.0.1,localhost"


@pytest.mark.parametrize(
    ("command", "failure"),
    [
        ("echo 5; echo 'Out of turns' >&2; exit 3", "the program exited with status 3: Out of turns"),
        ("exit 127", "the program exited with status 127"),
        ("kill -9 $$", "the program exited with status 137"),
        ("yes", "the program wrote more than 4,194,304 characters to its standard output"),
    ],
)
async def test_an_exit_status_or_a_flood_is_its_failure(embedded, command, failure):
    result, action, _ = await played(embedded, command)
    assert action["failure"] == failure and not result.scores["success"]


async def test_a_flood_of_errors_keeps_its_start_and_its_end(embedded):
    _, action, errors = await played(embedded, "(echo First; yes | head -c 6000000; echo Last) >&2; printf '5\\377'")
    assert errors.startswith("First\n") and errors.endswith("Last\n") and "characters are left out" in errors
    assert len(errors) < 4_300_000 and action["text"] == "5\ufffd"


@pytest.mark.parametrize("command", ["no-such-program --now", "./no/such/file"])
async def test_a_missing_program_stops_the_run(embedded, command):
    result, _, _ = await played(embedded, command)
    assert result.end.permanent and f"no program '{command.split()[0]}'" in result.end.detail


async def test_no_process_outlives_the_program(embedded, tmp_path):
    result, _, _ = await played(embedded, f"{leaving_children(tmp_path)}; echo 5")
    assert result.scores["success"] and not living(tmp_path)


async def test_no_process_outlives_its_trial_which_keeps_the_errors_so_far(tmp_path):
    async with ty.embedded() as client:
        command = f"harness:{leaving_children(tmp_path)}; echo Stuck >&2; sleep 300"
        trial = await client.start(QUIZ.with_actors(command))
        while not notes_in(ticks := await trial.history()):
            await asyncio.sleep(0.05)
        assert living(tmp_path) == ["a", "c"]
        await trial.terminate(hard=True)
        await until(lambda: not living(tmp_path))
    assert notes_in(ticks) == [(0, {"stderr": "Stuck\n"})]


async def test_no_process_outlives_trialyard(spawn, tmp_path):
    actor = f"harness:{leaving_children(tmp_path)}; sleep 300"
    task = 'task={"question": "Q?"}'
    process = spawn("trialyard", "run", "tool_games:Quiz", "--config", task, "--actor", actor, cwd=SUPPORT)
    await until((tmp_path / "c").exists)
    process.popen.kill()
    await until(lambda: not living(tmp_path))
