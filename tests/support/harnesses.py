"""Agents that own their loop, and ways to read what was recorded of them."""

import json

import httpx2
import openai

import trialyard as ty

HELLO = [{"role": "user", "content": "Hello"}]


def harness(run, **options):
    """Returns an actor whose agent is this function of the task."""

    class Agent(ty.Harness):
        def __init__(self):
            super().__init__(**options)

        async def run(self, task):
            return await run(task)

    return Agent


def client_of(task):
    return openai.AsyncOpenAI(base_url=task.base_url, api_key=task.api_key, max_retries=0)


async def ask(task, **fields):
    """Sends one chat request through the gateway, and returns the text of its reply."""
    async with client_of(task) as client:
        reply = await client.chat.completions.create(**{"model": "m", "messages": HELLO, **fields})
    return reply.choices[0].message.content


async def post(task, path="/chat/completions", *, key=None, headers=None, **options):
    """Sends a request with no provider's client, and returns the response."""
    if "content" not in options:
        options.setdefault("json", {"model": "m", "messages": HELLO})
    headers = {"authorization": f"Bearer {key or task.api_key}", **(headers or {})}
    async with httpx2.AsyncClient(trust_env=False, verify=False) as client:
        return await client.post(task.base_url + path, headers=headers, **options)


async def tool_loop(task):
    """A plain loop over chat completions."""
    messages = [{"role": "system", "content": task.instructions}, {"role": "user", "content": task.prompt}]
    tools = [{"type": "function", "function": {"name": t.name, "parameters": t.parameters}} for t in task.tools]
    async with client_of(task) as client:
        while not task.is_over:
            reply = await client.chat.completions.create(model="m", messages=messages, tools=tools)
            message = reply.choices[0].message
            if not message.tool_calls:
                return message.content
            messages.append(message.model_dump(exclude_none=True))
            for call in message.tool_calls:
                result = await task.tools[call.function.name](**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


class Looping(ty.Harness):
    async def run(self, task):
        return await tool_loop(task)


def notes_in(ticks):
    return [(tick.tick, other.note) for tick in ticks for other in tick.other_notes]


def requests_in(ticks, kind="requests"):
    """Returns the gateway's recorded requests, or with "failed_requests" those that failed."""
    return [request for _, note in notes_in(ticks) for request in note.get(kind, ())]
