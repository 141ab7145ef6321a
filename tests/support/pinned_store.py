"""A store that uses every feature, and all that can be read from one.

To pin a format, run this from the repository's root:

    PYTHONPATH=tests/support python -m pinned_store tests/pinned/format-N-features
"""

import asyncio
import dataclasses
import json
import os
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
from cogment_servers import Chunk, log, logged, read, serving
from commands import trialyard
from google.protobuf.json_format import MessageToDict
from helpers import TABLE, Table, play, seat, with_judge
from model_server import KEY, PRICED, ModelServer, calls, first_legal
from small_games import Shifts
from varied_game import VARIED, Reader, Varied

import trialyard as ty
from trialyard._util.text import strict_json
from trialyard.cogment import api_pb2 as cog
from trialyard.cogment.services.datastore import datastore
from trialyard.cogment.services.model_registry import model_registry
from trialyard.evaluation.recorded import recorded_runs, recorded_scores
from trialyard.evaluation.reporting.analysis import build_report
from trialyard.evaluation.review.runner import recorded_review

VERSIONS = ["--actor", "net=policies:Scripted?weights=sticks@1..2", "--baseline", "random", "--trials", 2]
VERSIONS = ["eval", "text_games:Sticks", *VERSIONS, "--seed", 1, "--name", "versions"]
EXPORTS = ("jsonl", "chat", "prompt-completion", "preference", "rollouts")


class Quitter(ty.Actor):
    def act(self, turn):
        turn.seat.send("I give up", "*")
        raise ty.Forfeit


class Informative(Table):
    def reset(self, trial):
        info = {"none": None, "large": 2**70, "bytes": b"\xff", "array": np.arange(3), "list": [1, (2.5, "x")]}
        return ty.Step(super().reset(trial).observations, infos={"alice": info})


class Lender(ty.Actor):
    def act(self, turn):
        raise ty.Unavailable("it was filtered", cause="content_filter")


async def play_trials(server):
    tictactoe = ty.game("tictactoe").replace(seed=4)
    async with ty.embedded() as client:
        for move in (b"take one", b"best"):
            await client.weights.publish("sticks", move, properties={"move": move.decode()})
        pool = ty.Pool("policies:Scripted", "sticks")
        games = {
            "lost": tictactoe.with_actors("random", "minimax").replace(properties={"note": "naïve"}),
            "forfeit": tictactoe.with_actors(Quitter, "random").replace(forfeit_reward=-3, reconnect_timeout=60),
            "set-aside": tictactoe.with_actors(Lender, "random"),
            "aids": VARIED.with_environment(Varied).with_actors(Reader, Reader, Reader).replace(reconnect_timeout=60),
            "dropped": seat(ty.game(Shifts).with_actors(None, Quitter), "tired", optional=True, default_action=0),
            "names": ty.game("pettingzoo:connect_four").replace(max_steps=2),
            "infos": ty.game("gymnasium:FrozenLake-v1", is_slippery=False).replace(max_steps=3),
            "teams": seat(seat(TABLE.with_environment(Informative), "alice", team="red"), "bob", team="blue"),
            "pool": ty.game("text_games:Sticks").with_actors("random", pool),
            "textarena": ty.game("textarena:PigDice-v0").replace(max_steps=2),
        }
        for name, params in games.items():
            await play(client, params.replace(id=name, seed=4))
        await client.trial("lost").give_feedback("x", -1, tick=4, comment="Block it", sender="spectator")
        await (await client.fork("lost", tick=4, actions={"x": 9}, seed=5, id="given")).result()
        await (await client.fork("given", tick=2, actors={"x": "minimax"}, id="twice")).result()
        server.script = lambda _: '<Grade to="alice" score="0.7">Fine</Grade>'
        await play(client, with_judge(TABLE, "llm:m").replace(id="judged", seed=4))
        server.script = [calls(("move_disk", {"from_peg": 0, "to_peg": 2}))]
        await play(client, ty.game("hanoi", disks=1).with_actors("react:m?think=false").replace(id="tools", seed=4))


async def use_cogments_services(store):
    async with serving(datastore(store.with_name("samples.db"), None)) as call:
        await log(
            call, "t", logged(0, messages=[cog.Message(sender_name="ann", receiver_name="bob")]), logged(1, "ENDED")
        )
    async with serving(model_registry(store, 100)) as call:
        model = cog.ModelInfo(model_id="m", user_data={"kind": "tiny"})
        await call("CreateOrUpdateModel", cog.CreateOrUpdateModelRequest(model_info=model))
        header = Chunk.Header(version_info=cog.ModelVersionInfo(model_id="m", data_size=4))
        await call("CreateVersion", iter([Chunk(header=header), Chunk(body=Chunk.Body(data_chunk=b"data"))]))


def make(store, scratch):
    with closing(ModelServer()) as server:
        os.environ.update(OPENAI_BASE_URL=server.url, OPENAI_API_KEY=KEY)
        asyncio.run(play_trials(server))
        server.script = lambda request: {"content": first_legal(request), "reasoning": "The first will do"}
        trialyard("run", "tictactoe", "--actor", PRICED, "--rollouts", 2, "--seed", 1, "--id", "model")
    trialyard(*VERSIONS)
    trialyard("review", "lost", "--actor", "minimax", "--forks", 1, "--every", 2)
    (tasks := scratch / "tasks.csv").write_text("id,disks,step_limit,level\na,1,1,easy\nb,2,2,hard\n")
    ty.evaluate("hanoi", ["hanoi-solver"], tasks=tasks, repeats=2, pass_at=[2], by="level", seed=1, name="tasks")
    village = ty.game("werewolf", players=5)
    ty.evaluate(village, ["werewolf-scripted", "random"], trials=2, tables="mixed", seed=1, name="village")
    with closing(ty.GymnasiumEnv("gymnasium:CartPole-v1", label="learner", record=0.5)) as env:
        for options in ({"low": -0.01, "high": 0.01}, None, None):
            env.reset(seed=1 if options else None, options=options)
            while not any(env.step(0)[2:4]):
                pass
    asyncio.run(use_cogments_services(store))


async def read_with_client(store):
    async with ty.embedded(store=store) as client:
        async for trial in client.results(reviews=True):
            try:
                history = [tick.to_json() for tick in await client.trial(trial.id).history()]
            except ty.InputError as error:
                history = "only the result" in str(error)
            yield {**trial.to_json(), "history": history}
        for run in await recorded_runs(client):
            yield build_report(await recorded_scores(client, run["name"])).to_json()
        yield dataclasses.asdict(await recorded_review(client, await client.get("lost")))
        for info in await client.weights.list():
            weights = await client.weights.get(f"{info.name}@{info.version}")
            yield {"weights": str(weights), "data": weights.data.decode(), "properties": weights.properties}
    async with serving(datastore(store.with_name("samples.db"), None)) as call:
        yield {"samples": list(map(MessageToDict, await read(call, "t")))}
    async with serving(model_registry(store, 100)) as call:
        yield MessageToDict(await call("RetrieveModels", cog.RetrieveModelsRequest()))


def contents(store, scratch):
    """As plain data. Floats are rounded, since intervals depend on SciPy's version in their last digits."""

    async def collect():
        return [one async for one in read_with_client(store)]

    found = asyncio.run(collect())
    for name in EXPORTS:
        path = scratch / f"{name}.jsonl"
        found.append({name: ty.export(path, format=name, game="tictactoe", reviews=True, store=store)})
    found.append({"episodes": [one.rewards.tolist() for one in ty.episodes(actor="learner", store=store)]})
    return json.loads(strict_json(found), parse_float=lambda text: round(float(text), 8))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        (made := Path(folder, "made")).mkdir()
        os.environ["TRIALYARD_STORE"] = str(made / "trials.db")
        make(made / "trials.db", Path(folder))
        shutil.copytree(made, pinned := Path(sys.argv[1]), ignore=shutil.ignore_patterns("*-lock"))
        lines = (f"{json.dumps(one)}\n" for one in contents(made / "trials.db", Path(folder)))
        (pinned / "contents.jsonl").write_text("".join(lines))
