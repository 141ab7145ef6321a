"""No command destroys more than was meant."""

import pytest
from support import TABLE, trialyard

import trialyard as ty

TICTACTOE = ty.game("tictactoe").replace(seed=0)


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
