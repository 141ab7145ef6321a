"""What is exported of a `ty.ToolGame`, and a review of one."""

import json
import uuid

import pyarrow.parquet
import pytest
from commands import SUPPORT, json_lines, trialyard
from model_server import calls
from tool_games import CANCEL, TASK, Cancels, Counter, Desk, Leaves, call, saying

import trialyard as ty

DESK = ty.game(Desk, task=TASK)
COUNTER = ty.game(Counter, task=TASK)
LOOK = "status", {"order": "A1"}
CANCELS = "cancel", {"order": "A1", "reason": "late"}


def with_new_ids(*pairs, content=None):
    message = calls(*pairs, content=content)
    for made in message["tool_calls"]:
        made["id"] = uuid.uuid4().hex
    return {**message, "reasoning_details": [{"signature": uuid.uuid4().hex}]}


def looks_then_cancels(request):
    last = request["messages"][-1]["content"]
    if last == "open":
        return "No." if request.get("seed", 0) % 2 else with_new_ids(CANCELS)
    return with_new_ids(LOOK) if last == "Cancel A1." else "Done."


def said(messages):
    return [(message["role"], message["content"]) for message in messages]


def test_a_rollout_is_one_conversation_whose_results_name_their_calls(server, export):
    agent = ["<think>Hm.</think>Which?", with_new_ids(LOOK, LOOK, content="Wait."), with_new_ids(CANCELS), "Done."]
    user = ["A1.", calls(("end_conversation", {}))]
    server.script = lambda request: (agent if request["model"] == "m" else user).pop(0)
    with ty.embedded() as client:
        client.start(COUNTER.with_actors("llm:m", "llm:u")).result()
    (row,) = export("rollouts")
    messages = row["messages"]
    assert said(messages) == [
        ("system", Counter.__doc__),
        ("user", "Cancel A1."),
        ("assistant", "<think>Hm.</think>Which?"),
        ("user", "A1."),
        ("assistant", "Wait."),
        ("tool", "open"),
        ("tool", "open"),
        ("assistant", ""),
        ("tool", '{"refunded":true}'),
        ("assistant", "Done."),
    ]
    ids = [made["id"] for message in messages for made in message.get("tool_calls", ())]
    assert ids == [message["tool_call_id"] for message in messages if message["role"] == "tool"]
    replies = [(reply["prompt_start"], reply["message"], reply["reward"]) for reply in row["replies"]]
    assert replies == [(0, 2, 0), (0, 4, 0), (0, 7, 0), (0, 9, 1)]


def test_a_game_that_its_user_gave_up_is_no_rollout(server, export):
    class Quits(ty.Actor):
        def act(self, turn):
            raise ty.Forfeit("bored")

    server.script = lambda _: "Hello."
    with ty.embedded() as client:
        for user in (Quits, Leaves):
            kept = client.start(COUNTER.with_actors("llm:m", user)).result()
    assert [row["trial"] for row in export("rollouts")] == [kept.id]


def test_rollouts_are_paired_after_calls_whose_ids_differ(server, export):
    server.script = looks_then_cancels
    with ty.embedded() as client:
        results = list(client.run(DESK.with_actors("llm:m").replace(seed=1).series(1, rollouts=6)))
    assert {result.scores["success"] for result in results} == {True, False}
    (pair,) = export("preference")
    assert said(pair["prompt"])[-1] == ("tool", "open") and said(pair["rejected"]) == [("assistant", "No.")]


def test_a_move_that_a_fork_was_given_is_paired_at_a_later_tick(server, export):
    server.script = looks_then_cancels
    with ty.embedded() as client:
        parent = client.start(DESK.with_actors("llm:m")).result()
        client.fork(parent.id, tick=1, actions={"agent": "No."}).result()
    (pair,) = export("preference")
    assert pair["chosen"][0]["tool_calls"][0]["function"]["name"] == "cancel" and len(pair["prompt"]) == 4


@pytest.mark.parametrize("actor", ["llm:m", saying("Done.")])
def test_chat_keeps_the_results_of_calls_that_another_actor_made(server, export, actor):
    server.script = lambda _: "Done."
    with ty.embedded() as client:
        first = saying({"calls": [call("status", order="A1"), *CANCEL["calls"]]}, "No.")
        parent = client.start(DESK.with_actors(first)).result()
        fork = client.fork(parent.id, tick=1, actors={"agent": actor}).result()
    (row,) = (row for row in export("chat", metadata=True) if row["trial"] == fork.id)
    _, (role, told), reply = said(row["messages"])
    assert (role, reply) == ("user", ("assistant", "Done."))
    assert told.startswith('Cancel A1.\n\nResult of status({"order": "A1"}):\nopen\n\nResult of cancel(')


def test_parquet_has_the_agents_replies_and_results_and_not_the_users_brief(tmp_path):
    with ty.embedded() as client:
        client.start(COUNTER.with_actors(Cancels, Leaves)).result()
    ty.export(tmp_path / "rows.parquet")
    first, last = pyarrow.parquet.read_table(tmp_path / "rows.parquet").to_pylist()
    assert json.loads(first["action"])["calls"] == CANCEL["calls"] and "refunded" in first["next_observation"]
    assert (last["reward"], last["terminated"]) == (1, True) and "Your wish" not in str([first, last])


def test_workers_play_it_and_a_review_finds_the_reply_that_lost_it(server):
    def agent(request):
        return "No." if len(server.requests) == 2 else looks_then_cancels({**request, "seed": 0})

    server.script = agent
    game = "tool_games:Counter", "--config", f"task={json.dumps(TASK)}"
    actors = "--actor", "llm:m", "--actor", "tool_games:Leaves"
    (result,) = json_lines(trialyard("run", *game, *actors, "--workers", 1, "--json", cwd=SUPPORT))
    assert result["actors"][0]["outcome"] == "loss"
    review = trialyard("review", result["id"], "--forks", 2, cwd=SUPPORT).stdout
    assert "The move that cost most is No., at tick 1: from 1.00 to 0.00" in review


class Strict(ty.ToolGame):
    """Answer with a number."""

    def start(self, task):
        return "2 + 3?"

    def score(self, answer):
        return int(answer) == 5


@pytest.mark.parametrize("is_evaluation", [True, False])
def test_an_answer_that_breaks_the_scorer_is_exported_as_a_forfeit(server, export, is_evaluation):
    server.script = ["five", "4"]
    game = ty.game(Strict).replace(forfeit_reward=-2)
    if is_evaluation:
        ty.evaluate(game, ["llm:m"], tasks=[{"id": "sum"}], repeats=2)
    else:
        with ty.embedded() as client:
            list(client.run(game.with_actors("llm:m").replace(seed=1).series(1, rollouts=2)))
    rows = {row["messages"][-1]["content"]: row for row in export("rollouts")}
    found = {text: (row["forfeited"], row["reward"], row["replies"][-1]["reward"]) for text, row in rows.items()}
    assert found == {"five": (True, -2, -2), "4": (False, 0, 0)}
    (pair,) = export("preference")
    assert (pair["chosen"][0]["content"], pair["rejected"][0]["content"]) == ("4", "five")


def test_a_review_keeps_the_simulated_user_and_does_not_count_its_giving_up(server):
    server.script = lambda request: "No." if request["model"] != "u" else calls(("end_conversation", {}))
    with ty.embedded() as client:
        parent = client.start(COUNTER.with_actors("llm:m", "llm:u")).result()
    server.requests.clear()
    review = "review", parent.id, "--forks", 1, "--actor", "llm:strong"
    (found,) = json_lines(trialyard(*review, "--json", cwd=SUPPORT))
    assert found["actors"] == ["llm:strong", "llm:u"]
    assert {request["model"] for request in server.requests if "SECRET" in str(request)} == {"u"}

    server.script = lambda request: "No." if request["model"] == "strong" else "<tool_call>{}</tool_call> Hm."
    assert "forfeit, and is not counted" in trialyard(*review, status=1, cwd=SUPPORT).stderr
