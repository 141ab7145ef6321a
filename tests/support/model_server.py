"""An OpenAI-compatible server on loopback that answers from a script."""

import json
import re
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-very-secret-key-0123456789"


@dataclass
class Status:
    code: int
    text: str = "trouble"
    headers: dict = field(default_factory=dict)


@dataclass
class Raw:
    """A whole reply. A body of bytes is sent as it is."""

    body: object
    code: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Stream:
    """A streamed reply. An event is JSON, text that is sent as it is, or a function that is called at that place."""

    events: list
    breaks_off: bool = False


def chunks(*pieces, finish_reason="stop", usage=True):
    """Returns the events of a streamed chat completion. A piece is text, or a whole delta."""
    deltas = [{"content": piece} if isinstance(piece, str) else piece for piece in pieces]
    events = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    events.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}]})
    if usage:
        events.append({"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 10}})
    return [*events, "data: [DONE]\n\n"]


def completion(content, finish_reason="stop", *, usage=None, message=None, choice=None, **others):
    first = {"message": {"role": "assistant", "content": content, **(message or {})}, "finish_reason": finish_reason}
    return Raw({"choices": [first | (choice or {})], "usage": usage, **others})


def calls(*pairs, content=None, call_id="same"):
    written = [(name, text if isinstance(text, str) else json.dumps(text)) for name, text in pairs]
    return {
        "content": content,
        "tool_calls": [
            {"id": call_id, "type": "function", "function": {"name": n, "arguments": a}} for n, a in written
        ],
    }


class ModelServer(ThreadingHTTPServer):
    """`script` is a list of answers or a function of the request. An answer is text, a message,
    a Status, Raw or Stream."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script = []
        self.contents = []
        self.requests, self.keys, self.times, self.headers, self.paths = [], [], [], [], []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """Clients hang up on purpose here, and a script that runs out shows as a failed trial."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        content = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(content)
        server.contents.append(content)
        server.requests.append(request)
        server.keys.append(self.headers["X-Api-Key"] or self.headers["Authorization"].removeprefix("Bearer "))
        server.headers.append({name.lower(): value for name, value in self.headers.items()})
        server.paths.append(self.path)
        server.times.append(time.monotonic())
        answer = server.script if callable(server.script) else server.script.pop(0)
        answer = answer(request) if callable(answer) else answer
        if isinstance(answer, Stream):
            return self.stream(answer)
        if isinstance(answer, Raw):
            return self.reply(answer.code, answer.body, answer.headers)
        if isinstance(answer, Status):
            return self.reply(answer.code, {"error": {"message": answer.text}}, answer.headers)
        message = {"role": "assistant", **({"content": answer} if isinstance(answer, str) else answer)}
        choice = {"index": 0, "finish_reason": message.pop("finish_reason", "stop"), "message": message}
        return self.reply(200, {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}, {})

    def reply(self, code, body, headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(code)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def stream(self, answer):
        self.protocol_version = "HTTP/1.1"
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close")
        self.end_headers()
        for event in answer.events:
            if callable(event):
                event()
                continue
            data = (event if isinstance(event, str) else f"data: {json.dumps(event)}\n\n").encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        if not answer.breaks_off:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


PRICED = "llm:m?input_price=5000&output_price=50000"  # each scripted reply then costs 1


def first_legal(request):
    return "<Action> " + re.search(r"Legal actions: (\d)", request["messages"][-1]["content"])[1]
