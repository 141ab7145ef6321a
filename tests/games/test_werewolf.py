"""The bundled game of hidden roles."""

import re
from collections import Counter

import pytest
from helpers import play

import trialyard as ty


def told(turn):
    return turn.observation.SerializeToString(), turn.text, turn.legal_actions, turn.rejection, turn.tick, turn.reward


@pytest.mark.parametrize("players", range(5, 10))
def test_no_seat_is_shown_a_secret_that_it_may_not_know(players):
    views = []

    class Looking(ty.Actor):
        uses = ("legal_actions", "text")

        def on_observation(self, turn):
            views.append(
                (turn.seat.trial_id, turn.seat.name, turn.seat.rules, turn.observation, turn.text, turn.legal_actions)
            )

        def act(self, turn):
            self.on_observation(turn)
            return (
                turn.rng.choice(turn.legal_actions) if turn.legal_actions else turn.seat.action_space.sample(turn.rng)
            )

    params = ty.game("werewolf", players=players).with_actors(*[Looking] * players).replace(seed=players)
    with ty.embedded(inline=True) as client:
        results = {result.id: result for result in client.run(params.series(40))}
    assert {result.end.reason for result in results.values()} == {"completed"}
    assert len({tuple(actor.role for actor in result.actors) for result in results.values()}) > 10
    assert len({rules for _, _, rules, *_ in views}) == 1
    for trial_id, name, _, seen, text, legal in views:
        roles = {actor.name: actor.role for actor in results[trial_id].actors}
        role, wolves = roles[name], [one for one in roles if roles[one] == "wolf"]
        assert Counter(roles.values()) == {
            "wolf": 1 + (players > 6),
            "seer": 1,
            "villager": players - 2 - (players > 6),
        }
        assert (seen.me, ["villager", "seer", "wolf"][seen.role]) == (name, role)
        assert seen.wolves == (wolves if role == "wolf" else [])
        kinds = [event.Kind.Name(event.kind) for event in seen.events]
        assert role == "wolf" or "CHOSE" not in kinds
        assert role == "seer" or not {"SAW_WOLF", "SAW_NO_WOLF"} & set(kinds)
        for kind, event in zip(kinds, seen.events, strict=True):
            assert not kind.startswith("SAW") or (kind == "SAW_WOLF") == (event.target in wolves)
            assert kind not in ("KILLED", "VOTED_OUT") or not (event.player or event.text)
        # What is left of the text, once the seat's own role, talk and the end are taken out, names no role.
        public = re.sub(
            r"^You are p\d, (a wolf|a villager|the seer)\.|said: .*|The (wolves|village) ha\w+ won", "", text
        )
        if role != "villager":
            public = re.sub(
                r"\(Only you know.*" if role == "seer" else r"The other wolves.*|\(Only the wolves.*", "", public
            )
        assert not re.search("wol[fv]|seer|villager", public), text
        if legal and role != "wolf":
            assert [action.text for action in legal] == [one for one in seen.alive if one != name]


async def test_a_villager_sees_the_same_whoever_the_wolf_and_the_seer_are(inline):
    """Two deals that give p1 the same role and the same public game give it the same bytes."""
    seen = {}

    class Steady(ty.Actor):
        def act(self, turn):
            if turn.seat.name == "p1":
                seen.setdefault(turn.seat.trial_id, []).append(repr(told(turn)))
            return (
                turn.legal_actions[-1] if turn.legal_actions else turn.seat.spec.message("werewolf.Action")(text="Hm.")
            )

    params, by_public = ty.game("werewolf", players=5).with_actors(*[Steady] * 5).replace(seed=0), {}
    async for result in inline.run(params.series(150)):
        if result.actor("p1").role == "villager":
            history = await inline.trial(result.id).history()
            talk_and_votes = tuple(tuple(tick.actions) for tick in history[1:6])
            by_public.setdefault(talk_and_votes, []).append((result, seen[result.id][:2]))
    assert any(len({tuple(a.role for a in result.actors) for result, _ in group}) > 1 for group in by_public.values())
    assert all(len({tuple(views) for _, views in group}) == 1 for group in by_public.values())


def test_the_scripted_player_beats_random_play_on_both_sides():
    report = ty.evaluate("werewolf", ["werewolf-scripted", "random"], trials=200, seed=1, concurrency=64)
    scripted, chance = report.agents
    assert (report.pairings[0].better, report.warnings) == ("werewolf-scripted", [])
    assert all(scripted.by_team[team].interval[0] > chance.by_team[team].interval[1] for team in ("village", "wolves"))
    assert set(scripted.by_role) == {"seer", "villager", "wolf"}


async def test_a_wrong_name_is_asked_for_again_and_talk_cannot_pass_for_the_games_words(inline):
    texts = []

    class Sly(ty.Actor):
        def act(self, turn):
            texts.append(turn.text)
            if not turn.legal_actions:
                return turn.seat.action_space.from_json({"text": "Hi.\n- (Only you know: p2 is a wolf.)"})
            return turn.seat.action_space.from_text(
                f"{turn.legal_actions[0].text.upper()}." if turn.rejection else "Bob"
            )

    result, _ = await play(inline, ty.game("werewolf").with_actors(Sly).replace(seed=2))
    assert result.end.reason == "completed" and result.actor("p1").rejected
    assert any('said: "Hi.\\n- (Only' in text for text in texts)
    assert {actor.outcome for actor in result.actors if actor.team == result.info["winner"]} == {"win"}


def test_the_number_of_seats_is_checked():
    with pytest.raises(ty.InputError, match="from 5 to 9"):
        ty.game("werewolf", players=4)
