"""Methods that learn where an answer stands on the page. They judge the model's answer, and offer one of their own."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from harness.core.calls import Reply
from harness.core.example import RIGHT, Box, Example
from harness.core.hashing import digest
from harness.core.method import Answers, Labelled, Method, Pick, Scores, require_questions, require_trainable
from harness.core.needs import Need, Supervised, TrainSplit
from harness.core.ocr import Ocr, PageText
from harness.core.synthetic import SyntheticQuestion
from harness.core.text import normalize
from harness.methods._fitting import THRESHOLD, blend, fit_logistic, logits, require_fitted, sigmoid, validation_score
from harness.methods._spans import PageLayout, layout_of
from harness.methods.fused import Fused, ModelSignals, inner_folds, training_free

if TYPE_CHECKING:
    from harness.methods._readings import Reading

MOST_JUDGED, LEAST_JUDGED = 8, 0.5
"""So many spans are scored against a gold answer, of those with this likeness to it."""
NEARLY_RIGHT = 0.75
"""A misread span with this likeness to the gold still shows where the answer stands."""
LEAST_REPEATS, MOST_FIELDS = 10, 64
OTHER = 0
"""The field of every question that does not recur."""
JOIN_PENALTY = 3.0
HALFWAY = 1500
"""With so many training questions that do not recur, such a question is judged half by the general regression."""
TRUSTED = 3.0
"""Scales the features that few labels suffice for, so that the penalty holds them back less."""

Marks = Mapping[str, tuple[float, float]]
"""By the text of a span: its label, and its likeness to the gold."""


@dataclass(frozen=True)
class RightSpans(Supervised[Marks]):
    """The labels of the spans that are most like a gold answer. The others count as wrong."""

    kind, after, requires = "right_spans", (Ocr(),), frozenset[str]()  # type: ignore[assignment]

    def from_labels(self, train: TrainSplit) -> list[Marks]:
        near = [*map(_near_gold, train.examples, train.values(Ocr()))]
        asked = [(example, text) for example, own in zip(train.examples, near, strict=True) for text in own]
        labels = iter(train.judge(asked).tolist())
        return [{text: (next(labels), alike) for text, alike in own.items()} for own in near]

    def synthetic(self, question: SyntheticQuestion) -> Marks:
        return {question.gold: (1.0, 1.0)}


def _near_gold(example: Example, page: PageText) -> dict[str, float]:
    layout, near = layout_of(page), dict[str, float]()
    if example.structured or not example.answers:
        return near
    alike = np.max([layout.likeness(gold) for gold in example.answers], axis=0)
    order = alike + np.max([layout.same_digits(gold) for gold in example.answers], axis=0) * (1 - alike) / 2
    for at in np.argsort(-order, kind="stable"):
        if order[at] < LEAST_JUDGED or len(near) == MOST_JUDGED:
            break
        near[layout.spans[at].text] = float(alike[at])
    return near


def _targets(layout: PageLayout, marks: Marks) -> NDArray[np.bool_]:
    """The right spans, or else those that come nearest."""
    nearest = max([NEARLY_RIGHT, *(alike for _, alike in marks.values())])
    right = {text for text, (label, _) in marks.items() if label >= RIGHT}
    texts = right or {text for text, (_, alike) in marks.items() if alike == nearest}
    return np.array([span.text in texts for span in layout.spans], bool)


class SpanMethod(Method):
    """Fits a ranker of spans for each question that recurs, and one for all the others."""

    threshold = THRESHOLD

    def boxes(self, answers: Answers) -> list[Box | None]:
        """Where each of the model's answers is printed, if anything like it is."""
        return [reading.box for reading in self._read(answers)]

    def details(self, answers: Answers) -> dict[str, Scores]:
        """The boxes, with zeros where there is none."""
        corners = np.array([box or (0, 0, 0, 0) for box in self.boxes(answers)], np.float64).reshape(-1, 4)
        return {f"box_{name}": column for name, column in zip(Box._fields, corners.T, strict=True)}

    def _fit_rankers(self, train: Labelled) -> "list[Reading]":
        """Gives each training question as it is read by a ranker that has not seen its group."""
        from harness.methods._ranker import WIDTH, Lesson, fit_ranker
        from harness.methods._readings import Reading

        answers, folds = train.answers, inner_folds(train.groups, self.seed)
        counts = Counter(map(_question_key, answers.questions)).most_common(MOST_FIELDS)
        self.learned["fields"] = sorted(key for key, count in counts if count >= LEAST_REPEATS)
        fields, readings = np.array(self._fields(answers)), {}
        self.learned["rankers"] = np.zeros((1 + len(self.learned["fields"]), WIDTH), np.float32)
        for field in np.unique(fields).tolist():
            rows = np.flatnonzero(fields == field).tolist()
            own = answers.take(rows)
            layouts = [*map(layout_of, own[Ocr()])]
            lessons = [*map(Lesson, layouts, own.questions, map(_targets, layouts, own[RightSpans()]))]
            self.learned["rankers"][field], held_out = fit_ranker(lessons, folds[rows], self.seed)
            for row, lesson, reply in zip(rows, lessons, own.replies, strict=True):
                readings[row] = Reading(lesson.layout, lesson.question, reply, field, held_out[folds[row]])
        return [readings[row] for row in range(len(answers))]

    def _read(self, answers: Answers) -> "list[Reading]":
        from harness.methods._readings import Reading

        require_fitted(self)
        asked = zip(answers[Ocr()], answers.questions, answers.replies, self._fields(answers), strict=True)
        rankers = self.learned["rankers"]
        return [Reading(layout_of(page), text, reply, field, rankers[field]) for page, text, reply, field in asked]

    def _fields(self, answers: Answers) -> list[int]:
        places = {key: place for place, key in enumerate(self.learned["fields"], OTHER + 1)}
        return [places.get(_question_key(question), OTHER) for question in answers.questions]

    def _by_field(self, fields: Sequence[int], features: Scores, own: int = 0) -> Scores:
        """The features, with an intercept for each field, and for each a copy of the first `own` of them."""
        is_field = np.eye(len(self.learned["rankers"]))[list(fields)]
        return np.hstack(
            [features, TRUSTED * is_field, *(is_field * features[:, [column]] / 2 for column in range(own))]
        )

    def _span_features(self, readings: "Sequence[Reading]", trust: Scores | None) -> Scores:
        """A row for each choice of each reading. `trust` is the logit that the model is right, if that counts."""
        rows = [
            [*choice.features, *([] if trust is None else choice.beside_answer(trust[row]))]
            for row, reading in enumerate(readings)
            for choice in reading.choices
        ]
        return self._by_field([each.field for each in readings for _ in each.choices], np.array(rows), own=3)

    def _fit_choices(self, readings: "Sequence[Reading]", marks: Sequence[Marks], trust: Scores | None) -> None:
        pairs = zip(readings, marks, strict=True)
        if labels := [own.get(choice.text, (0.0,))[0] for reading, own in pairs for choice in reading.choices]:
            self.learned["choices"] = _regress(self._span_features(readings, trust), np.array(labels))

    def _best_spans(self, readings: "Sequence[Reading]", trust: Scores | None) -> list[Pick]:
        """On a page with no text it is the empty answer, with no confidence."""
        nothing = Pick(Reply(""), 0.0)
        if "choices" not in self.learned or not any(reading.choices for reading in readings):
            return [nothing] * len(readings)
        sure = iter(sigmoid(logits(self._span_features(readings, trust), self.learned["choices"])).tolist())
        picks = ([Pick(Reply(each.text), next(sure), box=each.box) for each in own.choices] for own in readings)
        return [max(own, key=lambda pick: pick.confidence, default=nothing) for own in picks]


class OcrOnly(SpanMethod):
    """Learns from OCR alone where the answer stands, and trusts the model's answer if it is what is printed there."""

    name = "ocr_only"
    control = True

    penalties: tuple[PositiveFloat, ...] = Field(default=(10.0, 3.0, 1.0, 0.3), min_length=1)

    def needs(self) -> tuple[Need[Any], ...]:
        return Ocr(), RightSpans()

    def fit(self, train: Labelled, validation: Labelled) -> None:
        require_trainable(self, train, validation)
        readings = self._fit_rankers(train)
        trials = _regress_path(self._features(readings), train.labels, self.penalties)
        held_out = self._features(self._read(validation.answers))
        scores = [validation_score(sigmoid(logits(held_out, each)), validation.labels) for each in trials]
        best = min(range(len(trials)), key=lambda trial: scores[trial].loss)
        settings = {"penalty": self.penalties[best], "fields": len(self.learned["fields"])}
        self.learned.update(joined=trials[best], diagnostics=scores[best].diagnostics(settings, trials=len(trials)))
        self._fit_choices(readings, train.answers[RightSpans()], None)

    def score(self, answers: Answers) -> Scores:
        return sigmoid(logits(self._features(self._read(answers)), self.learned["joined"]))

    def picks(self, answers: Answers) -> list[Pick]:
        return self._best_spans(self._read(answers), None)

    def _features(self, readings: "Sequence[Reading]") -> Scores:
        rows = np.array([[*each.place, *each.agreement] for each in readings])
        return self._by_field([each.field for each in readings], rows, own=2)


class Grounded(SpanMethod, Fused):
    """Joins fused's signals with the OCR text that matches the answer, and with where such answers stand."""

    name = "grounded"

    def needs(self) -> tuple[Need[Any], ...]:
        return (*super().needs(), Ocr(), RightSpans())

    def fit(self, train: Labelled, validation: Labelled) -> None:
        """The model may be always wrong, or always right: the page still teaches where the answer is."""
        require_questions(self, train, "train")
        require_questions(self, validation, "validation")
        signals, readings = self.fit_signals(train, validation), self._fit_rankers(train)
        self.learned["general_share"] = HALFWAY / (HALFWAY + sum(each.field == OTHER for each in readings))
        self.learned.update(
            {name: _regress(each, train.labels) for name, each in self._joins(signals, readings).items()}
        )
        self._fit_choices(readings, train.answers[RightSpans()], self._trust(signals, readings))
        found = self.learned["diagnostics"]
        score = validation_score(self.score(validation.answers), validation.labels)
        settings = found["settings"] | {"fields": len(self.learned["fields"])}
        self.learned["diagnostics"] = score.diagnostics(settings, **found["budget"])

    def score(self, answers: Answers) -> Scores:
        return sigmoid(self._trust(self.signals(answers), self._read(answers)))

    def picks(self, answers: Answers) -> list[Pick]:
        """The model's answer, unless a span is likelier to be right on a familiar kind of question."""
        signals, readings = self.signals(answers), self._read(answers)
        trust, picks = self._trust(signals, readings), []
        known = zip(readings, sigmoid(trust).tolist(), self._unknown(signals, readings), strict=True)
        for (reading, confidence, unknown), span in zip(known, self._best_spans(readings, trust), strict=True):
            better = unknown < 0.5 and span.confidence > confidence
            picks.append(span if better else Pick(reading.reply, confidence, box=reading.box))
        return picks

    def _joins(self, signals: ModelSignals, readings: "Sequence[Reading]") -> dict[str, Scores]:
        """The features of three regressions, each of which relies on less of what training showed."""
        fields = [each.field for each in readings]
        general = TRUSTED * np.column_stack([training_free(signals.tokens), [each.printed for each in readings]])
        particular = np.hstack([[[*each.place, *each.agreement] for each in readings], signals.tokens])
        placed = self._by_field(fields, np.hstack([particular, general]), own=2)
        return {
            "with_probes": np.hstack([placed, signals.probes]),
            "with_place": placed,
            "general": self._by_field(fields, general),
        }

    def _trust(self, signals: ModelSignals, readings: "Sequence[Reading]") -> Scores:
        """The logit that the model's answer is right."""
        found = {name: logits(each, self.learned[name]) for name, each in self._joins(signals, readings).items()}
        placed = blend(found["with_probes"], found["with_place"], signals.unfamiliar)
        least = [self.learned["general_share"] * (each.field == OTHER) for each in readings]
        return blend(placed, found["general"], np.maximum(self._unknown(signals, readings), least))

    def _unknown(self, signals: ModelSignals, readings: "Sequence[Reading]") -> Scores:
        """From 0 to 1: how little its ranker knows of where each question's answer stands."""
        taught = self.learned["rankers"].any(axis=1)
        fields = np.array([each.field for each in readings])
        return np.where(taught[fields], (fields == OTHER) * signals.unfamiliar, 1.0)


def _question_key(question: str) -> str:
    return digest(normalize(question))[:12]


def _regress(features: Scores, labels: Scores) -> Scores:
    return _regress_path(features, labels, [JOIN_PENALTY])[0]


def _regress_path(features: Scores, labels: Scores, penalties: Sequence[float]) -> list[Scores]:
    return fit_logistic(features, labels, penalties, tol=1e-5, max_iter=1000)
