"""A command-line agent: python agent.py MODEL. It reads its task on standard input, and prints its answer."""

import json
import os
import sys
import urllib.request

MOST_REQUESTS = 30


def post(url, body, **headers):
    headers |= {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)) as response:
        return json.load(response)


def mcp(method, **params):
    answer = post(os.environ["TRIALYARD_MCP_URL"], {"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    if "error" in answer:
        raise ValueError(answer["error"]["message"])
    return answer["result"]


def ask(model, messages, tools):
    body = {"model": model, "messages": messages, **({"tools": tools} if tools else {})}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    return post(url, body, Authorization="Bearer " + os.environ["OPENAI_API_KEY"])["choices"][0]["message"]


def as_function(tool):
    function = {"name": tool["name"], "description": tool.get("description", ""), "parameters": tool["inputSchema"]}
    return {"type": "function", "function": function}


def use(call):
    name = call["name"]
    print(f"{name}({call['arguments']})", file=sys.stderr)
    try:
        arguments = json.loads(call["arguments"] or "{}")
    except ValueError as error:
        call["arguments"] = "{}"  # some servers refuse a history whose arguments are not JSON
        return f"Error: {error}"
    try:
        result = mcp("tools/call", name=name, arguments=arguments)
    except ValueError as error:  # the model is told, and may try again
        return f"Error: {error}"
    return "\n".join(part["text"] for part in result["content"])


def solve(model, task):
    tools = [as_function(tool) for tool in mcp("tools/list")["tools"]]
    messages = [{"role": "user", "content": task}]
    for _ in range(MOST_REQUESTS):
        reply = ask(model, messages, tools)
        if not reply.get("tool_calls"):
            return reply.get("content") or ""
        messages.append(reply)
        for call in reply["tool_calls"]:
            result = use(call["function"])
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    sys.exit(f"no answer after {MOST_REQUESTS} requests")


if __name__ == "__main__":
    print(solve(sys.argv[1], sys.stdin.read()))
