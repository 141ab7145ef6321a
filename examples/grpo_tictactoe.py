"""Trains a language model at tic-tac-toe with TRL's GRPO, over whole games. It needs `pip install trl`.

python examples/grpo_tictactoe.py HuggingFaceTB/SmolLM2-135M-Instruct --steps 3

The model plays through ty.TextEnv, which records the tokens that it sampled. Each batch is then exported as rollouts,
and handed to TRL. Tune a small model on `--format prompt-completion` first, or few of its replies will be readable.
"""

import argparse
import asyncio
import json
import tempfile
import uuid
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

import trialyard as ty

MARK = "[[reply]]"  # stands in for the last reply, to find where the text after that reply begins


def next_prompt(tokenizer: Any, messages: list[dict[str, Any]], so_far: list[int]) -> list[int]:
    """Returns the tokens of the next prompt: the game's tokens `so_far`, and then those of the newest message.

    The earlier messages are not tokenised again, since their text may well give other tokens than were sampled.
    """
    if so_far:
        messages = [*messages[:-2], {"role": "assistant", "content": MARK}, messages[-1]]
    text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    if so_far:
        text = text.rpartition(MARK)[2]
        if so_far[-1] == tokenizer.eos_token_id:  # the model has ended its reply itself
            text = text.removeprefix(tokenizer.eos_token)
    return so_far + tokenizer.encode(text, add_special_tokens=False)


@torch.no_grad()
def sample(model: Any, tokenizer: Any, prompt: list[int], most_tokens: int) -> tuple[list[int], list[float]]:
    """Samples one reply, and returns its tokens and their log-probabilities."""
    inputs = torch.tensor([prompt], device=model.device)
    output = model.generate(
        inputs,
        attention_mask=torch.ones_like(inputs),
        max_new_tokens=most_tokens,
        eos_token_id=tokenizer.eos_token_id,
        do_sample=True,
        temperature=1.0,
        top_k=0,
        top_p=1.0,
        output_scores=True,
        return_dict_in_generate=True,
    )
    logprobs = model.compute_transition_scores(output.sequences, output.scores, normalize_logits=True)
    return output.sequences[0, len(prompt) :].tolist(), logprobs[0].tolist()


async def play(model: Any, tokenizer: Any, seeds: list[int], batch: str, most_tokens: int) -> None:
    """Plays one game against the random actor for each seed, and records each with the property `batch`."""
    settings: dict[str, Any] = {"history": True, "forfeit_reward": -1, "properties": {"batch": batch}}
    async with ty.TextEnv("tictactoe", others=["random"], **settings) as env:
        for seed in seeds:
            await env.reset(seed=seed)
            so_far: list[int] = []
            while not env.is_done():
                prompt = next_prompt(tokenizer, env.messages, so_far)
                tokens, logprobs = sample(model, tokenizer, prompt, most_tokens)
                reply = tokenizer.decode(tokens, skip_special_tokens=True)
                so_far = prompt + tokens
                await env.step(reply, prompt_token_ids=prompt, token_ids=tokens, logprobs=logprobs)


def make_trainer(arguments: argparse.Namespace) -> GRPOTrainer:
    """Returns a trainer whose prompts are seeds, and whose completions are whole games."""

    def rollouts(prompts: list[str], trainer: GRPOTrainer) -> dict[str, list[Any]]:
        """Plays a game for each prompt, and returns TRL's columns. TRL repeats each seed for the games of its group."""
        batch = uuid.uuid4().hex
        seeds = [int(prompt) for prompt in prompts]
        trainer.model.eval()
        asyncio.run(play(trainer.model, trainer.processing_class, seeds, batch, most_tokens=arguments.max_tokens))
        trainer.model.train()
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "batch.jsonl"
            ty.export(path, format="rollouts", properties={"batch": batch})
            rows = [json.loads(line) for line in path.read_text().splitlines()]
        # Each game is a single sequence, since each prompt goes on from the last.
        sequences = [row["sequences"][0] for row in rows]
        mask = "env_mask" if arguments.all_replies else "accepted_mask"
        return {
            "prompt_ids": [sequence["prompt_ids"] for sequence in sequences],
            "completion_ids": [sequence["completion_ids"] for sequence in sequences],
            "logprobs": [sequence["logprobs"] for sequence in sequences],
            "env_mask": [sequence[mask] for sequence in sequences],
            "game_return": [row["reward"] for row in rows],
        }

    def game_return(game_return: list[float], **_: Any) -> list[float]:
        """Returns each game's reward, which TRL passes in from the column of this name."""
        return game_return

    config = GRPOConfig(
        arguments.output,
        max_steps=arguments.steps,
        num_generations=arguments.group,
        learning_rate=1e-5,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=arguments.group,
        logging_steps=1,
        use_cpu=not torch.cuda.is_available(),
        bf16=False,
        gradient_checkpointing=False,
        report_to="none",
        seed=1,
    )
    dataset = Dataset.from_dict({"prompt": [str(seed) for seed in range(1000)]})
    return GRPOTrainer(arguments.model, game_return, config, train_dataset=dataset, rollout_func=rollouts)


def parse(words: list[str] | None = None) -> argparse.Namespace:
    """Reads the command line, or these words in its place."""
    parser = argparse.ArgumentParser(description="Trains a language model at tic-tac-toe with GRPO.")
    parser.add_argument("model", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--group", type=int, default=4, help="games for each seed")
    parser.add_argument("--max-tokens", type=int, default=16, help="for each reply")
    parser.add_argument("--all-replies", action="store_true", help="also learn from rejected and unreadable replies")
    parser.add_argument("--output", default="grpo-tictactoe", help="the folder for the trained model")
    return parser.parse_args(words)


if __name__ == "__main__":
    make_trainer(parse()).train()
