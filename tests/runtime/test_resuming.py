"""Stored results never pass for those of other options or code."""

import asyncio
import dataclasses
import functools

import pytest
from commands import json_lines, python, trialyard
from helpers import TABLE, Action, One, free_ports
from model_server import first_legal

import trialyard as ty
from trialyard._util.sources import Sources


class Any(ty.Actor):
    def __init__(self, **options):
        self.number = options.get("number", 1)

    def act(self, turn):
        return Action(number=self.number)


def evaluate(options, **more):
    return ty.evaluate(TABLE, [f"mine={__name__}:Any?{options}", One], trials=2, name="r", **more)


@pytest.mark.parametrize(
    ("before", "after", "named"),
    [
        ("sort_key=name", "sort_key=date", "sort_key"),
        ("stop_token=END", "stop_token=STOP", "stop_token"),
        ("key=0", "key=1", "key"),
        ("number=1", "number=1&extra.top_p=0.5", "extra.top_p"),
        ("base_url=http://a/v1", "base_url=http://b/v1", "base_url"),
        ("query.model=a", "query.model=b", "query.model"),
    ],
)
def test_a_changed_option_is_refused_by_name(before, after, named):
    assert (evaluate(before).played_now, evaluate(before).played_now) == (2, 0)
    with pytest.raises(ty.InputError, match=f"the option {named} of 'mine' has changed.*--allow-changes"):
        evaluate(after)


@pytest.mark.parametrize(
    "option",
    [
        "api_key={}",
        "hf_token={}",
        "password={}",
        "header.Authorization=Bearer%20{}",
        "openai_key=sk-{}",
        "base_url=http://me:{}@host/v1",
        "base_url=http://host/v1%3Fapi-key={}",
    ],
)
def test_credentials_are_neither_compared_nor_stored(store, option):
    evaluate(option.format("hunter2"))
    assert evaluate(option.format("swordfish")).played_now == 0
    assert b"hunter2" not in b"".join(path.read_bytes() for path in store.parent.glob("trials.db*") if path.is_file())


def test_options_that_a_partial_holds_are_compared():
    ty.evaluate(TABLE, [functools.partial(Any, number=1), One], trials=2, name="r")
    with pytest.raises(ty.InputError, match="the option number of 'Any'"):
        ty.evaluate(TABLE, [functools.partial(Any, number=2), One], trials=2, name="r")


def test_allow_changes_plays_the_rest_and_says_that_the_games_differ():
    def run(number, **options):
        return ty.evaluate(TABLE, [f"{__name__}:Any?number={number}", One], trials=4, name="r", **options)

    run(0)
    with ty.embedded() as client:
        client.delete("r-2-0", "r-3-0")
    report = run(2, allow_changes=True)
    assert (report.played_now, report.pairings[0].wins, report.pairings[0].losses) == (2, 2, 2)
    assert any("let the option number of" in warning for warning in report.warnings) and run(2) == report
    with pytest.raises(ty.InputError, match=r"seed was .*Choose another name$"):
        run(2, allow_changes=True, seed=5)


GAME = """
import trialyard as ty

class Quiz(ty.TextGame):
    def reset(self, trial):
        return ty.Step({"player": "?"})

    def step(self, actions):
        from scoring.rules import RIGHT
        return ty.Step({}, rewards={"player": actions["player"] == RIGHT}, done=True)
"""
AGENT = "import trialyard as ty\nclass Agent(ty.Actor):\n    def act(self, turn):\n        return 'yes'\n"


@pytest.mark.parametrize("command", [("eval", "--name", "r"), ("run", "--id", "r")])
def test_a_change_to_any_module_that_the_code_imports_is_refused(tmp_path, command):
    (tmp_path / "scoring").mkdir()
    for name, text in {"quiz.py": GAME, "agent.py": AGENT, "scoring/rules.py": "RIGHT = 'yes'", "other.py": ""}.items():
        (tmp_path / name).write_text(text)
    run = functools.partial(trialyard, command[0], "quiz:Quiz", "--actor", "agent:Agent", "--trials", 2, *command[1:])
    run(cwd=tmp_path)
    (tmp_path / "agent.py").write_text(f"# a comment\n\n{AGENT}")
    (tmp_path / "other.py").write_text("unrelated = 1")
    assert "0 played now" in run(cwd=tmp_path).stdout
    (tmp_path / "scoring/rules.py").write_text("RIGHT = 'never'")
    assert "the source of the module scoring.rules has changed" in run(cwd=tmp_path, status=2).stderr
    assert "2 stored earlier" in run("--allow-changes", cwd=tmp_path).stdout


def test_a_library_is_not_read_as_the_users_source_wherever_it_is_installed(tmp_path, monkeypatch):
    (tmp_path / "graphs-1.0.dist-info").mkdir()
    files = {"graphs-1.0.dist-info/RECORD": "graphs.py,sha256=a,0\n", "graphs.py": "", "beside.py": ""}
    for name, text in (files | {"mine.py": "import beside, graphs"}).items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    assert Sources("mine:Agent").modules.keys() == {"mine", "beside"}


SCRIPT = """
import trialyard as ty
DEPTH = {depth}
def choose(turn):
    return turn.legal_actions[-DEPTH]
class Mine(ty.Actor):
    def act(self, turn):
        return choose(turn)
print(ty.evaluate("tictactoe", [Mine, "random"], trials=2, name="r", gate={gate}).played_now)
"""


@pytest.mark.parametrize("has_file", [True, False])
def test_of_a_script_only_what_its_classes_use_is_compared(tmp_path, has_file):
    def run(**values):
        (tmp_path / "main.py").write_text(text := SCRIPT.format(**values))
        return python(*(["main.py"] if has_file else ["-c", text]), cwd=tmp_path)

    assert [run(depth=1, gate=gate).stdout for gate in (0.1, 0.2)] == ["2\n", "0\n"]
    assert "the source of the script has changed" in run(depth=0, gate=0.2).stderr


@pytest.mark.parametrize("dials_in", [False, True])
async def test_a_service_with_other_code_or_options_is_refused(orchestrator, remote, dials_in):
    (port,) = free_ports(1)
    where = {"orchestrator": orchestrator.address} if dials_in else {"port": port}
    agent = "service:bot" if dials_in else f"grpc://127.0.0.1:{port}/bot"
    run = functools.partial(ty.evaluate, TABLE, [agent, One], trials=2, name="r", orchestrator=orchestrator.address)
    async with ty.Service(actors={"bot": functools.partial(Any, number=1)}, **where):
        assert (await asyncio.to_thread(run)).trials == 2
    assert (await asyncio.to_thread(run)).played_now == 0  # while it is away
    async with ty.Service(actors={"bot": functools.partial(Any, number=2)}, **where):
        with pytest.raises(ty.InputError, match="the service of 'bot' has changed"):
            await asyncio.to_thread(run)


def test_another_base_url_is_refused_and_another_key_is_not(server, monkeypatch):
    server.script = first_legal
    run = functools.partial(ty.evaluate, "tictactoe", ["llm:m", "random"], trials=1, name="r")
    run()
    monkeypatch.setenv("OPENAI_API_KEY", "another")
    assert run().played_now == 0
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/other")
    with pytest.raises(ty.InputError, match="the base URL of 'llm:m' has changed"):
        run()


def test_a_trial_whose_id_only_begins_alike_is_not_compared():
    command = "run", "tictactoe", "--json", "--actor"
    trialyard(*command, "mine=minimax?ties=random", "--id", "game-1")
    (result,) = json_lines(trialyard(*command, "mine=minimax", "--id", "game"))
    assert result["properties"] == {}


@dataclasses.dataclass
class Settings:
    number: int


def made_with(number):
    return lambda: Any(number=number)


@pytest.mark.parametrize(
    "agent",
    [
        made_with,
        lambda number: functools.partial(Any, settings=Settings(number)),
        lambda number: functools.partial(Any, model_key=f"gpt-4o-mini-2024-07-1{number}"),
    ],
)
def test_options_in_a_closure_or_a_dataclass_are_compared(agent):
    assert [ty.evaluate(TABLE, [agent(1), One], trials=2, name="r").played_now for _ in range(2)] == [2, 0]
    with pytest.raises(ty.InputError, match=r"the option \S+ of .* has changed"):
        ty.evaluate(TABLE, [agent(2), One], trials=2, name="r")


@pytest.mark.parametrize(
    "change",
    [
        "mine.Mine.cell = {}\nAgent = mine.Mine",
        "OWN = dict()\nOWN.update(cell={})\nclass Agent(mine.Mine):\n    cell = OWN['cell']",
    ],
)
def test_what_the_script_changes_in_an_agent_is_compared(tmp_path, change):
    (tmp_path / "mine.py").write_text(
        "import trialyard as ty\nclass Mine(ty.Actor):\n    def act(self, turn): return turn.legal_actions[self.cell]"
    )

    def run(cell):
        last = "ty.evaluate('tictactoe', [Agent, 'random'], trials=2, name='r')"
        (tmp_path / "main.py").write_text(f"import mine, trialyard as ty\n{change.format(cell)}\n{last}")
        return python("main.py", cwd=tmp_path)

    assert run(0).returncode == 0
    assert "the source of the script has changed" in run(-1).stderr


def test_a_changed_system_file_is_refused(server, tmp_path):
    server.script = first_legal
    (brief := tmp_path / "brief.txt").write_text("Be bold.")
    agents = [f"mine=llm:m?system_file={brief}", "random"]
    ty.evaluate("tictactoe", agents, trials=2, name="r")
    brief.write_text("Be shy.")
    with pytest.raises(ty.InputError, match="the system_file of 'mine' has changed"):
        ty.evaluate("tictactoe", agents, trials=2, name="r")
