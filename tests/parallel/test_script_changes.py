"""Workers play the user's code as the script has left it, or refuse."""

import pytest
from commands import python

PICK = """
import dataclasses, enum, threading
import helper
import trialyard as ty

class Kind(enum.Enum):
    PLAIN = 0

@dataclasses.dataclass
class Config:
    index: int = 0

INDEX, TABLE, CONFIG, LOCK, NOTHING = 0, {"index": 0}, Config(), threading.Lock(), object()

class Base(ty.Actor):
    index, model = 0, None

class Pick(Base):
    lock = threading.Lock()

    class Inner:
        index = 0

    def choose(self, kind=Kind.PLAIN, nothing=NOTHING):
        assert kind is Kind.PLAIN and nothing is NOTHING
        return self.index + self.Inner.index + INDEX + TABLE["index"] + CONFIG.index + helper.offset()

    def act(self, turn):
        return turn.legal_actions[self.choose()]
"""
MAIN = """
import threading
import helper, pick, trialyard as ty
{change}
with ty.embedded() as client:
    (result, _) = client.run(ty.game("tictactoe").with_actors({actor}).replace(max_steps=1).series(2), workers=2)
    print(client.trial(result.id).history()[0].actions["x"].cell)
"""
CHANGES = """
pick.Base.index = 1
pick.INDEX = 1
pick.TABLE["index"] = 1
pick.CONFIG.index = 1
helper.offset = lambda: 1
"""


def run(folder, change, actor):
    (folder / "pick.py").write_text(PICK)
    (folder / "helper.py").write_text("def offset():\n    return 0\n")
    (folder / "main.py").write_text(MAIN.format(change=change, actor=actor))
    return python("main.py", cwd=folder)


@pytest.mark.parametrize(
    ("change", "actor", "cell"),
    [
        (CHANGES, "'pick:Pick'", 6),
        (CHANGES + "class Own(pick.Pick): pass", "Own", 6),
        ("pick.Pick.choose = lambda self: 3", "pick.Pick", 4),
        ("pick.Pick.Inner.index = 2", "pick.Pick", 3),
    ],
)
def test_a_worker_has_what_the_script_has_set(tmp_path, change, actor, cell):
    done = run(tmp_path, change, actor)
    assert (done.stdout, done.stderr) == (f"{cell}\n", "")


@pytest.mark.parametrize("name", ["pick.Base.model", "pick.Pick.lock"])
def test_what_cannot_be_sent_is_refused_by_name(tmp_path, name):
    done = run(tmp_path, f"{name} = threading.Lock()", "pick.Pick")
    assert done.returncode and f"your script has set {name} to a lock" in done.stderr
