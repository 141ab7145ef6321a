"""Learns tic-tac-toe by self-play. This process learns, and a second one plays every version that it publishes."""

import argparse
import io
import socket
import subprocess
import sys
import uuid

import numpy as np

import trialyard as ty

GAME = ty.game("tictactoe")
POINTS = {"win": 1, "draw": 0, "loss": -1}


def features(boards, me):
    """For each cell: whether it is free, mine or theirs."""
    return np.hstack([boards == 0, boards == me[:, None], boards == 3 - me[:, None]]).astype(float)


def forward(net, inputs):
    hidden = np.maximum(inputs @ net["w1"], 0)
    logits = np.where(inputs[:, :9] > 0, hidden @ net["w2"], -np.inf)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return hidden, odds / odds.sum(axis=1, keepdims=True)


class Policy(ty.BatchActor):
    uses = ()

    def load_weights(self, weights):
        return dict(np.load(io.BytesIO(weights.data)))

    def act(self, turns):
        boards, me = zip(*((turn.observation.board[:], turn.observation.me) for turn in turns), strict=True)
        _, chances = forward(turns[0].seat.weights.model, features(np.array(boards), np.array(me)))
        move = turns[0].seat.spec.message("tictactoe.PlaceMark")
        return [move(cell=turn.rng.choices(range(1, 10), row)[0]) for turn, row in zip(turns, chances, strict=True)]


def improve(net, squares, episodes):
    """One step of REINFORCE with RMSProp. A bonus for entropy keeps it trying other moves."""
    boards, me = (np.concatenate([one.observations[key][:-1] for one in episodes]) for key in ("board", "me"))
    points = np.concatenate([[POINTS[one.actor.outcome]] * len(one.actions) for one in episodes])
    ticks = (boards > 0).sum(axis=1)
    advantages = points - (np.bincount(ticks, points) / np.maximum(np.bincount(ticks), 1))[ticks]
    hidden, chances = forward(net, inputs := features(boards, me))
    surprise = -np.log(chances + 1e-9)
    slope = (np.eye(9)[np.concatenate([one.actions for one in episodes])] - chances) * advantages[:, None]
    slope += 0.2 * chances * (surprise - (chances * surprise).sum(axis=1, keepdims=True))
    for key, gradient in {"w1": inputs.T @ (slope @ net["w2"].T * (hidden > 0)), "w2": hidden.T @ slope}.items():
        squares[key] = 0.9 * squares.get(key, gradient**2) + 0.1 * gradient**2
        net[key] += 0.01 * gradient / (np.sqrt(squares[key]) + 1e-8)


def train(client, policy, name, rounds, games):
    rng, squares, pool = np.random.default_rng(0), {}, ty.Pool(policy, name, last=30)
    net = {"w1": rng.normal(0, 0.3, (27, 128)), "w2": np.zeros((128, 9))}
    for number in range(rounds + 1):
        np.savez(saved := io.BytesIO(), **net)
        version = client.weights.publish(name, saved.getvalue(), properties={"games": number * games})
        if number == rounds:
            return version
        learner, tag = f"learner={policy}&weights={name}@{version}", {"round": f"{name}@{version}"}
        sides = GAME.with_actors(learner, pool), GAME.with_actors(pool, learner)
        trials = (sides[n % 2].replace(seed=number * games + n, properties=tag) for n in range(games))
        for result in client.run(trials, concurrency=games):
            if not result.end.ok:
                raise SystemExit(f"Trial {result.id} ended as {result.end}")
        improve(net, squares, list(ty.episodes(actor="learner", properties=tag)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=60, help="each publishes a version")
    parser.add_argument("--games", type=int, default=500, help="in each round")
    parser.add_argument("--trials", default="400", help="for each pairing of the evaluation")
    parser.add_argument("--name", default=f"ttt-{uuid.uuid4().hex[:6]}", help="of the weights")
    given = parser.parse_args()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, trialyard = free.getsockname()[1], [sys.executable, "-m", "trialyard"]
    policy = f"grpc://127.0.0.1:{port}/policy?initial_connection_timeout=60"
    serve = [*trialyard, "serve", "--actor", "policy=self_play:Policy", "--port", str(port)]
    with subprocess.Popen(serve, cwd=sys.path[0], stderr=subprocess.DEVNULL) as actors:
        try:
            with ty.embedded() as client:
                last = train(client, policy, given.name, given.rounds, given.games)
            versions = f"net={policy}&weights={given.name}@1..{last}:{max(given.rounds // 3, 1)}"
            evaluate = ["eval", "tictactoe", "--actor", versions, "--actor", "random", "--trials", given.trials]
            subprocess.run([*trialyard, *evaluate, "--seed", "1", "--concurrency", "256"], check=True)
        finally:
            actors.terminate()


if __name__ == "__main__":
    main()
