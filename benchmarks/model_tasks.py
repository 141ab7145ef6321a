"""One-answer tasks from the command line, against a bare loop over the same `openai` client.

Both ask a local server that answers at once, 8 requests at a time, and their times include their start-up. It needs
the extras llm and eval.
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

AT_ONCE = 8
GAME = '''
import trialyard as ty

class Sums(ty.TextGame):
    """Add the numbers."""

    settings = {"question": ""}

    def reset(self, trial):
        return ty.Step({"player": trial.config.question})

    def step(self, actions):
        return ty.Step({}, outcomes={"player": "win" if actions["player"] == "42" else "loss"}, done=True)
'''
BARE_LOOP = f"""
import asyncio, json, openai

async def main():
    client, places = openai.AsyncOpenAI(), asyncio.Semaphore({AT_ONCE})

    async def solve(task):
        async with places:
            messages = [{{"role": "user", "content": task["question"]}}]
            reply = await client.chat.completions.create(model="m", messages=messages)
        return reply.choices[0].message.content.endswith(" 42")

    assert all(await asyncio.gather(*(solve(json.loads(line)) for line in open("tasks.jsonl"))))

asyncio.run(main())
"""


async def answer(reader, writer):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "<Action> 42"}}
    body = json.dumps({"choices": [choice], "usage": {"prompt_tokens": 50, "completion_tokens": 5}})
    reply = f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    length = 0
    async for line in reader:
        if line.lower().startswith(b"content-length:"):
            length = int(line.partition(b":")[2])
        elif line == b"\r\n":
            await reader.readexactly(length)
            writer.write(reply)
    writer.close()


def timed(arguments, folder, variables):
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=folder, env=variables, check=True, capture_output=True)
    return time.perf_counter() - began


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=2000)
    parser.add_argument("--pairs", type=int, default=5)
    options = parser.parse_args()
    command = ["-m", "trialyard", "eval", "sums:Sums", "--tasks", "tasks.jsonl", "--actor", "llm:m", "--gate", "0.9"]
    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        variables = {**os.environ, "OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none", "TRIALYARD_CACHE": ""}
        pairs = []
        for _ in range(options.pairs):
            with tempfile.TemporaryDirectory() as folder:
                tasks = (json.dumps({"question": f"{n} + {42 - n}"}) for n in range(options.tasks))
                Path(folder, "tasks.jsonl").write_text("\n".join(tasks))
                Path(folder, "sums.py").write_text(GAME)
                ours = [*command, "--store", "trials.db"]
                pairs.append(
                    [await asyncio.to_thread(timed, one, folder, variables) for one in (ours, ["-c", BARE_LOOP])]
                )
    ratios = [ours / bare for ours, bare in pairs]
    ours, bare = map(statistics.median, zip(*pairs, strict=True))
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"{ours:.1f} s against {bare:.1f} s: {statistics.median(ratios):.2f} times as long ({spread})")


if __name__ == "__main__":
    asyncio.run(main())
