"""A learner and its actors, written with Cogment's SDK, which find all else through the directory.

It reads the name of what to do, and prints what it saw as JSON.
"""

import asyncio
import json

import cog_settings
import cogment
from app import keep_to_loopback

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


async def main():
    keep_to_loopback()
    context = cogment.Context("learner", cog_settings, prometheus_registry=None)
    print(json.dumps(await globals()[input()](context)), flush=True)


asyncio.run(main())
