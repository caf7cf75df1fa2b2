"""Takes images in batches, and their questions in rounds of bounded size."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, zip_longest
from typing import Any

import torch

from harness.core.errors import QuestionError
from harness.core.evidence import ImageSimilarity, Samples
from harness.models.base import Outcome, Request, Visit
from harness.models.hf.chat import Chat
from harness.models.hf.questioning import Questioning
from harness.models.hf.runner import Runner

ROUND_TOKENS = 4096
"""The most that one image's replies may add up to in a round, unless one question needs more."""

Prepared = list[tuple[Visit, Any]]


class Engine:
    def __init__(self, chat: Chat, runner: Runner[Any]) -> None:
        self.chat, self.runner = chat, runner

    def collect(self, visits: Iterable[Visit], batch_size: int) -> Iterator[list[Outcome]]:
        remaining = iter(visits)
        with ThreadPoolExecutor(max_workers=1) as loader:
            upcoming = loader.submit(self._prepare, list(islice(remaining, batch_size)))
            while batch := upcoming.result():
                upcoming = loader.submit(self._prepare, list(islice(remaining, batch_size)))
                for visit, prepared in batch:
                    if isinstance(prepared, QuestionError):
                        yield [Outcome(request, error=str(prepared)) for request in visit.requests]
                yield from self._work([pair for pair in batch if not isinstance(pair[1], QuestionError)])

    def _prepare(self, visits: Sequence[Visit]) -> Prepared:
        batch: Prepared = []
        for visit in visits:
            try:
                batch.append((visit, self.runner.prepare(visit.media)))
            except QuestionError as error:
                batch.append((visit, error))
        return batch

    @torch.inference_mode()
    def _work(self, batch: Prepared) -> Iterator[list[Outcome]]:
        image_states = any(
            ImageSimilarity() in request.needs for visit, _ in batch for request in visit.requests
        )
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
