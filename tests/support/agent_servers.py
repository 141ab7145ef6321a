"""Real servers for agents behind a URL, each on a thread of its own."""

import contextlib
import socket
import threading
import time

import uvicorn
from a2a import helpers, types
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from text_games import best_move


@contextlib.contextmanager
def serving(make_app):
    """`make_app` is given the URL, which is yielded too."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = uvicorn.Server(
            uvicorn.Config(make_app(url), log_config=None, access_log=False, ws="none", lifespan="off")
        )
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        while not server.started:
            assert thread.is_alive()
            time.sleep(0.01)
        try:
            yield url
        finally:
            server.should_exit = server.force_exit = True
            thread.join(10)


class HttpAgent:
    """Answers from `script`, and after it with `answer`."""

    def __init__(self, *script, answer=lambda turn: {"action": turn["legal_actions"][0]}):
        self.answer = answer
        self.script, self.turns, self.requests = list(script), [], []

    def __call__(self, url):
        return Starlette(routes=[Route("/act", self.act, methods=["POST"])])

    async def act(self, request):
        self.turns.append(turn := await request.json())
        self.requests.append(request)
        answer = self.script.pop(0) if self.script else self.answer(turn)
        return answer if isinstance(answer, Response) else JSONResponse(answer)


class A2AAgent(AgentExecutor):
    """Plays Sticks perfectly. `styles` says how it answers each time; the last one stays."""

    def __init__(self, *styles, advertised=None, choose=best_move, form="<Action> {}"):
        self.choose, self.form = choose, form
        self.styles, self.advertised, self.contexts, self.tasks = list(styles), advertised, [], []

    def __call__(self, url):
        interface = types.AgentInterface(url=self.advertised or url, protocol_binding="JSONRPC", protocol_version="1.0")
        skill = types.AgentSkill(id="play", name="play", description="Plays.", tags=["game"])
        card = types.AgentCard(
            name="sticks",
            description="Plays.",
            version="1",
            supported_interfaces=[interface],
            skills=[skill],
            capabilities={"streaming": False},
            default_input_modes=["text"],
            default_output_modes=["text"],
        )
        handler = DefaultRequestHandler(agent_executor=self, task_store=InMemoryTaskStore(), agent_card=card)
        return Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])

    async def execute(self, context, event_queue):
        style = self.styles.pop(0) if len(self.styles) > 1 else self.styles[0]
        self.contexts.append(context.context_id)
        self.tasks.append(context.task_id)
        reply = self.form.format(self.choose(context.get_user_input()))
        if style == "error":
            raise RuntimeError("<Action> take one")
        if style == "message":
            return await event_queue.enqueue_event(helpers.new_text_message(reply, context_id=context.context_id))
        if not context.current_task:
            await event_queue.enqueue_event(helpers.new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        said = task.new_agent_message([types.Part(text="Done." if "artifact" in style else reply)])
        if style == "only progress":
            await task.start_work(said)
            return await task.complete()
        if "artifact" in style:
            await task.add_artifact([types.Part(text=reply[:11]), types.Part(text=reply[11:])])
        await (task.failed if style == "failed" else task.requires_input if "open" in style else task.complete)(said)

    async def cancel(self, context, event_queue):
        raise NotImplementedError


class PlainA2A:
    """Speaks A2A by hand, and so can send any part. It issues its own context ids, and refuses others."""

    def __init__(self, parts, version="1.0", card="agent-card.json"):
        self.parts, self.version, self.card, self.contexts = parts, version, card, []

    def __call__(self, url):
        card = {"name": "a", "description": "a", "version": "1", "capabilities": {}, "skills": []}
        interface = {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": self.version}
        card |= {"supportedInterfaces": [interface]} if self.version == "1.0" else interface
        routes = [Route(f"/.well-known/{self.card}", lambda _: JSONResponse(card))]
        return Starlette(routes=[*routes, Route("/", self.send, methods=["POST"])])

    async def send(self, request):
        call = await request.json()
        message, head = call["params"]["message"], {"jsonrpc": "2.0", "id": call["id"]}
        self.contexts.append(message.get("contextId"))
        if self.contexts[-1] not in (None, "ours"):
            return JSONResponse({**head, "error": {"code": -32602, "message": "unknown contextId"}})
        parts = self.parts(message["parts"][0]["text"])
        answer = {"messageId": "m", "contextId": "ours", "role": "ROLE_AGENT", "parts": parts}
        return JSONResponse({**head, "result": {"message": answer}})
