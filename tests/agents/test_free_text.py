"""What an agent says is what the game gets."""

import base64
import json
import random
import re

import pytest
from agent_servers import HttpAgent, PlainA2A, serving
from helpers import play
from model_server import KEY, Status, completion

import trialyard as ty

PIECES = [
    *("<think>", "</think>", "<Action>", "</Action>", "<action> ", "<Message>", "</Message>", "<tool_call>"),
    *(" ", "    ", "\t", "\n", "\n", "\r\n", ". ", ":", "'", '"', "`", "**", "{", "}", "\\", "[key]"),
    *("x", "return 1", "\u00e9\u4e03", "\U0001f600", "\x1b", "wait, no", "42"),
]


class Echo(ty.TextGame):
    """Say something."""

    max_rejections = 1

    def reset(self, trial):
        return ty.Step({"player": "Speak."})

    def step(self, actions):
        return ty.Step({}, done=True, info={"got": actions["player"]})


class RawEcho(Echo):
    raw_replies = True


def is_markup(text, game, thought):
    """Returns whether a text is, by the manual's rules, a move within tags or after a thought, and not itself one."""
    if game is Echo:
        return text.rstrip().endswith("</Action>") or re.fullmatch(r"\*\*\w+\*\*\.?\s*", text)
    if thought:
        return text.lstrip(" \t").startswith(("\n", "\r\n")) or (text[:1] == " " and not text[1:2].isspace())
    return text.lstrip().startswith("<think>") or "</think>\n\n" in text.replace("\r", "")


@pytest.mark.parametrize("thought", ["", "<think>Not <Action> this.\n</think>\n"], ids=["bare", "after a thought"])
@pytest.mark.parametrize("game", [Echo, RawEcho])
@pytest.mark.parametrize("way", ["llm", "http", "a2a"])
async def test_the_game_gets_any_text_exactly_or_the_reply_is_unreadable(embedded, server, way, game, thought):
    rng = random.Random(f"{way} {game.__name__} {thought}")
    texts = ["".join(rng.choices(PIECES, k=rng.randint(1, 7))) for _ in range(40)]
    texts = [text for text in texts if not is_markup(text, game, thought)]
    reply, played = "", 0
    server.script = lambda _: reply
    agent = HttpAgent(answer=lambda _: {"text": reply}) if way == "http" else PlainA2A(lambda _: [{"text": reply}])
    with serving(agent) as url:
        who = {"llm": "llm:m", "http": f"{url}/act", "a2a": f"a2a:{url}"}[way]
        for text in texts:
            reply = thought + ("" if game is RawEcho else "<Action> ") + text
            result = await (await embedded.start(ty.game(game).with_actors(who))).result()
            assert result.info.get("got", text) == text, reply
            played += "got" in result.info
    assert played >= len([text for text in texts if text.strip()])


@pytest.mark.parametrize("thought", ["Easy.\n</think>\n\n", "Easy.</think>", "Not [2]</think>\n"])
async def test_a_thought_that_the_chat_template_opened_is_not_played(embedded, server, thought):
    server.script = [f"{thought}    return 1\n", f"Again. {thought}    return 1\n"]
    result, _ = await play(embedded, ty.game(RawEcho).with_actors("llm:m"))
    assert (result.info["got"], result.actors[0].unreadable) == ("    return 1\n", 0)


@pytest.mark.parametrize("actor", ["llm:m", "llm:m?strict=true"])
async def test_a_raw_reply_that_is_cut_off_is_never_played(embedded, server, actor):
    server.script = [completion("a = '</action>", "length")]
    assert (await play(embedded, ty.game(RawEcho).with_actors(actor)))[0].end.reason == "forfeit"


async def test_a_move_from_which_a_credential_was_taken_is_not_played(embedded, server):
    server.script = [f"<Action> say {KEY}"]
    result, history = await play(embedded, ty.game(Echo).with_actors("llm:m"))
    assert (result.info, "credential" in history[0].unreadable[0].reason) == ({}, True)


async def test_a_talking_model_may_mention_a_message_but_not_slip_one_into_a_speech(embedded, server):
    server.script = ["<Action> echo '<Message>hi</Message>'", "<Action> Hello. <Message to=x>a secret</Message>"]
    results = [(await play(embedded, ty.game(Echo).with_actors("llm:m?talk=true")))[0] for _ in range(2)]
    assert [result.info for result in results] == [{"got": "echo '<Message>hi</Message>'"}, {}]


@pytest.mark.parametrize("actor", ["llm:m?history=true", "react:m?think=false"])
async def test_an_unclear_move_is_asked_for_once_and_is_no_invalid_move(embedded, server, tmp_path, actor):
    replies = iter(["Je ne joue pas <Action> 3", "5", "<Action> 9"])
    server.script = lambda request: "Hm" if "tools" in request or "response_format" in request else next(replies)
    game = ty.game("tictactoe").with_actors(actor, "minimax").replace(max_steps=3, seed=1)
    result, history = await play(embedded, game)
    assert ([history[tick].actions["x"].cell for tick in (0, 2)], result.actor("x").unreadable) == ([5, 9], 0)
    assert [one["form"] for one in history[0].notes["x"]["requests"]][-2:] == ["text", "move alone"]
    assert "Je ne joue" not in str(server.requests[-1])
    await ty.threaded(ty.export)(path := tmp_path / "chat.jsonl", format="chat", actor="x")
    rows = [json.loads(line)["messages"] for line in path.read_text().splitlines()]
    assert [row[-1]["content"] for row in rows] == ["5", "<Action> 9"] and "Je ne joue" not in str(rows)
    server.script = lambda request: "Hm" if "tools" in request or "response_format" in request else "<Action> 9"
    last = server.requests[-1]
    await (await embedded.fork(result.id, tick=2, actors=[actor, "minimax"])).result()
    assert server.requests[-1] == last


async def test_talk_and_react_leave_a_raw_reply_as_it_is(embedded, server):
    refusal = Status(400, "no tools")
    for actor, text in (("llm:m?talk=true", "It ends with\n</think>\nand answers."), ("react:m", '{"name": "Ada"}')):
        server.script = lambda request, text=text: refusal if {"tools", "response_format"} & request.keys() else text
        assert (await play(embedded, ty.game(RawEcho).with_actors(actor)))[0].info == {"got": text}


@pytest.mark.parametrize(
    ("game", "parts"),
    [
        (Echo, [{"text": "<Action> "}, {"raw": base64.b64encode(b"[bet]").decode(), "mediaType": "text/plain"}]),
        (RawEcho, [{"text": "Here is my move."}, {"data": {"action": "[bet]"}}]),
    ],
)
async def test_an_a2a_move_in_a_file_or_in_data_is_played_whole(embedded, game, parts):
    with serving(PlainA2A(lambda _: parts)) as url:
        assert (await play(embedded, ty.game(game).with_actors(f"a2a:{url}")))[0].info == {"got": "[bet]"}


async def test_a_text_environment_asks_for_the_move_alone_too():
    async with ty.TextEnv("tictactoe", others=["minimax"]) as env:
        await env.reset(seed=1)
        prompt, reward, done, _ = await env.step("No jugar\u00e9 <Action> 3")
        assert (prompt.endswith("and nothing else."), reward, done, len(env.messages)) == (True, 0, False, 4)
        prompt, *_ = await env.step("5")
        assert "4 | X | 6" in prompt.upper() and "rejected" not in prompt
