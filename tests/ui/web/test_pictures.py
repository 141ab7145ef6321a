"""Pictures that a record lacks, which are drawn by playing it again."""

import base64
import io

import gymnasium
import numpy as np
import pytest
from commands import trialyard
from pages import call, latest_trial
from PIL import Image
from playwright.sync_api import expect

import trialyard as ty


def test_a_game_that_a_bridge_was_given_as_an_object_is_drawn(site):
    def lake(**arguments):
        return gymnasium.make("FrozenLake-v1", desc=["SFH", "FFG"], is_slippery=False, **arguments)

    env = ty.GymnasiumEnv(gymnasium.wrappers.FlattenObservation(lake()))
    game = lake(render_mode="rgb_array")
    for one in (env, game):
        one.reset(seed=1)
        one.step(2)
    trial_id = env.trial_id
    env.close()
    url = site()
    call(url, f"/api/trial?id={trial_id}")
    while (drawn := call(url, f"/api/picture?id={trial_id}&tick=1&seat=agent")[1]).get("is_pending"):
        pass
    picture = Image.open(io.BytesIO(base64.b64decode(drawn["image"].rpartition(",")[2])))
    assert np.array_equal(picture, game.render())


def test_the_page_has_missions_and_vector_rewards(site):
    trialyard("run", "gymnasium:minigrid:MiniGrid-Empty-5x5-v0", "--id", "grid", "--max-steps", 2)
    trialyard("run", "gymnasium:objective_games:forwards", "--id", "paid")
    url = site()
    _, tick = call(url, "/api/tick?id=grid&tick=1")
    assert tick["views"]["agent"]["observation"]["mission"] == "get to the green goal square"
    while (drawn := call(url, "/api/draw", {"id": "grid", "tick": 1, "seat": "agent"})[1]).get("is_pending"):
        pass
    assert drawn["image"]
    _, tick = call(url, "/api/tick?id=paid&tick=0")
    assert tick["attempts"]["agent"][0]["reward_vector"] == [1, 2]


@pytest.mark.slow
def test_the_picture_at_the_end_is_the_last_ticks(site, visit):
    trialyard("run", "gymnasium:Acrobot-v1", "--id", "swing", "--seed", 3)
    page = visit(site() + "#/trial?id=swing")
    picture = page.locator(".stage[aria-busy=false] img")
    expect(picture).to_be_visible()
    page.keyboard.press("End")
    expect(page.locator(".position")).to_contain_text("Tick 500 of 500")
    shown = np.array(Image.open(io.BytesIO(base64.b64decode(picture.get_attribute("src").partition(",")[2]))))
    game = gymnasium.make("Acrobot-v1", render_mode="rgb_array")
    game.reset(seed=3)
    for tick in latest_trial()["history"][:-1]:
        game.step(*tick["actions"].values())
    assert np.array_equal(shown, game.render())


@pytest.mark.slow
def test_the_controls_work_while_a_picture_is_drawn_and_only_nearby_ticks_are(site, visit, tmp_path):
    gate, drawn = tmp_path / "gate", tmp_path / "drawn"
    trialyard("run", "text_games:SlowToDraw", "--id", "long", "--max-steps", 3000)
    url = site("text_games:SlowToDraw", env={"GATE": str(gate), "DRAWN": str(drawn)})
    page = visit(url + "#/trial?id=long&tick=2990")
    page.get_by_role("button", name="Run the game again").click()
    for key, tick in (("ArrowRight", "2,991"), ("End", "3,000")):
        expect(page.get_by_text("Drawing tick")).to_be_visible()
        page.keyboard.press(key)
        expect(page.locator(".position")).to_contain_text(f"Tick {tick} of")
        expect(page.locator(".remark")).to_have_text(f"Drawing tick {tick}…")
    gate.touch()
    expect(page.locator(".stage[aria-busy=false]")).to_have_text("The view of 3000")
    assert drawn.read_text().count(".") < 50
    page.keyboard.press("Home")
    expect(page.locator(".stage[aria-busy=false]")).to_have_text("The view of 0")
    assert call(url, "/api/draw", {"id": "long", "tick": 3001, "seat": "player"})[0] == 404


@pytest.mark.slow
def test_looking_at_a_trial_runs_a_users_own_game_only_after_a_click(site, visit, tmp_path):
    ran = tmp_path / "ran"
    for game in ("Shell", "Refunds"):
        trialyard("run", f"effects:{game}", "--actor", "effects:Asker", "--id", game, env={"RAN": str(ran)})
    url = site("effects:Shell", "effects:Refunds", env={"RAN": str(ran)})
    page = visit(url + "#/trial?id=Refunds&tick=2")
    expect(page.locator(".remark")).to_contain_text("not replayable")
    assert "not replayable" in call(url, "/api/draw", {"id": "Refunds", "tick": 2, "seat": "player"})[1]["problem"]
    for steps in (4, 6):  # a click holds for one visit
        page = visit(url + "#/trial?id=Shell&tick=2")
        expect(button := page.get_by_role("button", name="Run the game again")).to_be_visible()
        assert len(ran.read_text().splitlines()) == steps
        if steps == 4:
            button.click()
            expect(page.locator(".stage[aria-busy=false]")).to_have_text("2 done")


def test_a_vectors_episode_has_its_ticks_and_says_why_it_has_no_picture(site):
    envs = ty.GymnasiumVectorEnv(gymnasium.make_vec("CartPole-v1", 1))
    envs.reset(seed=0)
    seen = [envs.step(np.zeros(1, int))[0][0].tolist() for _ in range(3)]
    envs.close()
    url, trial_id = site(), latest_trial()["id"]
    assert call(url, f"/api/trial?id={trial_id}")[1]["plot"]["returns"] == {"agent": [0, 1, 2, 3]}
    assert str(seen[1]) in str(call(url, f"/api/tick?id={trial_id}&tick=2")[1])
    assert "a Gymnasium vector" in call(url, f"/api/picture?id={trial_id}&seat=agent&tick=2")[1]["problem"]
