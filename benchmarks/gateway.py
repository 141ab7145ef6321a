"""Measures the gateway against a local server in a process of its own. It needs the extra harness.

- delay: the time of a call through the gateway, less that of the same call sent straight to the server, in turn.
- stream: when the first and the last token of a slow stream arrive.
- seats: 256 seats whose calls are all at the server at once, and the memory after each further round of trials.
"""

import argparse
import asyncio
import gc
import json
import multiprocessing
import socket
import statistics
import tempfile
import time
from pathlib import Path

import httpx2

import trialyard as ty

SEATS = 256
TOKENS = 20
SECONDS_A_TOKEN = 0.01
USAGE = {"prompt_tokens": 50, "completion_tokens": 5}


class Quiz(ty.ToolGame):
    """Answer."""

    def start(self, task):
        return "Say yes."

    def score(self, answer):
        return answer == "yes"


def serve(listening):
    """Answers at once, or streams slowly. The model "together" answers only when every seat has asked."""

    async def answer(reader, writer, everyone):
        length = 0
        async for line in reader:
            if line.lower().startswith(b"content-length:"):
                length = int(line.partition(b":")[2])
            elif line == b"\r\n":
                request = json.loads(await reader.readexactly(length))
                if request["model"] == "together":
                    await everyone.wait()
                await (stream(writer) if request.get("stream") else reply(writer))
        writer.close()

    async def main():
        everyone = asyncio.Barrier(SEATS)
        server = await asyncio.start_server(lambda *ends: answer(*ends, everyone), sock=listening, backlog=2 * SEATS)
        await server.serve_forever()

    asyncio.run(main())


def head(kind, length):
    return f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\n\r\n"


async def reply(writer):
    body = json.dumps({"choices": [{"finish_reason": "stop", "message": {"content": "yes"}}], "usage": USAGE})
    writer.write(f"{head('application/json', len(body))}{body}".encode())


async def stream(writer):
    events = [f"data: {json.dumps({'choices': [{'delta': {'content': 'la'}}]})}\n\n"] * TOKENS + ["data: [DONE]\n\n"]
    writer.write(head("text/event-stream", sum(map(len, events))).encode())
    for event in events:
        writer.write(event.encode())
        await asyncio.sleep(SECONDS_A_TOKEN)


def harness(run, url):
    class Agent(ty.Harness):
        def __init__(self):
            super().__init__(base_url=url, input_price=1, output_price=1, concurrency=SEATS, cache=False)

        async def run(self, task):
            headers = {"authorization": f"Bearer {task.api_key}"}
            async with httpx2.AsyncClient(headers=headers, trust_env=False, verify=False, timeout=120) as http:
                await run(http, f"{task.base_url}/chat/completions")
            return "yes"

    return ty.game(Quiz, task={"id": 1}).with_actors(Agent)


def request_of(messages, **fields):
    """Returns a request with so many messages of 1,000 characters."""
    return json.dumps({"model": "m", "messages": [{"role": "user", "content": "word " * 200}] * messages, **fields})


async def play(client, params):
    result = await (await client.start(params)).result()
    assert result.end.reason == "completed" and result.scores["success"], result.end


async def measure_delay(client, url, calls):
    for messages in (2, 40):
        seconds = {"straight": [], "through": []}

        async def run(http, gateway, seconds=seconds, content=request_of(messages)):  # noqa: B008
            for _ in range(calls):
                for way, address in {"straight": f"{url}/chat/completions", "through": gateway}.items():
                    began = time.perf_counter()
                    (await http.post(address, content=content)).raise_for_status()
                    seconds[way].append(time.perf_counter() - began)

        await play(client, harness(run, url))
        straight, through = (1000 * statistics.median(times) for times in seconds.values())
        print(f"delay, {messages} kB: {through:.2f} ms against {straight:.2f} ms, so {through - straight:.2f} ms more")


async def measure_stream(client, url):
    arrivals = []

    async def run(http, gateway):
        for _ in range(10):
            began = time.perf_counter()
            async with http.stream("POST", gateway, content=request_of(2, stream=True)) as response:
                times = [time.perf_counter() - began async for line in response.aiter_lines() if "la" in line]
            arrivals.append((times[0], times[-1]))

    await play(client, harness(run, url))
    first, last = (1000 * statistics.median(times) for times in zip(*arrivals, strict=True))
    print(f"stream: the first of {TOKENS} tokens after {first:.1f} ms, and the last after {last:.0f} ms")


def resident_mib():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 2**20


async def measure_seats(client, url, rounds):
    async def run(http, gateway):
        for _ in range(2):
            (await http.post(gateway, content=request_of(2, model="together"))).raise_for_status()

    params = harness(run, url)
    sizes = []
    began = time.perf_counter()
    for _ in range(rounds):
        await asyncio.gather(*(play(client, params) for _ in range(SEATS)))
        sizes.append(resident_mib())
    rate = 2 * rounds * SEATS / (time.perf_counter() - began)
    memory = ", ".join(f"{sizes[n - 1]:.0f} MiB after {n * SEATS:,}" for n in (rounds // 4, rounds // 2, rounds))
    print(f"seats: {SEATS} at once, {rate:.0f} calls a second with the agents' own work; {memory} trials")


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--calls", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    listening = socket.create_server(("127.0.0.1", 0))
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    url = f"http://127.0.0.1:{listening.getsockname()[1]}/v1"
    server = multiprocessing.get_context("spawn").Process(target=serve, args=(listening,), daemon=True)
    server.start()
    with tempfile.TemporaryDirectory() as folder:
        async with ty.embedded(store=Path(folder, "trials.db")) as client:
            await measure_delay(client, url, options.calls)
            await measure_stream(client, url)
            await measure_seats(client, url, options.rounds)
    server.terminate()


if __name__ == "__main__":
    asyncio.run(main())
