"""Opens a batch of images, and takes their questions in rounds of bounded size."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import torch

from harness.core.candidates import Candidates
from harness.core.cost import CostOf, Measurement
from harness.core.evidence import ImageSimilarity, Samples
from harness.models.base import Outcome, Request, Visit
from harness.models.chat import Chat
from harness.models.hf.questioning import Questioning
from harness.models.hf.runner import Conversation, Runner
from harness.models.measuring import measure

ROUND_TOKENS = 4096
"""The most that one image's replies may add up to in a round, unless one question needs more."""

Prepared = list[tuple[Visit, Any]]


class Engine:
    def __init__(self, chat: Chat, runner: Runner[Any], model: Any) -> None:
        self.chat, self.runner, self.model = chat, runner, model

    @torch.inference_mode()
    def work(self, batch: Prepared) -> Iterator[list[Outcome]]:
        image_states = any(ImageSimilarity() in request.needs for visit, _ in batch for request in visit.requests)
        scenes = self.runner.open([prepared for _, prepared in batch], image_states=image_states)
        reasoning = self.chat.reasoning.max_reasoning_tokens if self.chat.closing or self.chat.reasoning.thinking else 0
        for parts in zip_longest(*(_rounds(visit.requests, reasoning) for visit, _ in batch), fillvalue=()):
            asked = [(scene, request) for scene, part in zip(scenes, parts, strict=True) for request in part]
            outcomes = Questioning(self.chat, self.runner, asked).run()
            for (scene, request), outcome in zip(asked, outcomes, strict=True):
                costs = [need for need in request.needs if isinstance(need, CostOf) and outcome.error is None]
                outcome.values.update({cost: self._measure(scene, outcome, cost) for cost in costs})
            yield outcomes
            for scene in scenes:
                self.runner.rewind(scene)

    def _measure(self, scene: Any, outcome: Outcome, cost: CostOf) -> Measurement:
        """Collects one kind of evidence again, alone, from where the greedy answer leaves the cache."""
        alone = replace(outcome.request, needs=(cost.need,), reply=outcome.reply)

        def answer() -> None:
            self.runner.rewind(scene)
            talk = Conversation(scene, alone.prompt.turns(), outcome.reply.reasoning)
            self.runner.score([(talk, outcome.reply.tokens)])

        def collect() -> None:
            Questioning(self.chat, self.runner, [(scene, alone)]).run()

        return measure(collect, str(self.model.device), prepare=answer)


def _rounds(requests: Sequence[Request], reasoning_tokens: int) -> Iterator[Sequence[Request]]:
    start = tokens = 0
    for index, request in enumerate(requests):
        replies = 2 + sum(need.count for need in request.needs if isinstance(need, Samples | Candidates))
        cost = replies * (reasoning_tokens + request.prompt.decoding.max_new_tokens)
        if tokens and tokens + cost > ROUND_TOKENS:
            yield requests[start:index]
            start, tokens = index, 0
        tokens += cost
    yield requests[start:]
