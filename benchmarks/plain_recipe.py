"""The way that the same evidence is usually collected with transformers."""

import time
from typing import Any, NamedTuple

import torch
from transformers import AutoModelForImageTextToText

from harness.core.example import Example
from harness.models.chat import Chat
from harness.models.hf import HFBackend

SAMPLING = {"do_sample": True, "temperature": 1.0, "top_k": 0, "top_p": 1.0, "num_return_sequences": 5}


class Answered(NamedTuple):
    tokens: tuple[int, ...]
    greedy_seconds: float
    seconds: float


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
    def answer(self, example: Example) -> Answered:
        start = time.perf_counter()
        inputs = self.chat.process(example.id, self.chat.preprocess(example.media), (example.question,))
        inputs = {name: value.to(self.model.device) for name, value in inputs.items()}
        length = {"max_new_tokens": example.decoding.max_new_tokens, "repetition_penalty": 1.0}
        if example.decoding.until:
            length |= {"stop_strings": list(example.decoding.until), "tokenizer": self.chat.tokenizer}
        self.model.set_attn_implementation({"text_config": "sdpa"})
        greedy = self.model.generate(**inputs, **length, do_sample=False)
        greedy_seconds = time.perf_counter() - start
        self.model.generate(**inputs, **length, **SAMPLING)
        self.model.set_attn_implementation({"text_config": "eager"})
        added = greedy.shape[1] - inputs["input_ids"].shape[1]
        whole = {"input_ids": greedy, "attention_mask": torch.ones_like(greedy)}
        whole |= {name: torch.nn.functional.pad(inputs[name], (0, added)) for name in inputs if "type_ids" in name}
        self.model(**inputs | whole, output_hidden_states=True, output_attentions=True, logits_to_keep=1)
        return Answered(tuple(greedy[0, -added:].tolist()), greedy_seconds, time.perf_counter() - start)
