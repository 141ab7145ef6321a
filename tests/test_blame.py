"""A seat is blamed for what it did, and for nothing else."""

from support import TABLE, Action

import trialyard as ty

TICTACTOE = ty.game("tictactoe")


async def test_an_actor_that_is_false_as_a_truth_value_plays_like_any_other(client):
    made = []

    class Learner(ty.BatchActor):
        def __init__(self):
            made.append(self)

        def __len__(self):
            return 0

        def act(self, turns):
            return [Action(number=1) for _ in turns]

    for _ in range(2):
        result = await (await client.start(TABLE.with_actors(Learner, Learner))).result()
        assert result.end.reason == "completed"
    assert len(made) == 1
