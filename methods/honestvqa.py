"""HonestVQA (algorithm 1): a head on the frozen model's states re-weights its candidate answers."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from itertools import zip_longest
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from harness.core.candidates import CandidateLabels, Candidates, Marked
from harness.core.method import Answers, Labelled, Pick, Scores, require_trainable
from harness.methods._fitting import NetworkMethod, Standardiser, best_first, require_fitted, validation_score
from harness.methods.logprob import AnswerSpace
from harness.metrics import tune_threshold

if TYPE_CHECKING:
    from harness.methods._honest_head import HonestHead, Row


class HonestVqa(NetworkMethod):
    """The frozen answer's probability, after a head trained for alignment and contrast re-weights the candidates."""

    name = "honestvqa"

    alpha: NonNegativeFloat = 1.0
    beta: NonNegativeFloat = 0.5
    margin: NonNegativeFloat = 0.3
    lambda_1: NonNegativeFloat = 1.0
    lambda_2: NonNegativeFloat = 0.7
    delta: NonNegativeFloat = 0.4
    tau_1: float = Field(default=0.8, ge=0, le=1)
    tau_2: NonNegativeFloat = 0.5
    alternatives: PositiveInt = 5
    width: int = Field(default=32, ge=2)

    def needs(self) -> tuple[Candidates, Marked]:
        return Candidates(self.alternatives), Marked(Candidates(self.alternatives))

    def fit(self, train: Labelled, validation: Labelled) -> None:
        require_trainable(self, train, validation)
        from harness.methods._networks import train_grid

        rows, held_out = self._rows(train.answers, train.answers[self.needs()[1]]), self._rows(validation.answers)
        standardiser = Standardiser.fit([state for _, states, _ in rows for state in states])
        splits = (rows, train.labels), (held_out, validation.labels)
        trials, budget = train_grid(self, lambda: self._head(standardiser), *splits)
        labels, confidences = validation.labels, [trial.probabilities[0] for trial in trials]
        scores = [validation_score(each, labels, tune_threshold(each, labels)) for each in confidences]
        best = trials[index := best_first(scores)[0]]
        found = scores[index].diagnostics(best.setting.model_dump(), **budget)
        found |= {"train_loss": best.train_losses, "triplets": best.network.triplets}
        self.learned.update(best.learned, diagnostics=found)
        self.learned.update(_principal_axes(self._calibrated(train.answers)[1]))

    def score(self, answers: Answers) -> list[float]:
        return [float(np.exp(space.logprobs[0])) for space in self._calibrated(answers)[0]]

    def picks(self, answers: Answers) -> list[Pick]:
        candidates = answers[self.needs()[0]]
        return [
            Pick(own[space.places[int(space.logprobs[:-1].argmax())]], space.confidence, AnswerSpace.of(own).confidence)
            for own, space in zip(candidates, self._calibrated(answers)[0], strict=True)
        ]

    def details(self, answers: Answers) -> Mapping[str, Scores]:
        """C and U before and after, and the frozen answer's embedding on the train split's two principal axes."""
        after, embeddings = self._calibrated(answers)
        before = [AnswerSpace.of(own) for own in answers[self.needs()[0]]]
        x, y = ((embeddings - self.learned["centre"]) @ self.learned["axes"]).T
        return {
            "base_confidence": np.array([space.confidence for space in before]),
            "base_entropy": np.array([space.entropy for space in before]),
            "confidence": np.array([space.confidence for space in after]),
            "entropy": np.array([space.entropy for space in after]),
            "embedding_x": x,
            "embedding_y": y,
        }

    def _calibrated(self, answers: Answers) -> tuple[list[AnswerSpace], Scores]:
        require_fitted(self)
        head = self._head(Standardiser(self.learned["mean"], self.learned["gain"]))
        return head.load(self.learned).calibrate(self._rows(answers))

    def _head(self, standardiser: Standardiser) -> "HonestHead":
        from harness.methods._honest_head import HonestHead, HonestLoss

        loss = HonestLoss(**self.model_dump(include={field.name for field in fields(HonestLoss)}))
        return HonestHead(standardiser, self.width, loss)

    def _rows(self, answers: Answers, marks: Sequence[CandidateLabels] = ()) -> "list[Row]":
        return [
            (space := AnswerSpace.of(own), [own[place].state for place in space.places], marked)
            for own, marked in zip_longest(answers[self.needs()[0]], marks)
        ]


def _principal_axes(embeddings: Scores) -> dict[str, Scores]:
    centre = embeddings.mean(0)
    return {"centre": centre, "axes": np.linalg.eigh((embeddings - centre).T @ (embeddings - centre))[1][:, :-3:-1]}
