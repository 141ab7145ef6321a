"""An application written with Cogment's own SDK, which knows nothing of Trialyard.

It serves an environment, actors, two hooks and a datalog, and carries out the commands on its standard input.
Each thing that it sees goes to standard output as a line of JSON.
"""

import asyncio
import json
import logging
import sys
from pathlib import Path

import cog_settings
import cogment
import grpc
from data_pb2 import Bid, Habit, Lot, Rules, Word

TLS = {name: Path(file).read_text() for name, file in zip(("key", "cert", "ca"), sys.argv[1:], strict=False)}


def say(trial, who, *what):
    print(json.dumps([trial, who, *what]), flush=True)


def keep_to_loopback():
    server = grpc.aio._server.Server
    for name in ("add_insecure_port", "add_secure_port"):
        add = getattr(server, name)
        setattr(server, name, lambda self, at, *rest, add=add: add(self, at.replace("[::]", "127.0.0.1"), *rest))


def text_of(message):
    word = Word()
    return word.text if message.payload.Unpack(word) else message.payload.type_url


def report(session, event):
    def tell(*what):
        say(session.get_trial_id(), session.name, event.type.name, *what)

    for reward in event.rewards:
        sources = sorted([s.sender_name, s.value, s.confidence] for s in reward.all_sources())
        tell("reward", reward.tick_id, reward.value, sources)
    for message in event.messages:
        tell("message", message.tick_id, message.sender_name, text_of(message))
    if event.observation:
        tell("observation", event.observation.tick_id)
    if event.actions:
        tell("actions", event.actions[0].tick_id, [a.action and a.action.amount for a in event.actions])
    if event.type == cogment.EventType.FINAL:
        tell()


async def auction(session):
    """Each bidder earns its bid."""
    rules, names = session.config or Rules(), [actor.actor_name for actor in session.get_active_actors()]
    say(session.get_trial_id(), session.name, "start", names, session.config is not None)
    session.start([("*", Lot())])
    async for event in session.all_events():
        report(session, event)
        if any(text_of(message) == "stop" for message in event.messages):
            session.end([("*", Lot(round=99))])
        if event.actions:
            if rules.crash:
                raise RuntimeError("the gavel broke")
            for bid in event.actions:
                if bid.action:
                    session.add_reward(bid.action.amount, 1.0, [names[bid.actor_index]])
            if rules.chatty:
                session.send_message(Word(text="sold"), ["bidder.*"])
            lot = [("*", Lot(round=session.get_tick_id() + 1))]
            (session.end if session.get_tick_id() + 1 == rules.rounds else session.produce_observations)(lot)
    say(session.get_trial_id(), session.name, "over")


async def bidder(session):
    habit = session.config or Habit(amount=1)
    session.start()
    async for event in session.all_events():
        report(session, event)
        if event.observation and event.type == cogment.EventType.ACTIVE:
            tick = event.observation.tick_id
            if habit.chatty:
                session.add_reward(4, 0.5, ["*"], user_data=Word(text="well bid"))
                session.add_reward(100, 0, ["bidder.*"])
                session.send_message(Word(text="hello"), ["*", "env"])
                if tick == 2:
                    session.add_reward(7, 1, [f"bidder.{session.name}"], tick_id=0)
            if habit.quits:
                session.send_message(Word(text="stop"), ["env"])
            elif tick not in habit.skips:
                session.do_action(Bid(amount=habit.amount))
    say(session.get_trial_id(), session.name, "over")


async def datalog(session):
    session.start()
    say(session.trial_id, "datalog", "start", session.user_id)
    async for sample in session.all_samples():
        actions = [sample.get_action(name) for name in sample.all_actor_names()]
        seen = sample.get_observation(0)
        say(
            session.trial_id,
            "datalog",
            {
                "tick": sample.tick_id,
                "state": sample.state.name,
                "late": sample.out_of_sync,
                "round": seen and seen.observation.round,
                "actions": [a and [a.tick_id, a.status.name, a.action and a.action.amount] for a in actions],
                "rewards": sorted([r.tick_id, r.receiver_name, r.value] for r in sample.all_rewards()),
                "messages": sorted([m.sender_name, m.receiver_name] for m in sample.all_messages()),
                "events": list(sample.events),
            },
        )
    say(session.trial_id, "datalog", "over")


def context():
    return cogment.Context("tester", cog_settings, prometheus_registry=None)


async def serve(served):
    endpoint = cogment.ServedEndpoint(0)
    if TLS:
        endpoint.private_key_certificate_chain_pairs, endpoint.root_certificates = (
            [(TLS["key"], TLS["cert"])],
            TLS["ca"],
        )
    TASKS.append(asyncio.create_task(served.serve_all_registered(endpoint)))
    while not served.served_port:
        await asyncio.sleep(0.01)
    return f"grpc://127.0.0.1:{served.served_port}"


def orchestrator(address):
    endpoint = cogment.Endpoint(f"grpc://{address}", use_ssl=bool(TLS))
    endpoint.private_key, endpoint.certificate_chain, endpoint.root_certificates = map(TLS.get, ("key", "cert", "ca"))
    return endpoint


def parameters(here, actors, rules=None, **fields):
    fields = {"environment_endpoint": here, **fields}
    params = cogment.TrialParameters(cog_settings, environment_config=rules and Rules(**rules), **fields)
    for name, given in actors.items():
        given = {"endpoint": here, "implementation": "bidder", **given}
        for key, kind in (("config", Habit), ("default_action", Bid)):
            if key in given:
                given[key] = kind(**given[key])
        params.actors.append(cogment.ActorParameters(cog_settings, "bidder", name=name, **given))
    return params


async def carry_out(main, here, number, address, verb, given):
    controller = main.get_controller(orchestrator(address))
    try:
        if verb == "start":
            trial_id, config = given.pop("id", None), given.pop("config", None)
            params = parameters(here, **given) if given else None
            result = await controller.start_trial(config and Rules(**config), trial_id, params)
        elif verb == "join":
            result = await main.join_trial(endpoint=orchestrator(address), **given)
        elif verb == "watch":
            states = [cogment.TrialState[name] for name in given["states"]]
            async for info in controller.watch_trials(states, given["full"]):
                say(info.trial_id, given["name"], info.state.name, *[info.env_name] * given["full"])
        elif verb == "info":
            result = [
                [info.trial_id, info.state.name, info.tick_id, dict(info.properties)]
                for info in await controller.get_trial_info(given["ids"])
            ]
        elif verb == "actors":
            result = [actor.actor_name for actor in await controller.get_actors(given["id"])]
        elif verb == "datastore":
            result = await main.get_datastore(orchestrator(address)).get_trials([])
        else:
            result = await getattr(controller, verb)(**given)
        say("", number, result)
    except grpc.RpcError as error:
        say("", number, {"refused": error.details()})


async def main():
    keep_to_loopback()
    logging.basicConfig(level=logging.WARNING)
    first, second = context(), context()

    async def seat_them(session):
        params = session.trial_parameters
        if params.config.crash:
            raise RuntimeError("no such auction")
        params.environment_endpoint, params.environment_config = here, params.config
        params.actors.append(cogment.ActorParameters(cog_settings, "bidder", name=session.get_user_id(), endpoint=here))

    async def copy_the_last(session):
        params = session.trial_parameters
        name = f"after-{params.actors[-1].name}"
        params.actors.append(cogment.ActorParameters(cog_settings, "bidder", name=name, endpoint=here))

    first.register_environment(auction)
    first.register_actor(bidder, "bidder", ["bidder"])
    first.register_datalog(datalog)
    first.register_pre_trial_hook(seat_them)
    second.register_pre_trial_hook(copy_the_last)
    here = await serve(first)
    say("", "ready", here, await serve(second))
    while line := await asyncio.to_thread(sys.stdin.readline):
        TASKS.append(asyncio.create_task(carry_out(first, here, *json.loads(line))))


TASKS = []
if __name__ == "__main__":
    asyncio.run(main())
