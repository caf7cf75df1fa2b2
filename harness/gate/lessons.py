"""A task's questions and labels, made as a gate will meet them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from harness.core.example import Example
from harness.evaluate.answer_set import AnswerSet
from harness.gate.record import MAX_FIELDS, Question

WHOLLY = 1 - 1e-9
BLANK = ("(blank)",)


def question_of(example: Example) -> Question:
    text = example.prompt.bare_question
    return Question(
        field=example.tags.get("field") or text,
        text=text,
        instruction=example.instruction,
        decoding=example.decoding,
        structured=example.structured,
    )


def as_applied(examples: Sequence[Example], *, fill_blanks: bool) -> list[Example]:
    """A gate has no OCR words from a dataset, and asks every field on every document, printed there or not."""
    examples = [replace(example, words=()) for example in examples]
    kinds = {question_of(example): example for example in examples}
    if not fill_blanks or len(kinds) > MAX_FIELDS:
        return examples
    labelled = {(example.media, question_of(example)) for example in examples}
    blanks = [
        replace(kind, id=f"{own.id}/blank/{number}", group=own.group, media=media, answers=BLANK, region=None)
        for media, own in {example.media: example for example in examples}.items()
        for number, (question, kind) in enumerate(kinds.items())
        if (media, question) not in labelled
    ]
    return [*examples, *blanks]


def wholly_right(answer_set: AnswerSet) -> AnswerSet:
    """Labels become 0 or 1. A question that is repeated on a copy of its image counts once, as wrong if any copy is."""
    right = (answer_set.labels >= WHOLLY) & np.array([each.answers is not BLANK for each in answer_set.examples], bool)
    worst = {answer_set.examples[row].prompt: row for row in np.argsort(~right, kind="stable").tolist()}
    return replace(answer_set, labels=right.astype(np.float64)).take(sorted(worst.values()))
