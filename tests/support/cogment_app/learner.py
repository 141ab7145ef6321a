"""A learner and its actors, written with Cogment's SDK, which find all else through the directory.

It reads the name of what to do, and prints what it saw as JSON.
"""

import asyncio
import json

import cog_settings
import cogment
from app import auction, keep_to_loopback
from data_pb2 import Bid, Rules, Word

BIG = bytes(range(256)) * 20_000  # over gRPC's limit for one message


async def models(context):
    registry = await context.get_model_registry_v2()
    seen = {"native": (await registry.retrieve_model("native")).decode()}
    await registry.update_model_info("policy", {"kind": "table"})
    seen["none yet"] = [await registry.retrieve_model("policy"), await registry.list_iterations("policy")]
    await registry.store_model("policy", BIG, {"step": "0"})
    latest = await registry.track_latest_model("policy")
    seen["big"] = (await latest.get())[0] == BIG
    for step in range(2, 16):
        await registry.publish_model("policy", b"step %d" % step)
    await latest.wait_for_newer(14)
    seen["tracked"] = (await latest.get())[0].decode()
    iterations = await registry.list_iterations("policy")
    seen["kept"] = [[one.iteration, one.stored, dict(one.properties)] for one in iterations]
    seen["pushed out"] = await registry.retrieve_model("policy", 2)
    await registry.publish_model("gone", b"x")
    await registry.remove_model("gone")
    seen["models"] = {one.name: dict(one.properties) for one in await registry.list_models()}
    return seen


async def samples(context):
    """The bidder holds its bid at tick 3 back until a sample has been read."""
    was_read = asyncio.Event()

    async def bidder(session):
        session.start()
        async for event in session.all_events():
            if event.observation and event.type == cogment.EventType.ACTIVE:
                if (tick := event.observation.tick_id) == 3:
                    await was_read.wait()
                session.add_reward(4, 0.5, ["bob"], user_data=Word(text="well bid"))
                session.do_action(Bid(amount=10 + tick))

    context.register_environment(auction)
    context.register_actor(bidder, "bold", ["bidder"], properties={"gpu": "no"})
    serving = asyncio.create_task(context.serve_all_registered(directory_registration_host="127.0.0.1"))
    params = cogment.TrialParameters(
        cog_settings, environment_config=Rules(rounds=5), datalog_endpoint="cogment://discover", properties={"run": "a"}
    )
    for name, endpoint in (("ann", "cogment://discover"), ("bob", "cogment://discover/actor?gpu=no")):
        params.actors.append(
            cogment.ActorParameters(cog_settings, "bidder", name=name, implementation="bold", endpoint=endpoint)
        )
    controller, datastore = await context.get_controller(), await context.get_datastore()
    await controller.start_trial(trial_id_requested="live", trial_params=params)
    trial = await anext(datastore.all_trials(wait_for_trials=60, properties={"run": "a"}))
    seen = {"user": trial.user_id, "samples": []}
    async for sample in datastore.all_samples([trial]):
        if not was_read.is_set():
            seen["while"] = (await controller.get_trial_info(["live"]))[0].state.name
            was_read.set()
        ann, bob = sample.actors_data.values()
        seen["samples"].append(
            [sample.trial_state.name, ann.observation.round, ann.action.amount, ann.reward, bob.reward]
        )
        for reward in ann.all_sent_rewards():
            seen["sent"] = [reward.receiver, reward.user_data.Unpack(word := Word()) and word.text]
    only = datastore.all_samples([trial], actor_names=["bob"], fields=[cogment.DatastoreFields.ACTION])
    seen["only"] = [
        [[name, one.observation, one.action.amount] for name, one in s.actors_data.items()] async for s in only
    ]
    seen["others"] = await datastore.get_trials(properties={"run": "b"})
    serving.cancel()
    return seen


async def main():
    keep_to_loopback()
    context = cogment.Context("learner", cog_settings, prometheus_registry=None)
    print(json.dumps(await globals()[input()](context)), flush=True)


asyncio.run(main())
