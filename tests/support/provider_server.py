"""A server on loopback that is as strict as the providers of the three APIs, and counts its own requests and tokens.

It shares no code with Trialyard. Its rules and its words are from the providers' clients and documentation.
"""

import base64
import itertools
import json
import re
import threading
from collections import Counter
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from model_server import KEY, Raw, Stream, _Handler

PATHS = {"/v1/chat/completions": "chat", "/v1/responses": "responses", "/v1/messages": "anthropic"}
COMMON = {"model", "stream", "tools", "tool_choice", "metadata"}
OPENAI = COMMON | {"temperature", "top_p", "store", "parallel_tool_calls", "stream_options", "prompt_cache_key"}
FIELDS = {
    "chat": OPENAI | {"messages", "max_tokens", "max_completion_tokens", "seed", "response_format"},
    "responses": OPENAI
    | {"input", "instructions", "max_output_tokens", "include", "reasoning", "text", "previous_response_id"},
    "anthropic": COMMON
    | {"messages", "system", "max_tokens", "thinking", "output_config", "stop_sequences", "cache_control", "thread"},
}
BLOCKS = {  # the fields that each of Anthropic's blocks must have, and those that it may have
    "text": ({"text"}, {"citations", "cache_control"}),
    "image": ({"source"}, {"cache_control"}),
    "tool_use": ({"id", "name", "input"}, {"caller", "cache_control"}),
    "tool_result": ({"tool_use_id"}, {"content", "is_error", "cache_control"}),
    "thinking": ({"thinking", "signature"}, set()),
    "redacted_thinking": ({"data"}, set()),
}
THINKING = ("thinking", "redacted_thinking")


@dataclass
class Asked:
    """A request as the model sees it, whatever its API."""

    text: str
    """The last words of the user's."""
    results: list
    tools: list
    may_call: bool
    pictures: int = 0
    schema: dict | None = None


@dataclass
class Say:
    """The model's reply. Each call is a name with its arguments."""

    text: str = ""
    calls: list = field(default_factory=list)
    end: str = ""
    """Another reason to end than the usual one, in the API's own words."""


def cancels(asked):
    """Solves the task of `Desk`."""
    steps = [
        Say("I will look.", [("status", {"order": "A1"})]),
        Say(calls=[("cancel", {"order": "A1", "reason": "late"})]),
        Say("Done."),
    ]
    return steps[len(asked.results)] if asked.may_call else Say("The order is next.")


class RefusedError(Exception):
    def __init__(self, message, status=400, **more):
        super().__init__(message)
        self.status = status
        self.more = more


def check(condition, message, status=400, **more):
    if not condition:
        raise RefusedError(message, status, **more)


def tokens(value):
    return len(json.dumps(value)) // 4 + 1


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def named(events):
    return Stream([f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events])


class ProviderServer(ThreadingHTTPServer):
    """`model` is a function of an `Asked`. Each of `troubles` answers one request in its place.

    A trouble is a Raw or a Stream, None for the usual answer, or a function that changes the usual answer.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _ProviderHandler)
        self.root = f"http://127.0.0.1:{self.server_port}"
        self.model = cancels
        self.troubles = []
        self.reasons = True
        self.binds_thinking = True
        """Whether thinking holds only after the very messages that it followed, as with Anthropic's later models."""
        self.most_tokens = 64_000
        self.requests = []
        self.refusals = []
        self.count = Counter()
        self.reasoning_returned = []
        """The number of earlier replies whose reasoning came back, for each request that was answered."""
        self.kept = {}  # conversations, by the id of their last reply
        self._issued = {}  # reasoning, by its signature
        self._cached = set()
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def answer(self, path, headers, body):
        api = PATHS.get(path)
        with self._lock:
            self.requests.append(body)
            self.count["requests"] += 1
            trouble = self.troubles.pop(0) if self.troubles else None
            if isinstance(trouble, Raw | Stream):
                return trouble
            try:
                check(api, "Not found", 404)
                check(KEY in (headers["X-Api-Key"], str(headers["Authorization"])[7:]), "The key is wrong", 401)
                check(headers["Content-Type"] == "application/json", "The body is no JSON")
                check(api != "anthropic" or headers["Anthropic-Version"], "anthropic-version: header is required")
                for name in body.keys() - FIELDS[api]:
                    check(api == "anthropic", f"Unknown parameter: '{name}'.", param=name)
                    raise RefusedError(f"{name}: Extra inputs are not permitted")
                usual = getattr(self, f"_{api}")(body)
            except RefusedError as refused:
                self.refusals.append(str(refused))
                kind = {401: "authentication_error", 404: "not_found_error"}.get(refused.status)
                error = {"type": kind or "invalid_request_error", "message": str(refused), **refused.more}
                return Raw(
                    {"type": "error", "error": error} if api == "anthropic" else {"error": error}, refused.status
                )
            return trouble(usual) if trouble else usual

    def _id(self, prefix):
        return f"{prefix}_{next(self._numbers):06}"

    def _seal(self, issued):
        seal = base64.b64encode(self._id("sealed").encode() * 300).decode()
        self._issued[seal] = issued
        return seal

    def _bill(self, **counts):
        self.count.update(counts)

    # Chat completions

    def _chat(self, body):
        messages = body["messages"]
        calls = [call["id"] for message in messages for call in message.get("tool_calls") or ()]
        results = [message for message in messages if message["role"] == "tool"]
        check(calls == [result["tool_call_id"] for result in results], "Each of 'tool_calls' needs its tool message")
        for message in messages:
            extra = message.keys() - {"role", "content", "tool_calls", "tool_call_id"}
            check(not extra, f"Unknown parameter in a message: {extra}")
        tools = [tool["function"]["name"] for tool in body.get("tools") or ()]
        text = [message["content"] for message in messages if message["role"] == "user"][-1]
        may_call = bool(tools) and body.get("tool_choice") != "none"
        say = self.model(Asked(text, [result["content"] for result in results], tools, may_call))
        made = [
            {"id": self._id("call"), "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
            for name, given in say.calls
        ]
        message = {"role": "assistant", "content": say.text or None, **({"tool_calls": made} if made else {})}
        usage = {"prompt_tokens": tokens(messages), "completion_tokens": tokens(message)}
        self._bill(input_tokens=usage["prompt_tokens"], output_tokens=usage["completion_tokens"])
        usage["total_tokens"] = sum(usage.values())
        head = {"id": self._id("chatcmpl"), "created": 1, "model": body["model"]}
        end = say.end or ("tool_calls" if made else "stop")
        if not body.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": end}
            return Raw({**head, "object": "chat.completion", "choices": [choice], "usage": usage})
        deltas = [{"role": "assistant"}, *({"content": piece} for piece in halves(say.text) if piece)]
        for index, call in enumerate(made):
            first, second = halves(call["function"]["arguments"])
            deltas.append(
                {"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": first}}]}
            )
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": second}}]})
        chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": end}]})
        if (body.get("stream_options") or {}).get("include_usage"):
            chunks.append({"choices": [], "usage": usage})
        return Stream([*({**head, "object": "chat.completion.chunk", **chunk} for chunk in chunks), "data: [DONE]\n\n"])

    # Responses

    def _responses(self, body):
        cap = body.get("max_output_tokens") or 16
        too_low = f"Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16, but got {cap}"
        check(cap >= 16, too_low, param="max_output_tokens")
        wants_sealed = "reasoning.encrypted_content" in (body.get("include") or ())
        check(self.reasons or not wants_sealed, "Encrypted content is not supported with this model.", param="include")
        items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
        if previous := body.get("previous_response_id"):
            check(previous in self.kept, f"Previous response with id '{previous}' not found.")
            items = [*self.kept[previous], *items]
        asked = self._read_items(items, body)
        say = self.model(asked)
        output = []
        if self.reasons:
            thought = {"id": self._id("rs"), "type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}
            thought["encrypted_content"] = self._seal((thought, output))
            output.append(thought)
        if say.text:
            content = [{"type": "output_text", "text": say.text, "annotations": []}]
            message = {"type": "message", "role": "assistant", "status": "completed", "content": content}
            output.append({"id": self._id("msg"), **message, "phase": "commentary" if say.calls else "final_answer"})
        for name, given in say.calls:
            call = {"type": "function_call", "name": name, "arguments": json.dumps(given), "status": "completed"}
            output.append({"id": self._id("fc"), "call_id": self._id("call"), **call})
        usage = {"input_tokens": tokens([items, body.get("instructions")]), "output_tokens": 9 * len(output)}
        cached = tokens(items[:1]) if asked.results else 0
        self._bill(**usage, cached_tokens=cached, reasoning_tokens=7 * self.reasons)
        usage |= {
            "total_tokens": sum(usage.values()),
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 7 * self.reasons},
        }
        response = {
            "id": self._id("resp"),
            "object": "response",
            "created_at": 1,
            "model": body["model"],
            "error": None,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": body.get("tools") or [],
            "usage": usage,
            "access_programs": None,
            "instructions": body.get("instructions"),
            "output": output,
            "status": "incomplete" if say.end else "completed",
            "incomplete_details": {"reason": say.end} if say.end else None,
        }
        if body.get("store") is not False:
            self.kept[response["id"]] = [*items, *output]
        if not body.get("stream"):
            return Raw(response)
        return named(event | {"sequence_number": number} for number, event in enumerate(_response_events(response)))

    def _read_items(self, items, body):
        asked = Asked("", [], [], may_call=False)
        for tool in body.get("tools") or ():
            check({"name", "parameters", "strict"} <= tool.keys(), "Missing required parameter: 'tools[0].name'.")
            asked.tools.append(tool["name"])
        choice = body.get("tool_choice", "auto")
        check(choice in ("auto", "none", "required") or choice.get("name") in asked.tools, "Invalid 'tool_choice'")
        asked.may_call = bool(asked.tools) and choice != "none"
        if shape := (body.get("text") or {}).get("format"):
            check(shape.keys() >= {"type", "name", "schema"}, "Missing required parameter: 'text.format.name'.")
            asked.schema = shape["schema"]
        unanswered = []
        returned = 0
        for item, following in zip(items, [*items[1:], {}], strict=True):
            kind = item.get("type", "message")
            if kind == "reasoning":
                issued, output = self._issued.get(item.get("encrypted_content"), (None, None))
                unsealed = f"The encrypted content for item {item['id']} could not be verified."
                check(item == issued, unsealed, code="invalid_encrypted_content")
                alone = f"Item '{item['id']}' of type 'reasoning' was provided without its required following item."
                check(following.get("id") in [later["id"] for later in output[1:]], alone)
                returned += 1
            elif kind == "function_call":
                check(isinstance(item["arguments"], str), "Invalid type for 'arguments'")
                unanswered.append(item["call_id"])
            elif kind == "function_call_output":
                check(item["call_id"] in unanswered, "No tool call found for function call output")
                unanswered.remove(item["call_id"])
                asked.results.append(item["output"])
            else:
                check(item.keys() <= {"type", "role", "content", "id", "status", "phase"}, "Unknown parameter in input")
                allowed = ["output_text"] if item["role"] == "assistant" else ["input_text", "input_image"]
                content = item["content"]
                for part in [{"type": allowed[0], "text": content}] if isinstance(content, str) else content:
                    check(part["type"] in allowed, f"Invalid value: '{part['type']}'.")
                    asked.pictures += str(part.get("image_url")).startswith("data:image/png;base64,")
                    asked.text = part["text"] if part["type"] == "input_text" else asked.text
        check(not unanswered, "No tool output found for function call")
        self.reasoning_returned.append(returned)
        return asked

    # Anthropic's Messages

    def _anthropic(self, body):
        check("max_tokens" in body, "max_tokens: Field required")
        over = f"max_tokens: {body['max_tokens']} > {self.most_tokens}, which is the maximum allowed number of output"
        check(body["max_tokens"] <= self.most_tokens, f"{over} tokens for {body['model']}")
        budget = body.get("thinking", {}).get("budget_tokens", 0)
        check(body["max_tokens"] > budget, "`max_tokens` must be greater than `thinking.budget_tokens`.")
        choice = body.get("tool_choice", {"type": "auto"})
        check(isinstance(choice, dict), "tool_choice: Input should be a valid dictionary")
        is_free = choice["type"] in ("auto", "none")
        check(is_free or not budget, "Thinking may not be enabled when tool_choice forces tool use.")
        if previous := body.get("thread", {}).get("previous_message_id"):
            check(previous in self.kept, "No thread state", 404, details={"error_code": "thread_not_found"})
            body = body | self.kept[previous] | {"messages": self.kept[previous]["messages"] + body["messages"]}
        prefix, marks, asked = self._read_blocks(body)
        asked.may_call = bool(asked.tools) and choice["type"] != "none"
        say = self.model(asked)
        content = [{"type": "text", "text": say.text}] if say.text else []
        for name, given in say.calls:
            call = {"type": "tool_use", "id": self._id("toolu"), "name": name, "input": given}
            content.append(call | {"caller": {"type": "direct"}})
        if self.reasons:
            thoughts = []
            seal = self._seal((thoughts, json.dumps(prefix, sort_keys=True)))
            thoughts.append({"type": "thinking", "thinking": "Hm.", "signature": seal})
            thoughts.append({"type": "redacted_thinking", "data": seal})
            content = [*thoughts, *content]
        message = {
            "id": self._id("msg"),
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": content,
            "stop_sequence": None,
            "usage": self._usage(prefix, marks, tokens(content)),
            "stop_reason": say.end or ("tool_use" if say.calls else "end_turn"),
        }
        if body.get("thread"):
            setup = {name: body[name] for name in ("system", "tools") if name in body}
            self.kept[message["id"]] = setup | {
                "messages": [*body["messages"], {"role": "assistant", "content": content}]
            }
        return named(_message_events(message)) if body.get("stream") else Raw(message)

    def _read_blocks(self, body):
        """Returns a request's blocks without their marks and thinking, the marks by their places, and the question."""
        asked = Asked("", [], [], may_call=False, schema=body.get("output_config", {}).get("format", {}).get("schema"))
        prefix = []
        marks = {}

        def add(role, block):
            prefix.append([role, {name: value for name, value in block.items() if name != "cache_control"}])
            if "cache_control" in block:
                check(block["cache_control"]["type"] == "ephemeral", "cache_control.type: Field required")
                marks[len(prefix)] = block["cache_control"]

        for tool in body.get("tools", ()):
            check(tool.get("input_schema", {}).get("type") == "object", "tools.0.custom.input_schema: Field required")
            asked.tools.append(tool["name"])
            add("tool", tool)
        for block in _checked_blocks(body["system"]) if "system" in body else ():
            add("system", block)
        roles = [message["role"] for message in body["messages"]]
        check(roles == ["user", "assistant"] * (len(roles) // 2) + ["user"], "messages: roles must alternate")
        unanswered = []
        returned = 0
        for message in body["messages"]:
            check(message.keys() == {"role", "content"}, "messages: Extra inputs are not permitted")
            blocks = _checked_blocks(message["content"])
            answered = [block.get("tool_use_id") for block in blocks[: len(unanswered)]]
            check(answered == unanswered, "`tool_use` ids were found without `tool_result` blocks immediately after")
            unanswered = [block["id"] for block in blocks if block["type"] == "tool_use"]
            if thoughts := [block for block in blocks if block["type"] in THINKING]:
                issued, bound_to = self._issued.get(thoughts[0].get("signature"), (None, None))
                invalid = "messages.1.content.0: Invalid `signature` in `thinking` block"
                check(blocks[: len(thoughts)] == issued, invalid)
                is_bound = bound_to == json.dumps(prefix, sort_keys=True) or not self.binds_thinking
                check(is_bound, f"{invalid}. The block is bound to a different conversation. Remove the block.")
                returned += 1
            for block in blocks[len(thoughts) :]:
                add(message["role"], block)
                if block["type"] == "tool_result":
                    asked.results.append(block["content"])
                elif block["type"] == "image":
                    check(base64.b64decode(block["source"]["data"]).startswith(b"\x89PNG"), "Could not process image")
                    asked.pictures += block["source"]["media_type"] == "image/png"
                elif message["role"] == "user":
                    asked.text = block["text"]
        if "cache_control" in body:
            marks[len(prefix)] = body["cache_control"]
        check(len(marks) <= 4, "A maximum of 4 blocks with cache_control may be provided.")
        self.reasoning_returned.append(returned)
        return prefix, marks, asked

    def _usage(self, prefix, marks, output_tokens):
        """Reads the longest prefix that an earlier request has marked, and writes the rest up to the last mark."""
        keys = [json.dumps(prefix[:place], sort_keys=True) for place in range(max(marks, default=0) + 1)]
        found = max((place for place, key in enumerate(keys) if key in self._cached), default=0)
        self._cached |= {keys[place] for place in marks}
        sizes = [tokens(block) for block in prefix]
        read = sum(sizes[:found])
        written = sum(sizes[found : len(keys) - 1])
        for_an_hour = written * any(mark.get("ttl") == "1h" for mark in marks.values())
        self._bill(input_tokens=sum(sizes), cached_tokens=read, cache_write_tokens=written)
        self._bill(output_tokens=output_tokens, reasoning_tokens=7 * self.reasons)
        return {
            "input_tokens": sum(sizes) - read - written,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
            "cache_creation": {
                "ephemeral_5m_input_tokens": written - for_an_hour,
                "ephemeral_1h_input_tokens": for_an_hour,
            },
            "output_tokens": output_tokens,
            "output_tokens_details": {"thinking_tokens": 7 * self.reasons},
        }


def _checked_blocks(content):
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    check(blocks, "all messages must have non-empty content")
    blocks = [{name: value for name, value in block.items() if value is not None} for block in blocks]
    for block in blocks:
        check(block["type"] in BLOCKS, f"Input tag '{block['type']}' does not match any of the expected tags")
        needed, allowed = BLOCKS[block["type"]]
        check(needed <= block.keys() - {"type"} <= needed | allowed, f"{block['type']}: wrong fields {list(block)}")
        check(block.get("text", "-").strip(), "text content blocks must contain non-whitespace text")
        check(isinstance(block.get("input", {}), dict), "tool_use.input: Input should be a valid dictionary")
        check(re.fullmatch(r"[\w-]+", block.get("id", "-")), "tool_use.id: String should match pattern")
    return blocks


def _response_events(response):
    begun = response | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    yield {"type": "response.created", "response": begun}
    for index, item in enumerate(response["output"]):
        where = {"output_index": index, "item_id": item["id"]}
        empty = {name: type(item[name])() for name in ("content", "summary", "arguments") if name in item}
        yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
        if item["type"] == "message":
            (part,) = item["content"]
            where["content_index"] = 0
            yield {"type": "response.content_part.added", **where, "part": part | {"text": ""}}
            for piece in halves(part["text"]):
                yield {"type": "response.output_text.delta", **where, "delta": piece, "logprobs": []}
            yield {"type": "response.content_part.done", **where, "part": part}
        elif item["type"] == "function_call":
            for piece in halves(item["arguments"]):
                yield {"type": "response.function_call_arguments.delta", **where, "delta": piece}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{response['status']}", "response": response}


def _message_events(message):
    usage = message["usage"]
    at_first = usage | {"output_tokens": 1, "output_tokens_details": None}
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None, "usage": at_first}}
    yield {"type": "ping"}
    for index, block in enumerate(message["content"]):
        empty = {name: type(block[name])() for name in ("text", "thinking", "signature", "input") if name in block}
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        deltas = []
        if block["type"] == "tool_use":
            deltas = [{"type": "input_json_delta", "partial_json": text} for text in halves(json.dumps(block["input"]))]
        elif (kind := block["type"]) in block:
            deltas = [{"type": f"{kind}_delta", kind: piece} for piece in halves(block[kind])]
        if "signature" in block:
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    at_last = {"input_tokens": None, **{name: usage[name] for name in ("output_tokens", "output_tokens_details")}}
    yield {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": at_last}
    yield {"type": "message_stop"}


class _ProviderHandler(_Handler, BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = self.server.answer(urlsplit(self.path).path, self.headers, body)
        if isinstance(answer, Stream):
            self.stream(answer)
        else:
            self.reply(answer.code, answer.body, answer.headers)
