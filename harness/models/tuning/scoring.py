"""Collects `Tuned` evidence."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain

import torch

from harness.core.cost import CostOf
from harness.core.errors import QuestionError
from harness.core.evidence import Reply
from harness.core.example import Prompt
from harness.core.tuning import Tuned
from harness.models.base import Outcome, Request, Visit
from harness.models.hf.batching import out_of_memory
from harness.models.measuring import measure
from harness.models.tuning.student import Student

QUESTIONS_AT_ONCE = 16


def collect(student: Student, visits: Iterable[Visit]) -> Iterator[list[Outcome]]:
    """All the requests are for one adapter."""
    remaining = iter(visits)
    if (first := next(remaining, None)) is None:
        return
    need = next(need for need in first.requests[0].needs if isinstance(need, Tuned))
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
        for cost in (each for each in outcome.request.needs if isinstance(each, CostOf)):
            alone = partial(_options, student, need, pair)
            outcome.values[cost] = measure(alone, str(student.model.device))
    return outcomes


def _options(student: Student, need: Tuned, pair: tuple[Prompt, Reply]) -> torch.Tensor:
    return student.read(need, [pair])[0].options.cpu()
