"""The real TRL on the exports, with a tiny model and a tokenizer that are made here. Run it in an empty folder.

Given the names of formats, it only takes a step on each FORMAT.jsonl of the folder.
"""

import json
import os
import random
import re
import sys
from contextlib import closing
from pathlib import Path

import datasets
import torch
import transformers
from commands import ROOT
from model_server import ModelServer, calls
from tokenizers import ByteLevelBPETokenizer
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

import trialyard as ty

sys.path.append(str(ROOT / "examples"))
import grpo_tictactoe

TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}\n{% if m.role == 'assistant' %}{% generation %}{{ m.content }}"
    "{% for call in m.tool_calls or [] %}{{ call.function.arguments | tojson }}{% endfor %}</s>{% endgeneration %}"
    "{% else %}{{ m.content }}</s>{% endif %}\n{% endfor %}{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)
ACCEPTED = re.compile(r'((<Action> [1-9]|\{"cell": [1-9]\})</s>\s*)+')
SETTINGS = {"output_dir": "out", "use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no"}
SETTINGS |= {"gradient_checkpointing": False, "disable_tqdm": True, "max_length": None}


def play_and_export():
    def sloppy(request):
        cell = rng.choice([99, *map(int, re.findall(r"\d", request["messages"][-1]["content"].split("Legal")[-1]))])
        if "tools" in request:
            return calls(("place_mark", {"cell": cell}))
        return "Nonsense" if rng.random() < 0.2 else f"<Action> {cell}"

    with closing(ModelServer()) as server, ty.embedded() as client:
        rng, server.script, os.environ["OPENAI_BASE_URL"] = random.Random(0), sloppy, server.url
        for actor in ("llm:m?history=true", "react:m?think=false"):
            params = ty.game("tictactoe").with_actors(actor).replace(seed=1)
            results = list(client.run(params.series(2, rollouts=4), concurrency=1))
            assert sum(one.actors[0].unreadable + one.actors[0].rejected for one in results) > 0
    for kind in ("chat", "prompt-completion", "preference", "rollouts"):
        ty.export(f"{kind}.jsonl", format=kind, actor="x", metadata=True)
        yield load(kind)


def load(kind):
    return datasets.load_dataset("json", data_files=f"{kind}.jsonl", split="train", cache_dir="cache")


def tiny_model(chat):
    learner = ByteLevelBPETokenizer()
    texts = [message["content"] for row in chat for message in row["messages"]]
    learner.train_from_iterator(texts, vocab_size=600, special_tokens=["<s>", "</s>"], show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=learner._tokenizer, eos_token="</s>", pad_token="<s>", chat_template=TEMPLATE
    )
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.set_seed(0)
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(tokenizer), **sizes)).save_pretrained("tiny")
    tokenizer.save_pretrained("tiny")
    return tokenizer


def weights(trainer):
    return torch.cat([parameter.detach().flatten() for parameter in trainer.model.parameters()])


def train(trainer):
    before = weights(trainer)
    trainer.train()
    assert weights(trainer).isfinite().all() and not torch.equal(before, weights(trainer))


def check_supervised(dataset, tokenizer, **settings):
    trainer = SFTTrainer("tiny", SFTConfig(**SETTINGS, **settings), train_dataset=dataset)
    for batch in trainer.get_train_dataloader():
        for labels in batch["labels"]:
            assert ACCEPTED.fullmatch(text := tokenizer.decode(labels[labels != -100])), text
    train(trainer)
    return trainer


def check_grpo(tokenizer):
    trainer = grpo_tictactoe.make_trainer(grpo_tictactoe.parse(["tuned", "--steps", "2", "--max-tokens", "8"]))
    learnt, compute_loss = [], trainer.compute_loss

    def watched(model, inputs, **others):
        for ids, mask in zip(inputs["completion_ids"], inputs["completion_mask"] * inputs["tool_mask"], strict=True):
            learnt.append(ids[mask > 0].tolist())
        return compute_loss(model, inputs, **others)

    trainer.compute_loss = watched
    train(trainer)
    accepted, turns = [], []
    with ty.embedded() as client:
        for trial in client.results(actor="bridge"):
            moves = [
                tick for tick in client.trial(trial.id).history() if "x" in tick.notes and "x" not in tick.rejected
            ]
            accepted.append([one for tick in moves for one in tick.notes["x"]["requests"][-1]["token_ids"]])
            turns.append((len(moves), trial.actors[0].answers))
    assert sorted(learnt) == sorted(accepted) and len(learnt) == 8
    assert any(1 < moves < answers for moves, answers in turns), turns


def check_all():
    chat, split, preference, rollouts = play_and_export()
    tokenizer = tiny_model(chat)
    assert len(rollouts) == 16 and "Nonsense" in Path("rollouts.jsonl").read_text()
    check_supervised(chat, tokenizer, max_steps=1, assistant_only_loss=True)
    check_supervised(split, tokenizer, max_steps=1)
    train(DPOTrainer("tiny", args=DPOConfig(**SETTINGS, max_steps=1), train_dataset=preference))
    in_text = split.filter(lambda row: row["actor"].startswith("llm"))
    check_supervised(in_text, tokenizer, max_steps=80, learning_rate=0.02, per_device_train_batch_size=2).save_model(
        "tuned"
    )
    check_grpo(tokenizer)
    return {"chat": len(chat), "prompt-completion": len(split), "preference": len(preference)}


def step_on(kinds):
    """Returns the loss of one step on each of these exports."""
    tiny_model(load("chat"))
    losses = {}
    for kind in kinds:
        if kind == "preference":
            trainer = DPOTrainer("tiny", args=DPOConfig(**SETTINGS, max_steps=1), train_dataset=load(kind))
        else:
            settings = SFTConfig(**SETTINGS, max_steps=1, assistant_only_loss=kind == "chat")
            trainer = SFTTrainer("tiny", settings, train_dataset=load(kind))
        train(trainer)
        losses[kind] = trainer.state.log_history[-1]["train_loss"]
    return losses


print(json.dumps(step_on(sys.argv[1:]) if sys.argv[1:] else check_all()))
