"""Services that are written from service.proto alone, as one in another language would be."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc
from helpers import TABLE, until

from trialyard import pb
from trialyard.spec.spec import compiled


def first_legal(frame):
    move = {"tick": frame.turn.tick, "payload": frame.turn.aids.legal_actions.payloads[0]}
    return pb.Frame(slot=frame.slot, action=move)


@contextlib.contextmanager
def raw_bot(on_frame, **hello):
    """Serves the actor `bot` on one thread, and gives its endpoint. `on_frame` returns the frames to send back."""

    def run(batches, context):
        yield pb.Batch(frames=[{"hello": {"actors": [{"name": "bot", "uses": {"legal_actions": True}}], **hello}}])
        for batch in batches:
            for frame in batch.frames:
                if answers := on_frame(frame):
                    yield pb.Batch(frames=answers)

    server = grpc.server(ThreadPoolExecutor(4))
    handler = grpc.stream_stream_rpc_method_handler(run, pb.Batch.FromString, pb.Batch.SerializeToString)
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("trialyard.v1.Service", {"Run": handler})])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"grpc://127.0.0.1:{port}/bot"
    finally:
        server.stop(0)


@contextlib.asynccontextmanager
async def raw_service(orchestrator, client):
    """A stream that has said Hello, and offers the environment and the actor `raw`."""
    async with grpc.aio.insecure_channel(orchestrator.address, [("grpc.enable_http_proxy", 0)]) as channel:
        call = channel.stream_stream(
            "/trialyard.v1.Orchestrator/Attach", pb.Batch.SerializeToString, pb.Batch.FromString
        )()
        hello = pb.Hello(environments=[{"name": "raw", "spec": compiled(TABLE.spec).wire}], actors=[{"name": "raw"}])
        await call.write(pb.Batch(frames=[pb.Frame(hello=hello)]))
        await until(client.services)
        yield call
        call.cancel()  # in older releases of gRPC, closing its channel may leave it open
