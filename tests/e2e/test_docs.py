"""Runs each page's examples in order, in a copy of the application, and checks what they print."""

import ast
import contextlib
import functools
import importlib.util
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import cogment_sdk
import pytest
from commands import ROOT, warm_programs
from helpers import free_ports
from model_server import KEY, ModelServer, calls
from own_environments import python_for
from provider_server import Say

import trialyard as ty
from trialyard.cli.main import main
from trialyard.cogment.services.launch_file import load_scripts

PAGES = {path.stem: path for path in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))}
NEED_SERVICES = ("README", "tutorial", "plugging-in", "python-client", "language-models")
# The tests of run.sh, `init`, the JavaScript actor, compose and Ray run those. The benchmarks take minutes.
NOT_RUN_HERE = re.compile(
    r"\./run\.sh|source |pip install|trialyard init my-game|.*javascript_actor|.*/counter|.*benchmarks/"
    r"|docker |ray |.*--ray"
)
NEEDS_PYTORCH = re.compile("sb3_contrib|from trl")
KEEPS_RUNNING = re.compile(r"trialyard (serve|orchestrator|web|cogment services|mcp)|python my_agent|.*--actor client")
READY = re.compile("Serving|listening|is at|Waiting for")
# A zero that stands alone, or that counts the next word, as in "0 rows". "0 of 30" is a share, and is allowed.
COUNT_OF_ZERO = re.compile(r"^ *0 *$|(?<![\w.,-])0 (?!of )[a-z]")
WROTE_ROWS = re.compile(r"(?m)^Wrote [1-9][\d,]* rows? ")
MINE = """
import trialyard as ty

class Mine(ty.Actor):
    def __init__(self, depth=1): ...
    def act(self, turn):
        return (turn.legal_actions or [turn.seat.action_space.sample(turn.rng)])[0]
"""
PRELUDE = f"""{MINE}
from environment_service.main import RockPaperScissors, spec

async def my_model(prompt):
    return "<Action> " + prompt.partition("Legal actions: ")[2][0]
"""
TOP_LEVEL_AWAIT = """
import ast, asyncio, sys
if waiting := eval(compile(sys.argv[1], "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)):
    asyncio.run(waiting)
"""


def blocks(page):
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", PAGES[page].read_text())


def shop_model(request):
    """Plays both seats of the shop. As the agent, it cancels the first order that it is told of, and never looks."""
    messages = request["messages"]
    call = functools.partial(calls, call_id=f"call-{len(messages)}")  # the Agents SDK refuses an id that comes again
    if len(request["tools"]) == 1:
        order = re.search(r"[A-C]\d", messages[0]["content"])[0]
        return call(("end_conversation", {})) if messages[-1]["content"] == "Done." else f"It is {order}."
    if "refunded" in messages[-1]["content"]:
        return "Done."
    if order := re.search(r"[A-C]\d", messages[-1]["content"]):
        return call(("cancel", {"order": order[0], "reason": "late"}))
    return call(("message_user", {"text": "Which order?"})) if "message_user" in str(request) else "Which order?"


def model(request):
    if re.search("'name': '(cancel|end_conversation)'", str(request.get("tools"))):
        return shop_model(request)
    if asked := re.search(r"(GRADE \w+: )VALUE", str(request)):
        return asked[1] + "pass"
    if "<Grade" in str(request):
        return '<Grade to="seller" score="1">Fine</Grade>'
    if "bicycle" in str(request):
        return calls(("offer", {"price": 50})) if "tools" in request else "<Message>Hello</Message> <Action> 50"
    if request.get("tools"):
        return calls(*(("move_disk", {"from_peg": a, "to_peg": b}) for a, b in ((0, 1), (0, 2), (1, 2))), content="Go.")
    listed = re.findall(r"Legal actions: ([\w, ]+)", str(request["messages"]))
    legal = listed[-1].split(", ") if listed else [1]
    return f"<Action> {legal[request.get('seed', 0) % len(legal)]}"


class Reader:
    """Types what a page says, with its placeholders filled in."""

    def __init__(self, folder, spawn):
        self.folder, self.spawn = folder, spawn
        ports = dict(zip(("9000", "9001", "9002", "9003"), map(str, free_ports(4)), strict=True))
        self.words = {
            **ports,
            "SERVER": "127.0.0.1",
            r"0\.0\.0\.0": "127.0.0.1",
            "trialyard web": "trialyard web --port 0",
        }
        self.words |= {"orchestrator --host": f"orchestrator --port {ports['9000']} --host"}
        self.words |= {r"trialyard join(?=\s*$)": f"trialyard join --orchestrator 127.0.0.1:{ports['9000']}"}
        self.env = dict(zip(("ORCHESTRATOR_PORT", "ENVIRONMENT_PORT", "AGENT_PORT"), ports.values(), strict=False))
        self.env |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "PYTHONPATH": str(folder)}
        self.ran, self.trial_file, self.printed = 0, "", ""

    def filled(self, text):
        for word, value in self.words.items():
            text = re.sub(rf"\b{word}\b", value, text)
        return text

    def start(self, *command):
        process = self.spawn(*command, cwd=self.folder, env=self.env)
        while not READY.search(line := process.wait_for("")):
            pass
        self.printed += line + "\n"

    def run(self, *command):
        env = {**os.environ, **self.env}
        done = subprocess.run(
            command, cwd=self.folder, env=env, input="quit\n", capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, f"{command[-1]}\n{done.stdout}{done.stderr}"
        self.ran += 1
        self.printed += done.stdout
        return done.stdout

    def text(self, expected):
        """Checks that the last example printed these lines, in this order. `...` is anything but a count of zero."""
        lines = iter(self.printed.splitlines())
        for line in filter(None, expected.splitlines()):
            pattern = re.compile("(.*)".join(map(re.escape, line.split("..."))))
            found = next(filter(None, map(pattern.fullmatch, lines)), None)
            assert found, f"{line!r} is not in:\n{self.printed}"
            assert not any(map(COUNT_OF_ZERO.search, found.groups())), f"{line!r} hides a count of zero: {found[0]!r}"

    def shell(self, text):
        for line in text.replace("\\\n", " ").splitlines():
            line = re.sub(r"\s+# .*", "", line).removesuffix(" &")
            if line.startswith("export"):
                self.env.setdefault(re.match(r"export (\w+)", line)[1], "secret")
            elif KEEPS_RUNNING.match(line):
                self.start("bash", "-c", f"exec {self.filled(line)}")
                while "--actor client" in line and not self.trials(state="pending"):
                    time.sleep(0.05)
            elif not NOT_RUN_HERE.match(line):
                self.words["ID"] = self.trials()[0].id if " ID" in line else ""
                output = self.run("bash", "-c", self.filled(line))
                assert "trialyard export" not in line or WROTE_ROWS.search(output), f"{line!r} wrote no rows: {output}"
                self.words["TICKET"] = output.strip().replace("\\", "")

    def python(self, text):
        tree = ast.parse(text := self.filled(text))
        if named := re.match(r"# (\w+\.py)\n", text):
            (self.folder / named[1]).write_text(text)
        elif "__main__" in text:
            (self.folder / "my_agent.py").write_text(text + MINE)
        elif servers := [one for one in tree.body if re.match(r"ty\.(serve|orchestrate)\(", ast.unparse(one))]:
            rest = "\n".join(ast.unparse(one) for one in tree.body if one not in servers)
            for server in servers:
                self.start(
                    sys.executable, "-c", "\n".join([PRELUDE, rest, re.sub(r"port=\d+", "port=0", ast.unparse(server))])
                )
        elif not NEEDS_PYTORCH.search(text):
            self.run(sys.executable, "-c", TOP_LEVEL_AWAIT, PRELUDE + text)

    def proto(self, field):
        """The tutorial's change to the game."""
        for name, edits in {
            "protos/rps.proto": {"  PlayerState them = 2;\n": f"  PlayerState them = 2;\n{field}"},
            "environment_service/main.py": {
                "        self.moves: dict": "        self.round = 0\n        self.moves: dict",
                "        one = ": "        self.round += 1\n        one = ",
                "Observation(me=": "Observation(round=self.round, me=",
            },
        }.items():
            text = (self.folder / name).read_text()
            for old, new in edits.items():
                assert old in text
                text = text.replace(old, new)
            (self.folder / name).write_text(text)

    def json(self, text):
        command, *arguments = json.loads(text)["mcpServers"]["trialyard"]["args"]
        main.commands[command].make_context(command, arguments)
        self.ran += 1

    def csv(self, text):
        (self.folder / "tasks.csv").write_text(text)

    def yaml(self, text):
        (self.folder / "example.yaml").write_text(text := re.sub(r" +tls_ca:.*\n", "", text))
        if "scripts:" in text:
            assert load_scripts(self.folder / "example.yaml", ["9000"], {}, pytest.fail)
            return None
        if text.startswith("allow"):
            self.env["GPU_TOKEN"] = "secret"
            return self.run(sys.executable, "-c", "import trialyard; trialyard.Orchestrator(endpoints='example.yaml')")
        self.trial_file = self.trial_file + text
        (self.folder / "example.yaml").write_text(self.trial_file)
        (self.folder / "protos/game.proto").write_text(
            """syntax = "proto3"; package game; enum Move { PASS = 0; } message Config { int32 size = 1; }
            message Action { Move move = 1; int32 cell = 2; } message Observation { repeated int32 board = 1; }
            message TrialConfig {} message PlayerConfig {} message Overview {}"""
        )
        return self.run(sys.executable, "-c", "import trialyard; trialyard.TrialParams.load('example.yaml')")

    def trials(self, **wanted):
        with ty.embedded() as client:
            return client.list(**wanted)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=() if page in ("README", "first-game") else pytest.mark.slow)
        for page in PAGES
        if blocks(page) and page not in ("performance", "command-line")
    ],
)
def test_a_pages_examples_run(page, tmp_path, spawn, request):
    for name in ("protos", "environment_service", "agent_service", "orchestrator", "examples"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "trial.yaml", tmp_path)
    (tmp_path / "my_agent.py").write_text(MINE)
    (tmp_path / ".venv").mkdir()
    (tmp_path / "my_module.py").write_text("from pettingzoo.classic.tictactoe.tictactoe import env")
    reader = Reader(tmp_path, spawn)
    if not request.node.get_closest_marker("slow"):  # the slow pages start each command as a user does
        reader.env["PATH"] = f"{warm_programs(tmp_path / '.venv')}:{reader.env['PATH']}"
    server = ModelServer()
    request.addfinalizer(server.close)
    server.script = model
    reader.env |= {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "key"}
    if page in NEED_SERVICES:
        for module in ("orchestrator", "environment_service", "agent_service"):
            reader.start(sys.executable, "-m", f"{module}.main")
    if page == "tool-games":
        shutil.copy(ROOT / "examples/shop/tasks.jsonl", tmp_path)
        assert blocks(page)[0][1] == "# shop.py\n" + (ROOT / "examples/shop/shop.py").read_text()
    if page == "harnesses":
        shutil.copytree(ROOT / "examples/shop", tmp_path, dirs_exist_ok=True)
    if page == "providers":
        provider = request.getfixturevalue("provider")
        provider.model = lambda asked: Say("<Action> " + re.search(r"Legal actions: (\d)", asked.text)[1])
        reader.env |= {"OPENAI_BASE_URL": f"{provider.root}/v1", "OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}
    if page == "plugging-in":
        reader.shell("trialyard serve trial.yaml --actor mine=my_agent:Mine --port 9003")
    if page == "agents":
        from agent_servers import A2AAgent, serving

        (example,) = (text for _, text in blocks(page) if "Starlette" in text)
        exec(example, names := {})
        a2a = A2AAgent("message", choose=lambda prompt: prompt.rpartition("Legal actions: ")[2][0])
        request.addfinalizer((stack := contextlib.ExitStack()).close)
        for port, app in {"9001": lambda _: names["app"], "9002": a2a}.items():
            reader.words[port] = stack.enter_context(serving(app)).rpartition(":")[2]
    if page == "text-games":
        openenv = spawn(python_for("openenv"), ROOT / "tests/support/openenv_server.py")
        reader.words["9003"] = openenv.wait_for("openenv:").rpartition(":")[2]
    if page == "cogment":
        app = cogment_sdk.Application(cogment_sdk.build(tmp_path))
        request.addfinalizer(app.close)
        (tmp_path / "params.yaml").write_text("trial_params: {max_steps: 1}")
        reader.env["COGMENT_LIFECYCLE_PORT"] = reader.env["COGMENT_ACTOR_PORT"] = "0"
        reader.words |= dict.fromkeys(("9001", "9002", "9003"), app.endpoint.rpartition(":")[2])
        reader.words |= {"player": "bidder", "mine": "bidder", r"cogment\.yaml": "cogment.yaml --config rounds=2"}
    for language, text in blocks(page):
        reader.printed = reader.printed if language == "text" else ""
        if language != "js":  # tests/ui/web/test_boards.py draws that board
            getattr(reader, "shell" if language == "sh" else language)(text)
    assert reader.ran or page == "web"


@pytest.mark.parametrize(
    ("expected", "printed"),
    [
        ("Wrote ... to a.jsonl", "Wrote {} rows to a.jsonl"),
        ("Wrote ... rows to a.jsonl", "Wrote {} rows to a.jsonl"),
        ("... in 0.5 s", "{} trials, 30 ticks in 0.5 s"),
        ("Trial ...", "Trial first-0 of hanoi: completed, after {} ticks"),
    ],
)
def test_dots_in_an_expected_output_do_not_stand_for_a_count_of_zero(expected, printed, tmp_path):
    reader = Reader(tmp_path, spawn=None)
    for count in ("10", "1,000"):
        reader.printed = printed.format(count)
        reader.text(expected)
    reader.printed = printed.format(0)
    with pytest.raises(AssertionError, match="hides a count of zero"):
        reader.text(expected)


@pytest.mark.parametrize("printed", ["Wrote 0 rows to a.jsonl\n", ""])
def test_an_export_example_must_write_rows_though_no_output_is_shown(printed, tmp_path):
    reader = Reader(tmp_path, spawn=None)
    reader.run = lambda *_: "Wrote 1,200 rows to a.jsonl\n"
    reader.shell("trialyard export a.jsonl")
    reader.run = lambda *_: printed
    with pytest.raises(AssertionError, match="wrote no rows"):
        reader.shell("trialyard export a.jsonl")


def test_the_index_links_every_page_and_no_two_pages_share_a_name():
    paths = sorted((ROOT / "docs").rglob("*.md"))
    assert len({path.stem for path in paths}) == len(paths)
    linked = {ROOT / "docs" / target for target in re.findall(r"\]\(([^)#]+)", PAGES["index"].read_text())}
    assert set(paths) - linked == {PAGES["index"]}


def test_each_guide_opens_with_an_example_and_its_output():
    guides = [path for path in PAGES.values() if path.is_relative_to(ROOT / "docs/guides")]
    assert guides
    for path in guides:
        opening = path.read_text().split("\n## ")[0]
        assert re.match("(sh|python|python sh) text", " ".join(re.findall(r"(?m)^```(\w+)", opening))), path.name


def pinned_api(pattern):
    """Returns the groups of each line of the pinned API that matches. test_promises.py keeps those lines complete."""
    return set(re.findall(f"(?m)^{pattern}", (ROOT / "tests/pinned/python_api.txt").read_text()))


def reference_sections():
    """Yields the `ty.` names in each heading of the Python reference, and the names of the full rows below it."""
    text = "".join(path.read_text() for page, path in PAGES.items() if page.startswith("python"))
    for heading, body in re.findall(r"(?ms)^#+ ([^\n]*)\n(.*?)(?=^#+ |\Z)", text):
        if owners := re.findall(r"`ty\.(\w+)`", heading):
            yield owners, re.findall(r"(?m)^\| `(\w+)(?:\([^|]*\))?` \| [^|]+ \| [^|]+ \|$", body)


def test_each_public_attribute_and_each_functions_argument_has_a_row_with_a_type_and_a_meaning():
    rows = {(owner, name) for owners, names in reference_sections() for owner in owners for name in names}
    bases = pinned_api(r"(\w+) is a (\w+)")
    inherited = {(subclass, name) for subclass, base in bases for owner, name in rows if owner == base}
    attributes = pinned_api(r"(\w+)\.(\w+)$")
    arguments = pinned_api(r"([a-z]\w*) takes (\w+)")
    assert ("AgentReport", "wins") in attributes and ("evaluate", "gate") in arguments  # the patterns still find them
    assert not (attributes | arguments) - rows - inherited


def test_the_rows_of_the_reference_name_only_what_is_pinned():
    pinned = pinned_api(r"(\w+)(?:\.| takes )(\w+)")
    for owners, names in reference_sections():
        for name in names:
            assert any((owner, name) in pinned for owner in owners), f"{owners[0]}.{name}"
    exported = pinned_api(r"(\w+)$") | {"SB3VecEnv"}  # which is pinned apart
    assert set(re.findall(r"\bty\.(\w+)", "".join(map(Path.read_text, PAGES.values())))) == exported


@pytest.mark.parametrize("of_sb3", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_arguments_that_the_reference_names_are_real(of_sb3, need):
    need(not of_sb3 or importlib.util.find_spec("stable_baselines3"), "the extra test-sb3")
    owners = (ty, ty.Client, ty.TrialHandle, ty.TrialParams, ty.Seat, ty.Turn, ty.Space, ty.WeightsClient, ty.TextEnv)
    owners += (ty.Sandbox, ty.SandboxedProgram)
    calls = re.findall(r"`[\w.]*?(\w+)\(([^`()]*=[^`()]*)\)`", "".join(map(Path.read_text, PAGES.values())))
    calls = [call for call in calls if (call[0] == "SB3VecEnv") == of_sb3]
    assert len(calls) > (0 if of_sb3 else 20)  # the pattern still finds them
    for name, arguments in calls:
        signatures = [inspect.signature(getattr(owner, name)) for owner in owners if hasattr(owner, name)]
        known = {parameter for signature in signatures for parameter in signature.parameters}
        assert name == "replace" or set(re.findall(r"(\w+)=", arguments)) <= known, f"{name}({arguments})"


def test_links_lead_somewhere():
    for path in PAGES.values():
        for target, _, anchor in (
            link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", path.read_text())
        ):
            linked = path.parent / target if target else path
            assert linked.exists(), f"{path.name} links to {target}"
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text()) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]
