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
    """Returns 27 inputs for each board: whether each cell is free, whether it is mine, and whether it is theirs."""
    return np.hstack([boards == 0, boards == me[:, None], boards == 3 - me[:, None]]).astype(float)


def forward(net, inputs):
    """Returns the network's hidden layer, and its probability of marking each cell, which is 0 for a taken cell."""
    hidden = np.maximum(inputs @ net["w1"], 0)
    logits = np.where(inputs[:, :9] > 0, hidden @ net["w2"], -np.inf)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return hidden, odds / odds.sum(axis=1, keepdims=True)


class Policy(ty.BatchActor):
    """Plays with the version of the network that its seat is given. The turns of one batch share a version."""

    uses = ()

    def load_weights(self, weights):
        return dict(np.load(io.BytesIO(weights.data)))

    def act(self, turns):
        boards = np.array([turn.observation.board[:] for turn in turns])
        me = np.array([turn.observation.me for turn in turns])
        _, chances = forward(turns[0].seat.weights.model, features(boards, me))
        move = turns[0].seat.spec.message("tictactoe.PlaceMark")
        return [move(cell=turn.rng.choices(range(1, 10), row)[0]) for turn, row in zip(turns, chances, strict=True)]


def improve(net, squares, episodes):
    """Changes `net` by one step of REINFORCE with RMSProp, whose running means of squared gradients are `squares`."""
    # Each array has a row for each move. An episode's last observation has no move, and is left out.
    boards = np.concatenate([episode.observations["board"][:-1] for episode in episodes])
    me = np.concatenate([episode.observations["me"][:-1] for episode in episodes])
    actions = np.concatenate([episode.actions for episode in episodes])
    points = np.concatenate([[POINTS[episode.actor.outcome]] * len(episode.actions) for episode in episodes])

    # A move is judged against the mean result of all the moves at the same tick.
    ticks = (boards > 0).sum(axis=1)
    mean_points = np.bincount(ticks, points) / np.maximum(np.bincount(ticks), 1)
    advantages = points - mean_points[ticks]

    # `slope` is the gradient at the logits. A bonus for entropy keeps the network trying other moves.
    inputs = features(boards, me)
    hidden, chances = forward(net, inputs)
    surprise = -np.log(chances + 1e-9)
    entropy = (chances * surprise).sum(axis=1, keepdims=True)
    slope = (np.eye(9)[actions] - chances) * advantages[:, None]
    slope += 0.2 * chances * (surprise - entropy)

    gradients = {"w1": inputs.T @ (slope @ net["w2"].T * (hidden > 0)), "w2": hidden.T @ slope}
    for key, gradient in gradients.items():
        squares[key] = 0.9 * squares.get(key, gradient**2) + 0.1 * gradient**2
        net[key] += 0.01 * gradient / (np.sqrt(squares[key]) + 1e-8)


def train(client, policy, name, rounds, games):
    """Publishes the network under `name`, and improves it, in each round. Returns the number of the last version.

    In a round, the latest version plays `games` games, on both sides in turn, against a pool of the last 30 versions.
    """
    rng = np.random.default_rng(0)
    squares = {}
    pool = ty.Pool(policy, name, last=30)
    net = {"w1": rng.normal(0, 0.3, (27, 128)), "w2": np.zeros((128, 9))}
    for number in range(rounds + 1):
        saved = io.BytesIO()
        np.savez(saved, **net)
        version = client.weights.publish(name, saved.getvalue(), properties={"games": number * games})
        if number == rounds:
            return version
        learner = f"learner={policy}&weights={name}@{version}"
        tag = {"round": f"{name}@{version}"}  # finds this round's trials in the store
        sides = [GAME.with_actors(learner, pool), GAME.with_actors(pool, learner)]
        trials = (sides[n % 2].replace(seed=number * games + n, properties=tag) for n in range(games))
        for result in client.run(trials, concurrency=games):
            if not result.end.ok:
                raise SystemExit(f"Trial {result.id} ended as {result.end}")
        improve(net, squares, list(ty.episodes(actor="learner", properties=tag)))


def main():
    """Serves the policy from a second process, trains it, and then rates some of its versions."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=60, help="each publishes a version")
    parser.add_argument("--games", type=int, default=500, help="in each round")
    parser.add_argument("--trials", default="400", help="for each pairing of the evaluation")
    parser.add_argument("--name", default=f"ttt-{uuid.uuid4().hex[:6]}", help="of the weights")
    arguments = parser.parse_args()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    trialyard = [sys.executable, "-m", "trialyard"]
    policy = f"grpc://127.0.0.1:{port}/policy?initial_connection_timeout=60"
    serve = [*trialyard, "serve", "--actor", "policy=self_play:Policy", "--port", str(port)]
    with subprocess.Popen(serve, cwd=sys.path[0], stderr=subprocess.DEVNULL) as actors:
        try:
            with ty.embedded() as client:
                last = train(client, policy, arguments.name, rounds=arguments.rounds, games=arguments.games)
            stride = max(arguments.rounds // 3, 1)
            versions = f"net={policy}&weights={arguments.name}@1..{last}:{stride}"
            evaluate = ["eval", "tictactoe", "--actor", versions, "--actor", "random", "--trials", arguments.trials]
            subprocess.run([*trialyard, *evaluate, "--seed", "1", "--concurrency", "256"], check=True)
        finally:
            actors.terminate()


if __name__ == "__main__":
    main()
