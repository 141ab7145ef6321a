"""Services that are written from service.proto alone, as one in another language would be."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc

from trialyard import pb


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
