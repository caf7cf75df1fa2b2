"""Times the engine beside the plain transformers recipe: greedy answers, 5 samples and capture.

python -m benchmarks.engine_speed --data_dir RECEIPTS
"""

import argparse
import json
import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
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
from harness.models.chat import Chat
from harness.models.hf.backend import HFBackend

CAPTURE = (
    evidence.HiddenStates(),
    evidence.PromptAttention(),
    evidence.VisualAttention(),
    evidence.FirstTokenAttention(),
    evidence.ImageSimilarity(),
)
NEEDS = (evidence.GREEDY, evidence.Samples(5), *CAPTURE)
SAMPLING = {"do_sample": True, "temperature": 1.0, "top_k": 0, "top_p": 1.0, "num_return_sequences": 5}

Answers = dict[str, tuple[int, ...]]


def with_engine(backend: HFBackend, images: Sequence[Sequence[Example]]) -> Answers:
    visits = [Visit(own[0].media, [Request(example.prompt, NEEDS) for example in own]) for own in images]
    outcomes = [outcome for batch in backend.collect(visits) for outcome in batch]
    if errors := [outcome.error for outcome in outcomes if outcome.error]:
        raise SystemExit(errors[0])
    replies = {outcome.request.prompt: outcome.values[evidence.GREEDY] for outcome in outcomes}
    return {example.id: replies[example.prompt].tokens for own in images for example in own}


class PlainRecipe:
    """Per question: `generate`, `generate` with 5 sequences, and one eager pass for states and attention."""

    def __init__(self, backend: HFBackend) -> None:
        self.chat = Chat.load(backend)
        self.model: Any = AutoModelForImageTextToText.from_pretrained(
            backend.checkpoint.location,
            dtype=getattr(torch, backend.arguments.dtype),
            device_map=backend.device,
        )

    @torch.inference_mode()
    def answer(self, example: Example) -> tuple[int, ...]:
        inputs = self.chat.process(example.id, self.chat.look(example.media), (example.question,))
        inputs = {name: value.to(self.model.device) for name, value in inputs.items()}
        length = {"max_new_tokens": example.decoding.max_new_tokens, "repetition_penalty": 1.0}
        if example.decoding.until:
            length |= {"stop_strings": list(example.decoding.until), "tokenizer": self.chat.tokenizer}
        self.model.set_attn_implementation({"text_config": "sdpa"})
        greedy = self.model.generate(**inputs, **length, do_sample=False)
        self.model.generate(**inputs, **length, **SAMPLING)
        self.model.set_attn_implementation({"text_config": "eager"})
        added = greedy.shape[1] - inputs["input_ids"].shape[1]
        whole = {"input_ids": greedy, "attention_mask": torch.ones_like(greedy)}
        whole |= {name: torch.nn.functional.pad(inputs[name], (0, added)) for name in inputs if "type_ids" in name}
        self.model(**inputs | whole, output_hidden_states=True, output_attentions=True, logits_to_keep=1)
        return tuple(greedy[0, -added:].tolist())


def first_images(task: str, data_dir: Path | None, count: int) -> list[list[Example]]:
    by_image = defaultdict(list)
    for example in load_task(find_task(task), Selection(data_dir=data_dir, limit=8 * count)).examples:
        by_image[example.media].append(example)
    return list(by_image.values())[:count]


def timed(work: Callable[[], Answers]) -> tuple[Answers, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", default="sroie")
    parser.add_argument("--data_dir", type=Path)
    parser.add_argument("--images", type=int, default=10)
    parser.add_argument("--model_args", type=key_values, default={})
    args = parser.parse_args()
    images = first_images(args.task, args.data_dir, args.images)
    backend = HFBackend(ModelChoice(model_args=args.model_args), default_cache_dir())
    with_engine(backend, images[:1])  # warms up the kernels that both use
    ours, engine_seconds = timed(lambda: with_engine(backend, images))
    backend.close()
    plain = PlainRecipe(backend)
    theirs, plain_seconds = timed(lambda: {example.id: plain.answer(example) for own in images for example in own})
    figures = {
        "model": backend.name,
        **backend.settings(),
        "device": backend.device,
        "cores": os.cpu_count(),
        "images": len(images),
        "questions": len(ours),
        "engine_seconds": round(engine_seconds, 1),
        "plain_seconds": round(plain_seconds, 1),
        "speedup": round(plain_seconds / engine_seconds, 2),
        "equal_greedy_answers": sum(ours[key] == theirs[key] for key in ours),
    }
    print(json.dumps(figures, indent=2))
    if ours != theirs and backend.arguments.dtype == "float32":  # half precision may break near ties differently
        raise SystemExit("the greedy answers differ")


if __name__ == "__main__":
    main()
