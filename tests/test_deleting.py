"""No command destroys more than was meant."""

import pytest
from support import TABLE, trialyard

import trialyard as ty

TICTACTOE = ty.game("tictactoe").replace(seed=0)


class Bot(ty.Actor):
    def act(self, turn):
        return turn.rng.choice(turn.legal_actions)


def stored_ids(store=None):
    with ty.embedded(store=store) as client:
        return {trial.id for trial in client.list()}


@pytest.mark.parametrize(
    "empty",
    [
        {"reason": ""},
        {"actor": ""},
        {"outcome": ""},
        {"properties": {}},
        {"properties": {"run": ""}},
        {"properties": {"": "a"}},
    ],
)
async def test_an_empty_filter_is_refused(embedded, empty):
    await (await embedded.start(TICTACTOE)).result()
    with pytest.raises(ty.InputError, match="empty"):
        await embedded.delete(game="tictactoe", **empty)
    assert len(await embedded.list()) == 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--store", ""], "path is empty"),
        (["--orchestrator", ""], "address is empty"),
        (["--run", ""], "'run' to filter by is empty"),
        (["--property", "a=2", "--property", "a=1"], "both '2' and '1'"),
    ],
)
def test_an_unset_variable_or_a_second_value_does_not_widen_a_deletion(words, cause):
    with ty.embedded() as client:
        client.start(TABLE.replace(id="t", properties={"a": "1"})).result()
    assert cause in trialyard("trials", "delete", "--all", *words, status=2).stderr
    assert stored_ids() == {"t"}


def test_an_actor_that_is_a_label_means_that_label_alone():
    bot = "test_deleting:Bot"
    games = {"both": (bot, f"v2={bot}"), "other": (f"v2={bot}", "random")}
    with ty.embedded() as client:
        list(client.run(TICTACTOE.with_actors(*games["other"]).replace(id="other").series(8)))
        assert len(client.list(actor=bot)) == 8, "it is no label yet, so it means the implementation"
        both = list(client.run(TICTACTOE.with_actors(*games["both"]).replace(id="both").series(12)))
        lost = {result.id for result in both if result.actors[0].outcome == "loss"}
        assert {trial.id for trial in client.list(actor=bot, outcome="loss")} == lost != set()
        assert {trial.id for trial in client.list(actor=bot, success=True)}.isdisjoint(lost)
        assert {decision.actor.label for decision in ty.decisions(actor=bot)} == {bot}
        assert [client.delete(actor=bot), client.delete(actor=bot)] == [12, 0]
        assert len(client.list(actor="v2")) == 8
