"""Times the engine beside the plain transformers recipe: greedy answers, 5 samples and capture.

python benchmarks/engine_speed.py --data_dir RECEIPTS --receipts 10
"""

import argparse
import json
import os
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForImageTextToText

from harness.cli.options import key_values
from harness.core import evidence
from harness.core.example import Example
from harness.core.files import default_cache_dir
from harness.data import Selection, find_task, load_task
from harness.models import ModelChoice, Request, Visit
from harness.models.hf.backend import HFBackend

NEEDS = (
    evidence.GREEDY,
    evidence.Samples(5),
    evidence.HiddenStates(),
    evidence.PromptAttention(),
    evidence.VisualAttention(),
    evidence.FirstTokenAttention(),
    evidence.ImageSimilarity(),
)
SAMPLING = {"do_sample": True, "temperature": 1.0, "top_k": 0, "top_p": 1.0, "num_return_sequences": 5}

Answers = dict[str, tuple[int, ...]]


def with_engine(backend: HFBackend, receipts: Sequence[Sequence[Example]]) -> Answers:
    visits = [Visit(own[0].media, [Request(example.prompt, NEEDS) for example in own]) for own in receipts]
    replies = {
        outcome.request.prompt: outcome.values[evidence.GREEDY]
        for batch in backend.collect(visits)
        for outcome in batch
    }
    return {example.id: replies[example.prompt].tokens for own in receipts for example in own}


class PlainRecipe:
    """Per question: `generate`, `generate` with 5 sequences, and one eager pass for states and attention."""

    def __init__(self, backend: HFBackend) -> None:
        self.chat = backend.engine.chat
        self.model: Any = AutoModelForImageTextToText.from_pretrained(
            backend.checkpoint.location, dtype=getattr(torch, backend.dtype), device_map=backend.device
        )

    @torch.inference_mode()
    def answer(self, example: Example) -> tuple[int, ...]:
        inputs = self.chat.process(example.media, (example.question,))
        inputs = {name: value.to(self.model.device) for name, value in inputs.items()}
        length = {"max_new_tokens": example.decoding.max_new_tokens, "repetition_penalty": 1.0}
        self.model.set_attn_implementation({"text_config": "sdpa"})
        greedy = self.model.generate(**inputs, **length, do_sample=False)
        self.model.generate(**inputs, **length, **SAMPLING)
        self.model.set_attn_implementation({"text_config": "eager"})
        added = greedy.shape[1] - inputs["input_ids"].shape[1]
        whole = {"input_ids": greedy, "attention_mask": torch.ones_like(greedy)}
        whole |= {
            name: torch.nn.functional.pad(inputs[name], (0, added)) for name in inputs if "type_ids" in name
        }
        self.model(**inputs | whole, output_hidden_states=True, output_attentions=True, logits_to_keep=1)
        return tuple(greedy[0, -added:].tolist())


def first_receipts(data_dir: Path | None, count: int) -> list[list[Example]]:
    by_image = defaultdict(list)
    for example in load_task(find_task("sroie"), Selection(data_dir=data_dir, limit=8 * count)).examples:
        by_image[example.media].append(example)
    return list(by_image.values())[:count]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path)
    parser.add_argument("--receipts", type=int, default=10)
    parser.add_argument("--questions_per_receipt", type=int, default=4)
    parser.add_argument("--model_args", type=key_values, default={})
    args = parser.parse_args()
    receipts = [own[: args.questions_per_receipt] for own in first_receipts(args.data_dir, args.receipts)]
    backend = HFBackend(ModelChoice(model_args=args.model_args), default_cache_dir())
    plain = PlainRecipe(backend)
    with_engine(backend, receipts[:1])  # warms up the kernels that both use

    start = time.perf_counter()
    ours = with_engine(backend, receipts)
    middle = time.perf_counter()
    theirs = {example.id: plain.answer(example) for own in receipts for example in own}
    end = time.perf_counter()

    figures = {
        "model": backend.name,
        **backend.settings(),
        "device": backend.device,
        "cores": os.cpu_count(),
        "receipts": len(receipts),
        "questions": len(ours),
        "engine_seconds": round(middle - start, 1),
        "plain_seconds": round(end - middle, 1),
        "speedup": round((end - middle) / (middle - start), 2),
        "equal_greedy_answers": sum(ours[key] == theirs[key] for key in ours),
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
