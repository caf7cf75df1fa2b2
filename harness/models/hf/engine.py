"""Opens a batch of images, and takes their questions in rounds of bounded size."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

import torch

from harness.core.evidence import ImageSimilarity, Samples
from harness.models.base import Outcome, Request, Visit
from harness.models.chat import Chat
from harness.models.hf.questioning import Questioning
from harness.models.hf.runner import Runner

ROUND_TOKENS = 4096
"""The most that one image's replies may add up to in a round, unless one question needs more."""

Prepared = list[tuple[Visit, Any]]


class Engine:
    def __init__(self, chat: Chat, runner: Runner[Any]) -> None:
        self.chat, self.runner = chat, runner

    @torch.inference_mode()
    def work(self, batch: Prepared) -> Iterator[list[Outcome]]:
        image_states = any(ImageSimilarity() in request.needs for visit, _ in batch for request in visit.requests)
        scenes = self.runner.open([prepared for _, prepared in batch], image_states=image_states)
        for parts in zip_longest(*(_rounds(visit.requests) for visit, _ in batch), fillvalue=()):
            asked = [(scene, request) for scene, part in zip(scenes, parts, strict=True) for request in part]
            yield Questioning(self.chat, self.runner, asked).run()
            for scene in scenes:
                self.runner.rewind(scene)


def _rounds(requests: Sequence[Request]) -> Iterator[Sequence[Request]]:
    start = tokens = 0
    for index, request in enumerate(requests):
        replies = 2 + sum(need.count for need in request.needs if isinstance(need, Samples))
        cost = replies * request.prompt.decoding.max_new_tokens
        if tokens and tokens + cost > ROUND_TOKENS:
            yield requests[start:index]
            start, tokens = index, 0
        tokens += cost
    yield requests[start:]
