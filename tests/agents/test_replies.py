"""Reading a move out of a model's text."""

import pytest
from commands import ROOT
from text_games import Sticks

import trialyard as ty
from trialyard.agents.llm.tools import calls_in_text
from trialyard.agents.text.positions import elements
from trialyard.agents.text.replies import UnclearError, read_reply, read_reply_strictly


def space(target):
    return next(iter(ty.game(target).spec.actor_classes.values())).action_space


CELL, HANOI, RPS, ORDERS = map(
    space, ["tictactoe", "hanoi", ROOT / "trial.yaml", ROOT / "tests/support/orders/trial.yaml"]
)
TALK, TEXT = space("werewolf"), space(Sticks)


@pytest.mark.parametrize(
    "reply",
    [
        "<Action> 7",
        "I like 5.\n<Action> [7]",
        "**<Action> 7**",
        "<ACTION>: **7**.",
        "<action>7</action>\n",
        "<Action>\n`7`\n</Action>",
        '<Action> {"cell": 7}',
        '<Action>\n```json\n{\n "Cell": "7"\n}\n```',
        "<Action> cell=7",
        "<Action> 3 looks good. Wait, no: that loses.\n<Action> 7",
        "<think>Maybe <Action> 1</think><Action> 7",
        "Perhaps <Action> 1.</think><Action> 7",
        "<Action> 1, perhaps</think>\n<Action> 7",
        "<Action> 7 <Action>",
        "I can't lose. <Action> 7",
        'He said "never." <Action> 7',
        "Je ne joue pas <Action> 3 ! <Action> 7",
        "\u6211\u9009\u4e03\u3002<Action> 7\u3002",
        "Bob wrote:\n<Action> 7",
        pytest.param("<Action> 7\n" + "!" * 200_000 + " " * 200_000, id="a long run of one character"),
    ],
)
def test_a_move_that_ends_the_reply_and_is_in_position_is_played(reply):
    assert read_reply(reply, CELL).cell == 7


@pytest.mark.parametrize(
    "reply",
    [
        "I can't lose if I play <Action> 7",
        "Ich spiele auf keinen Fall <Action> 7",
        "As minimax theory suggests: <Action> 7",
        'My answer is "<Action> 7"',
        "His message:\n> <Action> 7",
        "<Action> 5\nI must avoid <Action> 7",
        "<Action> 7 (it blocks the row)",
        "<Action> 7\nNon, c'est une erreur.",
        "<action>7</action>\nGood luck!",
        "<Action> 7<think>or 2</think>",
        '<Action> {"cell": 7} is wrong',
    ],
)
def test_any_other_is_asked_for_again_and_is_played_as_the_second_answer(reply):
    with pytest.raises(UnclearError):
        read_reply(reply, CELL)
    assert read_reply(reply, CELL, is_alone=True).cell == 7


@pytest.mark.parametrize("reply", ["<Action> 5 or 7", "<Action> [5] or [7]", "<Action> 7 parce que c'est un coin"])
def test_of_two_moves_neither_is_played(reply):
    with pytest.raises(UnclearError):
        read_reply(reply, CELL)
    with pytest.raises(ty.InputError):
        read_reply(reply, CELL, is_alone=True)


def test_the_move_alone_needs_no_tag():
    assert read_reply("7", CELL, is_alone=True).cell == 7


@pytest.mark.parametrize(
    ("where", "reply"),
    [
        (CELL, ""),
        (CELL, "I play 7"),
        (CELL, "<Action>"),
        (CELL, "<think>so <Action> 7"),
        (CELL, "<Action> 7.5"),
        (CELL, "<Action> .5"),
        (CELL, "<Action> 3\n<Action> the corner"),
        (CELL, "<Action> {}"),
        (CELL, '<Action> {"cell": null}'),
        (CELL, '<Action> {"cell": 7'),
        (RPS, "<Action> lizard"),
        (RPS, "<Action> 3"),
        (HANOI, '<Action> {"to_peg": 2}'),
        (HANOI, "<Action> 2"),
        (ORDERS, "<Action> {}"),
        (ORDERS, '<Action> {"hold": {}, "cancel": 1}'),
        (TEXT, "<Action> \n"),
    ],
)
def test_nothing_else_is_turned_into_a_move(where, reply):
    with pytest.raises(ty.InputError) as raised:
        read_reply(reply, where)
    assert raised.type is not UnclearError


def test_enum_names_and_several_fields():
    assert [
        read_reply(f"<Action> {word}", RPS).move for word in ("rock", "[Paper]", '"SCISSORS"', "{move: paper}")
    ] == [0, 1, 2, 1]
    for written in ("0 2", "[0, 2]", "(0, 2)", "from_peg=0, to_peg=2", '{"fromPeg": 0, "to_peg": 2}'):
        assert HANOI.to_json(read_reply(f"<Action> {written}", HANOI)) == {"from_peg": 0, "to_peg": 2}


def test_strict_mode_reads_as_camel_does():
    assert read_reply_strictly("<think><Action> 3</think> <Action> 7", CELL).cell == 3
    for reply in ("<Action> [7]", "<action> 7", "<Action> 10 <Action> 7"):
        with pytest.raises(ty.InputError):
            read_reply_strictly(reply, CELL)


@pytest.mark.parametrize(
    "said",
    [
        "One.\nTwo.",
        "$40 is my price.\n\nTake it.",
        "*sighs* I trust **p2**",
        "{shrugs} no idea",
        "p2.\nWait, no: p3.",
        "Type '<Action> p2'. Or not.",
        "    return 1\n",
        "grep '<think>' log.txt",
        "echo '<action>run</action>' > a.xml",
        ":wq",
        "`date`",
    ],
)
def test_a_speech_is_played_as_it_was_written(said):
    for form in (
        "Hm.\n<Action> {}",
        "<Action>\n{}",
        "**<Action>**: {}",
        "<action>{}</action>",
        "<Action> {} </Action>",
    ):
        assert read_reply(form.format(said), TALK).text == read_reply(form.format(said), TEXT) == said
    assert read_reply(f'<Action> {{"text": "{said}"}}', TALK).text == said


def test_a_listed_text_with_words_after_it_is_asked_for_again():
    legal = ["take one", "take one. Or two"]
    assert read_reply("<Action> take one. Or two", TEXT, legal) == legal[1]
    for reply in ("<Action> Take one weil es gewinnt", "**<Action>** take one\nIt has been quiet."):
        with pytest.raises(UnclearError):
            read_reply(reply, TEXT, legal)


def test_a_listed_move_is_not_taken_for_another_with_decoration():
    legal = [".5", "5", "2**3", "23", "$10", "10", "../a", "/a", "*"]
    assert [read_reply(f"<Action> {move}", TEXT, legal) for move in legal] == legal


def test_messages_and_calls_count_by_their_position_too():
    with pytest.raises(ty.InputError, match="within a sentence"):
        elements("Je ne dirai pas <Message>20</Message>\n<Action> 5", "Message")
    assert len(elements("- <Message>a</Message> <Message>b</Message>", "Message")[1]) == 2
    first, second = (f'<tool_call>{{"name": "{name}"}}</tool_call>' for name in "ab")
    assert [call.name for call in calls_in_text(f"{first}\nNein, das geht nicht:\n{second}")] == ["b"]
    assert [call.name for call in calls_in_text(f"Both. {first}\n{second}")] == ["a", "b"]
    assert calls_in_text(f"{first} I could call {second}") == []
    assert calls_in_text(f"<tool_call>{{broken</tool_call>{second}") == []
