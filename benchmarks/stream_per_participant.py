"""The baseline: rock-paper-scissors through three processes, with a gRPC stream for each participant of each trial.

That is Cogment's shape. It has no deadlines, rewards or recording, so it flatters the baseline.
Usage: stream_per_participant.py TRIALS SECONDS [BYTES]. BYTES pads each observation. Prints ticks per second.
"""

import asyncio
import multiprocessing
import random
import sys
import time
from pathlib import Path

import grpc
from processes import ballast

import trialyard as ty
from trialyard import pb

spec = ty.Spec.load(Path(__file__).parent.parent / "trial.yaml")
Observation, PlayerAction, PlayerState = (
    spec.message(f"rps.{n}") for n in ("Observation", "PlayerAction", "PlayerState")
)
BALLAST = ballast(int(sys.argv[3])) if sys.argv[3:] else b""


def referee(data):
    actions = pb.Actions.FromString(data)
    moves = [PlayerAction.FromString(payload).move for payload in actions.payloads]
    states = [PlayerState(last_move=mine, won_last=(mine - theirs) % 3 == 1) for mine, theirs in (moves, moves[::-1])]
    observations = [Observation(me=me, them=them) for me, them in (states, states[::-1])]
    for observation in observations if BALLAST else ():
        observation.MergeFromString(BALLAST)
    views = [observation.SerializeToString() for observation in observations]
    return pb.Actions(tick=actions.tick + 1, payloads=views).SerializeToString()


def player(data):
    turn = pb.Turn.FromString(data)
    Observation.FromString(turn.observation)
    return pb.Action(
        tick=turn.tick, payload=PlayerAction(move=random.randrange(3)).SerializeToString()
    ).SerializeToString()


def serve(reply, ports):
    async def echo(_, context):
        while (data := await context.read()) is not grpc.aio.EOF:
            await context.write(reply(data))

    async def main():
        handler = grpc.method_handlers_generic_handler(
            "baseline", {"Play": grpc.stream_stream_rpc_method_handler(echo)}
        )
        server = grpc.aio.server(handlers=[handler])
        ports.put(server.add_insecure_port("127.0.0.1:0"))
        await server.start()
        await server.wait_for_termination(600)

    random.seed(0)
    asyncio.run(main())


async def measure(trials, seconds, ports):
    channels = [grpc.aio.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) for port in ports]
    to_referee, to_player = (channel.stream_stream("/baseline/Play") for channel in channels)
    ticks = 0

    async def trial():
        nonlocal ticks
        environment, players = to_referee(), (to_player(), to_player())
        actions = pb.Actions(payloads=[b"", b""])
        while True:
            await environment.write(actions.SerializeToString())
            step = pb.Actions.FromString(await environment.read())
            for stream, view in zip(players, step.payloads, strict=True):
                await stream.write(pb.Turn(tick=step.tick, observation=view).SerializeToString())
            actions = pb.Actions(
                tick=step.tick, payloads=[pb.Action.FromString(await s.read()).payload for s in players]
            )
            ticks += 1

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(trial()) for _ in range(trials)]
        await asyncio.sleep(1)
        began, first = time.perf_counter(), ticks
        await asyncio.sleep(seconds)
        rate = (ticks - first) / (time.perf_counter() - began)
        for task in tasks:
            task.cancel()
    return rate


if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    ports = []
    for reply in (referee, player):
        queue = context.Queue()
        context.Process(target=serve, args=(reply, queue), daemon=True).start()
        ports.append(queue.get(timeout=60))
    print(round(asyncio.run(measure(int(sys.argv[1]), float(sys.argv[2]), ports))))
