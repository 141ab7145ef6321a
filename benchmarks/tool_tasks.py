"""Tasks of five calls each from the command line, against a bare tool loop over the same `openai` client.

Both ask a local server that answers at once, 8 requests at a time. A task takes six requests: five with a call each,
and one with the answer. Their CPU times include their start-up, and not the server's. It needs the extras llm and eval.
"""

import argparse
import asyncio
import compileall
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import trialyard

AT_ONCE = 8
CALLS = 5
GAME = '''
import trialyard as ty

class Sums(ty.ToolGame):
    """Add the numbers with the tool."""

    def start(self, task):
        self.total = 0
        return task["question"]

    @ty.tool
    def add(self, amount: int) -> int:
        """Add to the total."""
        self.total += amount
        return self.total

    def score(self, answer):
        return answer == str(self.total) == self.task["answer"]
'''
BARE_LOOP = f"""
import asyncio, json, openai

SCHEMA = {{"type": "object", "properties": {{"amount": {{"type": "integer"}}}}, "required": ["amount"]}}
ADD = {{"name": "add", "description": "Add to the total.", "parameters": SCHEMA}}
TOOLS = [{{"type": "function", "function": ADD}}]

async def main():
    client, places = openai.AsyncOpenAI(), asyncio.Semaphore({AT_ONCE})

    async def solve(task):
        total = 0
        messages = [
            {{"role": "system", "content": "Add the numbers with the tool."}},
            {{"role": "user", "content": task["question"]}},
        ]
        async with places:
            while True:
                reply = await client.chat.completions.create(model="m", messages=messages, tools=TOOLS)
                message = reply.choices[0].message
                if not message.tool_calls:
                    return message.content == str(total) == task["answer"]
                messages.append(message)
                for call in message.tool_calls:
                    total += json.loads(call.function.arguments)["amount"]
                    messages.append({{"role": "tool", "tool_call_id": call.id, "content": str(total)}})

    assert all(await asyncio.gather(*(solve(json.loads(line)) for line in open("tasks.jsonl"))))

asyncio.run(main())
"""


def reply_to(messages):
    """Returns a call for the question's next number, or else the last result as the answer."""
    made = sum(message["role"] == "tool" for message in messages)
    message = {"role": "assistant", "content": messages[-1]["content"]}
    if made < CALLS:
        amount = int(messages[1]["content"].split(" + ")[made])
        function = {"name": "add", "arguments": json.dumps({"amount": amount})}
        message |= {"content": None, "tool_calls": [{"id": f"call_{made}", "type": "function", "function": function}]}
    choice = {"index": 0, "finish_reason": "tool_calls" if made < CALLS else "stop", "message": message}
    return json.dumps({"choices": [choice], "usage": {"prompt_tokens": 50, "completion_tokens": 5}})


async def answer(reader, writer):
    length = 0
    async for line in reader:
        if line.lower().startswith(b"content-length:"):
            length = int(line.partition(b":")[2])
        elif line == b"\r\n":
            body = reply_to(json.loads(await reader.readexactly(length))["messages"])
            head = f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
            writer.write(f"{head}\r\n\r\n{body}".encode())
    writer.close()


def task_of(number):
    amounts = range(number, number + CALLS)
    return {"question": " + ".join(map(str, amounts)), "answer": str(sum(amounts))}


def cpu_time(arguments, folder, variables):
    """Runs Python, and returns the seconds of CPU that it used. The server is in this process, and so is left out."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=1000)
    parser.add_argument("--pairs", type=int, default=3)
    options = parser.parse_args()
    compileall.compile_dir(Path(trialyard.__file__).parent, quiet=1)  # as an installed package is, and openai too
    command = ["-m", "trialyard", "eval", "sums:Sums", "--tasks", "tasks.jsonl", "--actor", "llm:m", "--gate", "0.9"]
    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        variables = {**os.environ, "OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none", "TRIALYARD_CACHE": ""}
        pairs = []
        for _ in range(options.pairs):
            with tempfile.TemporaryDirectory() as folder:
                tasks = (json.dumps(task_of(number)) for number in range(options.tasks))
                Path(folder, "tasks.jsonl").write_text("\n".join(tasks))
                Path(folder, "sums.py").write_text(GAME)
                ours = [*command, "--store", "trials.db"]
                pairs.append(
                    [await asyncio.to_thread(cpu_time, one, folder, variables) for one in (ours, ["-c", BARE_LOOP])]
                )
    ratios = [ours / bare for ours, bare in pairs]
    ours, bare = map(statistics.median, zip(*pairs, strict=True))
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"{ours:.1f} s of CPU against {bare:.1f} s: {statistics.median(ratios):.2f} times as much ({spread})")


if __name__ == "__main__":
    asyncio.run(main())
