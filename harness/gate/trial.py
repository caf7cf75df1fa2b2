"""Splits the labelled documents, and has each one answered as `apply` would, by a fit that has not seen it."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from harness.core.errors import HarnessError
from harness.core.example import Failure, Split
from harness.core.hashing import unit_hash
from harness.core.method import Method, Pick
from harness.core.progress import counted
from harness.evaluate.dataset import EvalSet
from harness.evaluate.fit import Fitted, fit_method
from harness.gate.answers import Answer, best_of, on_page, pages_to_ask, picks_of
from harness.gate.certificate import NotCertifiedError
from harness.gate.claims import ScoredAnswers
from harness.gate.familiarity import UNFAMILIAR, Familiarity
from harness.gate.labelled import BLANK, GateData, LabelledQuestion, WhollyRight, labelled_pages
from harness.gate.pages import Page
from harness.gate.questions import Question
from harness.gate.values import same_value
from harness.methods._spans import likeness

FOLDS = 4
VALIDATION = 6
"""Of the documents that a fit has, one in so many is for the method's own choices."""
LEAST_DOCUMENTS = 2 * FOLDS
NEAR = 0.85


@dataclass(frozen=True)
class Splits:
    places: Mapping[str, int]
    """Each labelled group's, in a seeded order. The first ones calibrate."""
    calibration: int
    fits: Sequence[Mapping[str, Split]]
    """One for each fold, and then the gate's own. Calibration is `test` in all, which no fitting sees."""

    @classmethod
    def of(cls, questions: Sequence[LabelledQuestion], share: float, seed: int) -> Self:
        labelled = {each.example.group for each in questions if not each.is_correction}
        if len(labelled) < LEAST_DOCUMENTS:
            raise NotCertifiedError(
                f"a gate needs {LEAST_DOCUMENTS} labelled documents at the very least, not {len(labelled)}"
            )
        order = sorted(labelled, key=lambda group: unit_hash("gate", seed, group))
        fitting = order[(calibration := min(math.ceil(share * len(order)), len(order) - FOLDS)) :]
        corrected: dict[str, Split] = {each.example.group: "train" for each in questions if each.is_correction}
        fits = []
        for fold in range(FOLDS + 1):
            seen = enumerate(group for at, group in enumerate(fitting) if at % FOLDS != fold)
            own: dict[str, Split] = {group: "train" if at % VALIDATION else "validation" for at, group in seen}
            fits.append({group: own.get(group, "test") for group in order} | corrected)
        return cls({group: place for place, group in enumerate(order)}, calibration, fits)

    @property
    def ratio(self) -> float:
        return self.calibration / (len(self.places) - self.calibration)

    def fold(self, question: LabelledQuestion) -> int | None:
        """Of the fit that is scored on it. A correction is a hard case, so it says nothing of the others."""
        if (place := self.places.get(question.example.group)) is None:
            return None
        return FOLDS if place < self.calibration else (place - self.calibration) % FOLDS


class Trial:
    def __init__(self, data: GateData, splits: Splits, eval_set: EvalSet, types: Mapping[str, str]) -> None:
        self.data, self.splits, self.eval_set, self.types = data, splits, eval_set, types
        self._unscored: dict[str, Failure] = {}
        self.rows = {example.id: row for row, example in enumerate(eval_set.examples)}
        self.by_fold: dict[int | None, list[LabelledQuestion]] = defaultdict(list)
        for each in data.questions:
            if each.on_pages().keys() <= self.rows.keys():
                self.by_fold[splits.fold(each)].append(each)
        fitting = sorted((each for fold in range(FOLDS) for each in self.by_fold[fold]), key=self._place)
        if not fitting or not self.by_fold[FOLDS]:
            raise HarnessError("too many questions failed, so there is nothing to fit a gate on")
        documents = {each.example.media: each.pages for each in fitting}
        self.familiarity, self._unfamiliar = Familiarity.fit([*documents.values()], labelled_pages(fitting))

    @property
    def kinds(self) -> list[Question]:
        """The questions that calibration has, with their types."""
        kinds = dict.fromkeys(each.kind for each in self.by_fold[FOLDS])
        return [kind.model_copy(update={"type": self.types[kind.field]}) for kind in kinds]

    @property
    def documents(self) -> dict[str, int]:
        uses: dict[str, Sequence[int | None]] = {"fitting": range(FOLDS), "calibration": [FOLDS], "corrections": [None]}
        groups = {use: {each.example.group for fold in own for each in self.by_fold[fold]} for use, own in uses.items()}
        return {use: len(own) for use, own in groups.items() if own}

    @property
    def unscored(self) -> list[Failure]:
        """Of the answers so far that `apply` would have given."""
        return [*self._unscored.values()]

    def selection(self, method: Method) -> ScoredAnswers:
        folds = counted(range(FOLDS), "Fitting on each fold", "fit")
        return self._scored(
            [pair for fold in folds for pair in self._answers(fit_method(method, self.eval_set, fold), fold)]
        )

    def calibration(self, fitted: Fitted) -> ScoredAnswers:
        return self._scored(self._answers(fitted, FOLDS))

    def _place(self, question: LabelledQuestion) -> int:
        return self.splits.places[question.example.group]

    def _checked(self, page: Page, fold: int) -> Page:
        if fold == FOLDS:
            return self.familiarity.checked(page)
        return replace(page, cause=UNFAMILIAR) if page in self._unfamiliar else page

    def _answers(self, fitted: Fitted, fold: int) -> list[tuple[LabelledQuestion, Answer]]:
        rows = [self.rows[name] for each in self.by_fold[fold] for name in each.on_pages()]
        picks, found = iter(picks_of(fitted.method, fitted.view(self.eval_set.take(rows)))), []
        for each in self.by_fold[fold]:
            own: dict[object, Pick] = {page.media: next(picks) for page in each.pages}
            pages = pages_to_ask([self._checked(page, fold) for page in each.pages], self.familiarity.most_pages)
            found.append(
                (each, best_of([on_page(own[page.media], page, self.types[each.kind.field]) for page in pages]))
            )
        return found

    def _is_wrong(self, question: LabelledQuestion, answer: Answer, has_full_marks: bool) -> bool:
        """To give no value where there is none is right, though that is never accepted."""
        if (golds := question.example.answers) is BLANK:
            return answer.value is not None
        return not has_full_marks or same_value(answer.printed, golds, self.types[question.kind.field]) is False

    def _scored(self, answered: Sequence[tuple[LabelledQuestion, Answer]]) -> ScoredAnswers:
        """A question that is repeated on the very same document counts once, as wrong if any is."""
        judge = WhollyRight(self.eval_set.variant.task, self.eval_set.variant.labeller, (), unscored=self._unscored)
        labels = judge.label([(each.example, answer.printed) for each, answer in answered])
        wrong = [
            self._is_wrong(each, answer, label == 1) for (each, answer), label in zip(answered, labels, strict=True)
        ]
        worst = {answered[row][0].example.prompt: row for row in sorted(range(len(wrong)), key=wrong.__getitem__)}
        kept, files = [answered[row] for row in sorted(worst.values())], dict[object, int]()
        return ScoredAnswers(
            confidence=np.array([answer.confidence for _, answer in kept], np.float64),
            wrong=np.array(wrong, bool)[sorted(worst.values())],
            group=np.array([self._place(each) for each, _ in kept], np.intp),
            file=np.array([files.setdefault(each.example.media, len(files)) for each, _ in kept], np.intp),
            field=np.array([each.kind.field for each, _ in kept], str),
            blank=np.array([each.example.answers is BLANK for each, _ in kept], bool),
            near=np.array([likeness(answer.printed, each.example.answers[0]) >= NEAR for each, answer in kept], bool),
            cause=np.array([answer.cause or "" for _, answer in kept], str),
        )
