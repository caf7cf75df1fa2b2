"""Collect, label, and collect again: all the frozen model's work, before any method is fitted."""

import math
from collections import Counter
from collections.abc import Sequence

from harness.core.candidates import Candidates, Marked
from harness.core.evidence import AttentionMap, Internal
from harness.core.example import Example
from harness.core.progress import log
from harness.core.tuning import Tuned
from harness.evaluate.answer_set import AnswerSet, Sitting, label_answers
from harness.evaluate.cost import costed_needs
from harness.evaluate.folds import make_folds
from harness.evaluate.marking import anchor_of, mark
from harness.evaluate.quality import can_be_grounded
from harness.evaluate.study import Study


def answer_all(study: Study, sittings: Sequence[Sitting]) -> list[AnswerSet]:
    """The model is loaded once for all of them."""
    declared = dict.fromkeys(need for entrant in study.entrants for need in entrant.method.needs())
    marked = [need for need in declared if isinstance(need, Marked)]
    needs = [need for need in declared if not isinstance(need, Marked | Tuned)] + [need.candidates for need in marked]
    clean = [sitting for sitting in sittings if sitting.perturbation is None]
    wants = {example.prompt: list(needs) for sitting in sittings for example in sitting.task.examples}
    for sitting in clean:
        examples = sitting.task.examples
        for example in filter(can_be_grounded, examples if _is_grounded(study) else ()):
            wants[example.prompt].append(AttentionMap())
        for row in _trained_rows(examples, sitting) if marked else ():
            wants[examples[row].prompt].append(anchor_of(examples[row]))
    costed = dict.fromkeys(need for entrant in study.entrants for need in costed_needs(entrant.method) if need in needs)
    timed = [([example.prompt for example in sitting.task.examples], need) for sitting in clean for need in costed]
    if any(isinstance(need, Tuned) for need in declared):
        study.collector.backend.expect_fine_tuning()
    evidence = study.collector.collect(wants, timed)
    return [_finish(label_answers(sitting, evidence, needs), marked) for sitting in sittings]


def _is_grounded(study: Study) -> bool:
    """Attention maps ride along whenever some method has the answers read again."""
    needs = (need for entrant in study.entrants for need in entrant.method.needs())
    return any(isinstance(need, Internal | Candidates) for need in needs) and not study.collector.backend.refusal(
        AttentionMap()
    )


def announce_fine_tuning(study: Study) -> None:
    """What it will cost, before anything is spent."""
    for entrant in study.entrants:
        for need in (need for need in entrant.method.needs() if isinstance(need, Tuned)):
            recipe, steps, passes = need.recipe, 0, 0.0
            for sitting in study.sittings.values():
                examples = sitting.task.examples
                for fold in make_folds([example.group for example in examples], sitting.splits):
                    train = fold.rows("train")
                    most = recipe.max_epochs * math.ceil(len(train) / recipe.batch_size)
                    steps += (own := min(most, recipe.max_steps or most))
                    passes += recipe.max_epochs * len({examples[row].media for row in train}) * own / max(most, 1)
            log.info(
                "%s fine-tunes %d adapter(s) unless they are stored: up to about %d steps, "
                "with %d forward and backward passes over an image. --methods fast leaves it out",
                entrant.method.name,
                len(study.sittings) * study.config.folds,
                steps,
                passes,
            )


def _trained_rows(examples: Sequence[Example], sitting: Sitting) -> list[int]:
    folds = make_folds([example.group for example in examples], sitting.splits)
    return sorted({row for fold in folds for row in fold.rows("train")})


def _finish(answer_set: AnswerSet, marked: Sequence[Marked]) -> AnswerSet:
    for cause, count in Counter(failure.cause for failure in answer_set.failures).items():
        log.warning("Failed (%d question%s): %s", count, "s"[: count - 1], cause)
    if answer_set.sitting.perturbation is None:
        for need in marked:
            answer_set.marks[need] = mark(answer_set.take(_trained_rows(answer_set.examples, answer_set.sitting)), need)
    return answer_set
