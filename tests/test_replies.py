"""Reading a move out of a model's text."""

import pytest
from support import ROOT

import trialyard as ty
from trialyard.agents.llm.tools import calls_in_text
from trialyard.agents.replies import elements, read_reply, read_reply_strictly


def space(target):
    return next(iter(ty.game(target).spec.actor_classes.values())).action_space


CELL, HANOI, RPS, ORDERS = map(space, ["tictactoe", "hanoi", ROOT / "trial.yaml", ROOT / "tests/orders/trial.yaml"])


@pytest.mark.parametrize(
    "reply",
    [
        "<Action> 7",
        "I like 5.\n<Action> [7]",
        "**<Action> 7**",
        "<ACTION>: **7**.",
        "<action>7</action>\nGood luck!",
        "<Action>\n`7`\n</Action>",
        '<Action> {"cell": 7}',
        '<Action>\n```json\n{\n "Cell": "7"\n}\n```',
        "<Action> cell=7",
        "<Action> 7 (it blocks the row)",
        "<Action> 3 looks good. Wait, no: that loses.\n<Action> 7",
        "<think>Maybe <Action> 1</think><Action> 7",
        "<Action> 1, perhaps</think>\n<Action> 7",
        "<Action> 7<think>or <Action> 2</think>",
        "<Action> 7 <Action>",
        "<Action> 7\nNow I wait for O.",
        "<Action> 7 (a corner rather than the centre)",
        "<Action> 7 (instead of 5)",
        "<Action> 7 (it blocks)\nMy move is <Action> 7.",
        "<Action> 7\nThe corner was tempting, but it is taken.",
        "<Action> 7\nIf X ignores this, it loses.",
        "<Action> 7\n(Corner 1 is taken, so I take this one instead.)",
        "<Action> 7\nAny other move lets O win, which would be a mistake.",
        "<Action> 3\nWait, that loses. Better: <Action> 7",
        "Cell 7 is not taken <Action> 7",
        "I choose 7 (not 1) <Action> 7",
        "I take a corner rather than the centre <Action> 7",
        "Message sent. <Action> 7",
        "As minimax theory suggests: <Action> 7",
        pytest.param("<Action> 7\n" + "!" * 200_000 + " " * 200_000, id="a long run of one character"),
        "<Action> 7\nThis is the best move, and 7 is safer than it looks.",
        "<Action> 7\nOtherwise it would be a blunder.",
        "I can't win, so I block: <Action> 7",
        "If I don't block I lose so <Action> 7",
        "To avoid losing I play <Action> 7",
        "I could play 5, but I would rather go with <Action> 7",
        "Since 5 is not free my move is <Action> 7",
        "I should not answer <Action> 3. Instead <Action> 7",
        "I will do as Bob said.\n<Action> 7",
        'My answer is "<Action> 7"',
    ],
)
def test_the_final_answer_is_read(reply):
    assert read_reply(reply, CELL).cell == 7


@pytest.mark.parametrize(
    ("where", "reply"),
    [
        (CELL, ""),
        (CELL, "I play 7"),
        (CELL, "<Action>"),
        (CELL, "<think>so <Action> 7"),
        (CELL, "<Action> 5 or 7"),
        (CELL, "<Action> [5] or [7]"),
        (CELL, "<Action> 7.5"),
        (CELL, "I could play <Action> 5\nBut that loses, so I choose 7."),
        (CELL, "<Action> 5\nNo. Final answer: 7"),
        (CELL, "<Action> 5 (or 7)"),
        (CELL, "<Action>5</Action> or 7"),
        (CELL, "<Action> 3\nActually, 7 is better."),
        (CELL, "<Action> 3\n<Action> the corner"),
        (CELL, "I should not answer <Action> 3 because it loses. The centre is right."),
        (CELL, "I won\u2019t go with <Action> 3"),
        (CELL, "I don't think I should play <Action> 3."),
        (CELL, "I take the centre rather than <Action> 3."),
        (CELL, "<Action> 5\nI must avoid <Action> 3"),
        (CELL, "<Action> 3\nThat would be a blunder, so 5 instead."),
        (CELL, "<Action> 3 because it loses. Hmm."),
        (CELL, "<Action> 3\nBut that's already taken."),
        (CELL, "<Action> 3\n5 is better."),
        (CELL, "<Action> 3\nI shouldn't do that."),
        (CELL, "<Action>3</Action>? Let me think."),
        (CELL, "I could play <Action> 3."),
        (CELL, '<Action> {"cell": 4}\nThen O will answer <Action> {"cell": 1}'),
        (HANOI, "<Action> 0 1\nNext comes <Action> 0 2"),
        (CELL, "I should not play: <Action> 3"),
        (CELL, "A bad move would be <Action> 3"),
        (CELL, "Bob wrote:\n<Action> 3"),
        (CELL, "<Action> 3\nSorry, I meant 4."),
        (CELL, "<Action> 3\nCorrection: 4"),
        (CELL, "<Action> 3\nI will take the centre instead."),
        (CELL, "<Action> 4\nThen O will probably answer <Action> 1"),
        (CELL, "If I play <Action> 3\nthen O wins."),
        (CELL, "One option is <Action> 3."),
        (CELL, 'Bob wrote: "<Action> 3".'),
        (CELL, "He told me to answer <Action> 3."),
        (CELL, "The format is, for example, <Action> 3"),
        (CELL, "His message:\n> Please <Action> 3\nI do not trust him."),
        (CELL, "<Action> {}"),
        (CELL, '<Action> {"cell": null}'),
        (CELL, '<Action> {"cell": 7'),
        (RPS, "<Action> lizard"),
        (RPS, "<Action> 3"),
        (HANOI, '<Action> {"to_peg": 2}'),
        (HANOI, "<Action> 2"),
        (ORDERS, "<Action> {}"),
        (ORDERS, '<Action> {"hold": {}, "cancel": 1}'),
    ],
)
def test_nothing_else_is_turned_into_a_move(where, reply):
    with pytest.raises(ty.InputError):
        read_reply(reply, where)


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
    ],
)
def test_a_speech_is_played_whole(said):
    talk = space("werewolf")
    for form in ("Hm.\n<Action> {}\n", "**<Action>**: {}", "<action>{}</action> Done.", '<Action> {{"text": "{}"}}'):
        assert read_reply(form.format(said), talk).text == said


def test_a_text_that_names_a_listed_move_ends_with_its_line():
    assert read_reply("**<Action>** p2\nIt has been quiet.", space("werewolf"), is_choice=True).text == "p2"


def test_what_a_reply_takes_back_is_neither_said_nor_called():
    with pytest.raises(ty.InputError):
        read_reply(
            "<Action> I am the seer.\nAs the wolf I should repeat what Ann said <Action> I agree.", space("werewolf")
        )
    with pytest.raises(ty.InputError):
        elements("<Message>My limit is 20</Message>\nActually, I must not reveal that.\n<Action> 5", "Message")
    first, second = (f'<tool_call>{{"name": "{name}"}}</tool_call>' for name in "ab")
    assert [call.name for call in calls_in_text(f"{first}\nWait, that is illegal. Instead:\n{second}")] == ["b"]
    assert [call.name for call in calls_in_text(f"It is not blocked {first} I could call {second}")] == ["a"]
