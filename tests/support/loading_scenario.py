"""The real `load_dataset` and TRL's chat templates, on exports of over 10 MB. Run it in an empty folder."""

import importlib.util
import json
import os
import random
import re
from contextlib import closing
from pathlib import Path

import datasets
from harnesses import harness, post
from model_server import ModelServer, Raw, calls
from tool_games import TASK, Desk
from transformers.utils.chat_template_utils import render_jinja_template

import trialyard as ty
from trialyard.datasets import tuning_file

TEMPLATES = Path(importlib.util.find_spec("trl").origin).with_name("chat_templates")
FAMILIES = "qwen2_5", "qwen3", "qwen3_5_think", "qwen3_coder", "llama3_1", "llama3_2", "gptoss", "glm4_7"
LARGE = 10 * 2**20
VALUES = [None, True, 1, 2.5, 10**30, "a", "42", "2026-01-02", "\ud83d", [], [None], [1], ["a", 1], {}, {"a": [1]}]


class Essay(ty.TextGame):
    """Write much."""

    def reset(self, trial):
        return ty.Step({"player": "Word. " * 100_000 + str(trial.seed)})

    def step(self, actions):
        return ty.Step({"player": "Done."}, rewards={"player": len(actions["player"])}, done=True)


def play():
    """Plays plain text first, and everything else after the first 10 MB."""

    def answer(request):
        if "tools" not in request:
            legal = re.findall(r"Legal actions: (.*?)\\n", json.dumps(request["messages"][-1]))[-1].split(", ")
            return {"content": f"<Action> {rng.choice(legal)}", "reasoning_content": "Hm."}
        name = request["tools"][0]["function"]["name"]
        if rng.random() < 0.1:
            return calls((name, '{"cell": '))
        if name == "place_mark":
            return calls((name, {"cell": rng.randint(1, 9)}))
        return calls((name, {"from_peg": rng.randint(0, 2), "to_peg": rng.randint(0, 2)}))

    rng = random.Random(0)
    with closing(ModelServer()) as server, ty.embedded() as client:
        os.environ["OPENAI_BASE_URL"] = server.url
        server.script = lambda request: f"<Action> {'a' * len(server.requests)}"
        essays = ty.game("loading_scenario:Essay").with_actors("llm:m").replace(seed=1)
        list(client.run(essays.series(18, rollouts=2), concurrency=1))
        server.script = answer
        for params in (
            ty.game("tictactoe").with_actors("react:m?think=false", "minimax"),
            ty.game("hanoi", disks=1).with_actors("react:m?think=false").replace(max_steps=4),
            ty.game("pettingzoo:tictactoe").with_actors("llm:m?images=true", "random"),
            ty.game("tictactoe").with_actors("llm:m?history=true", "random"),
        ):
            results = list(client.run(params.replace(seed=1).series(1, rollouts=6), concurrency=1))
        longest = max(results, key=lambda result: result.ticks)
        client.fork(longest.id, tick=1).result()


async def untidy(task):
    """Holds two conversations, as real agents write them."""
    look = {"name": "status", "description": "Look.", "parameters": task.tools["status"].parameters}
    tools = [
        {"type": "function", "function": look, "cache_control": {"type": "ephemeral"}},
        {"type": "custom", "custom": {"name": "patch", "description": "Edit.", "format": {"type": "text"}}},
        {"type": "web_search"},
    ]
    chat = [
        {"role": "developer", "content": [{"type": "text", "text": task.instructions}]},
        {"role": "assistant", "content": "How can I help?", "annotations": [{"type": "url_citation"}]},
        {"role": "user", "name": "ann", "content": task.prompt},
    ]
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    for _ in range(2):
        await post(task, json={"model": "eyes", "messages": [{"role": "user", "content": [picture]}]})
        response = await post(task, json={"model": "m", "messages": chat, "tools": tools, "n": 2})
        reply = response.json()["choices"][0]["message"]
        del reply["reasoning_content"]
        chat += [reply, {"role": "tool", "tool_call_id": "p", "name": "patch", "content": "2026-01-02"}]
    if "yes" in str(chat):
        await task.tools["cancel"]("A1", "late")


def check_untidy():
    """Returns how many conversations of an agent's own were loaded and rendered."""

    def answer(request):
        if request["model"] == "eyes":
            return "A dot."
        patch = {"id": "p", "type": "custom", "custom": {"name": "patch", "input": words.pop()}}
        choice = {"message": {"role": "assistant", "tool_calls": [patch], "reasoning_content": "Hm."}}
        return Raw({"choices": [choice, choice]})

    words = ["yes", "yes", "no", "no"]
    with closing(ModelServer()) as server, ty.embedded() as client:
        os.environ["OPENAI_BASE_URL"] = server.url
        server.script = answer
        params = ty.game(Desk, task=TASK).with_actors(harness(untidy)).replace(seed=1)
        list(client.run(params.series(1, rollouts=2), concurrency=1))
    count = 0
    for kind in ("chat", "prompt-completion", "preference", "rollouts"):
        ty.export(f"untidy-{kind}.jsonl", format=kind, game="tool_games:Desk", metadata=True)
        for row in load(f"untidy-{kind}.jsonl"):
            for messages in conversations_in(row):
                if messages[0]["role"] == "system":  # these templates take no pictures
                    for family in FAMILIES:
                        text = render((TEMPLATES / f"{family}.jinja").read_text(), messages, row["tools"])
                        assert Desk.__doc__ in text and "web_search" in text, (family, text)
                    count += 1
    return count


def load(path, **options):
    """Returns the rows, having checked that the loader gives each as it was written."""
    rows = [json.loads(line) for line in Path(path).read_text().splitlines()]
    loaded = datasets.load_dataset("json", data_files=path, split="train", cache_dir="cache", **options)
    for row, found in zip(rows, loaded, strict=True):
        assert list(row) == list(rows[0])
        for name, value in row.items():
            assert exactly(found[name]) == exactly(value), (path, name, found[name], value)
    return loaded


def exactly(value):
    """Tells 1 from 1.0 and from True, but not the last digits of a float, which the loader rounds."""
    return json.loads(json.dumps(value), parse_int=lambda text: [text], parse_float=lambda text: f"{float(text):.9f}")


def render(template, messages, tools):
    (text,), _ = render_jinja_template([messages], tools=tools, chat_template=template, bos_token="", eos_token="")
    return text


def check_templates(rows):
    """Returns how many conversations with calls were rendered."""
    conversations = [(messages, row["tools"]) for row in rows if row["tools"] for messages in conversations_in(row)]
    for family in FAMILIES:
        template = (TEMPLATES / f"{family}.jinja").read_text()
        for messages, tools in conversations:
            text = render(template, messages, tools)
            for call in messages[-1].get("tool_calls", ()):
                for name, value in call["function"]["arguments"].items():
                    forms = f'"{name}": {value}', f"={name}>\n{value}\n", f">{name}</arg_key><arg_value>{value}<"
                    assert any(form in text for form in forms) and f'\\"{name}\\": {value}' not in text, (family, text)
    return len(conversations)


def conversations_in(row):
    if "replies" in row:
        return [row["messages"][reply["prompt_start"] : reply["message"] + 1] for reply in row["replies"]]
    if "messages" in row:
        return [row["messages"]]
    return [row["prompt"] + row[side] for side in ("completion", "chosen", "rejected") if side in row]


def check_late_arguments(seed):
    """Gives a call one value and then another, with chunks that are small enough to try many pairs."""
    rng = random.Random(seed)
    path = f"late{seed}.jsonl"
    with open(path, "wb") as file, open("spool", "w+b") as spool:
        rows = tuning_file.TuningFile(spool)
        for value in rng.sample(VALUES, rng.randint(2, 3)):
            for _ in range(20):
                rows.add({"completion": [{"role": "assistant", **calls(("act", {"value": value}), content="")}]})
        rows.write_to(file)
    load(path, chunksize=tuning_file.FIRST_CHUNK)


if __name__ == "__main__":
    datasets.disable_progress_bars()
    play()
    rendered = {}
    for kind in ("chat", "prompt-completion", "preference", "rollouts"):
        for metadata in (False, True):
            path = f"{kind}-{metadata}.jsonl"
            ty.export(path, format=kind, metadata=metadata, forfeit_reward=-1)
            assert Path(path).stat().st_size > LARGE
            loaded = load(path)
        text = Path(path).read_text()
        assert "reasoning_content" in text and "image_url" in text and (kind == "preference" or "fork_tick" in text)
        rendered[kind] = check_templates(loaded)
    rendered["untidy"] = check_untidy()
    tuning_file.FIRST_CHUNK = 2000
    for seed in range(40):
        check_late_arguments(seed)
    print(json.dumps(rendered))
