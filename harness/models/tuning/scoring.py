"""Collects `Tuned` evidence."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain

import torch

from harness.core.calls import Reply
from harness.core.errors import QuestionError
from harness.core.example import Prompt
from harness.core.tuning import Tuned, tuned_among
from harness.models.hf.batching import out_of_memory
from harness.models.measuring import measure
from harness.models.requests import ImageRequests, Outcome, Request
from harness.models.tuning.student import Student

QUESTIONS_AT_ONCE = 16


def collect(student: Student, visits: Iterable[ImageRequests]) -> Iterator[list[Outcome]]:
    """All the requests are for one adapter."""
    remaining = iter(visits)
    if (first := next(remaining, None)) is None:
        return
    need = tuned_among(first.requests[0].needs)[0]
    with student.adapted(need):
        for visit in chain([first], remaining):
            for start in range(0, len(visit.requests), QUESTIONS_AT_ONCE):
                requests = visit.requests[start : start + QUESTIONS_AT_ONCE]
                try:
                    yield _score(student, need, requests)
                except (QuestionError, RuntimeError, MemoryError) as error:
                    if not (isinstance(error, QuestionError) or out_of_memory(error)):
                        raise
                    cause = str(error) if isinstance(error, QuestionError) else f"{visit.media.name}: out of memory"
                    yield [Outcome(request, error=cause) for request in requests]


@torch.no_grad()
def _score(student: Student, need: Tuned, requests: Sequence[Request]) -> list[Outcome]:
    outcomes = [Outcome(request) for request in requests]
    asked = [(outcome.request.prompt, outcome.reply) for outcome in outcomes]
    for outcome, pair, reading in zip(outcomes, asked, student.read(need, asked), strict=True):
        outcome.values[need] = reading.options.cpu().numpy()
        if not reading.options.isfinite().all():
            outcome.error = "the fine-tuned model's numbers overflowed; lower learning_rate"
        if outcome.request.timed:
            outcome.costs[need] = measure(partial(_options, student, need, pair), str(student.model.device))
    return outcomes


def _options(student: Student, need: Tuned, pair: tuple[Prompt, Reply]) -> torch.Tensor:
    return student.read(need, [pair])[0].options.cpu()
