"""HonestVQA (algorithm 1): a head on the frozen model's states re-weights its candidate answers."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from harness.core.candidates import Candidates, Marked
from harness.core.method import Answers, Labelled, Method, Pick, Scores
from harness.methods._checks import require_fitted, require_trainable
from harness.methods._features import FeatureLayout, Standardiser
from harness.methods._selection import GRID, GridPoint, best_first, validation_score
from harness.methods.logprob import AnswerSpace
from harness.metrics import tune_threshold

if TYPE_CHECKING:
    from harness.methods._honest_head import Calibrated


class HonestVqa(Method):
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
    grid: tuple[GridPoint, ...] = Field(default=GRID, min_length=1)
    max_epochs: PositiveInt = 12
    patience: PositiveInt = 3
    batch_size: PositiveInt = 64

    def needs(self) -> tuple[Candidates, Marked]:
        return Candidates(self.alternatives), Marked(Candidates(self.alternatives))

    def fit(self, train: Labelled, validation: Labelled) -> None:
        require_trainable(self, train, validation)
        from harness.methods._honest_head import HonestObjective, LossSettings, initial_head, with_spaces
        from harness.methods._networks import Schedule

        need, marked = self.needs()
        asked, held_out = (with_spaces(split.answers[need]) for split in (train, validation))
        standardiser = Standardiser.fit(
            FeatureLayout(), [own[place].state for own, space in asked for place in space.places]
        )
        objective = HonestObjective(LossSettings.of(self), standardiser, asked, train.answers[marked], held_out)
        rng = np.random.default_rng(self.seed % 2**64)
        initial = initial_head(standardiser.mean.size, self.width, rng)
        schedule = Schedule(self.name, self.max_epochs, self.patience, self.batch_size)
        trials, budget = schedule.run(objective, initial, self.grid, validation.labels, rng)
        confidences = [trial.probabilities[0] for trial in trials]
        scores = [
            validation_score(each, validation.labels, tune_threshold(each, validation.labels)) for each in confidences
        ]
        best = trials[chosen := best_first(scores)[0]]
        diagnostics = {
            "budget": budget,
            "settings": best.setting.model_dump(),
            "validation": scores[chosen]._asdict(),
            "train_loss": best.train_losses,
            "triplets": objective.triplets.get(best, 0),
        }
        self.learned.update(best.to_save(), mean=standardiser.mean, gain=standardiser.gain, diagnostics=diagnostics)
        self.learned.update(_principal_axes(self._calibrated(train.answers).embeddings))

    def score(self, answers: Answers) -> list[float]:
        return [float(np.exp(space.logprobs[0])) for space in self._calibrated(answers).spaces]

    def picks(self, answers: Answers) -> list[Pick]:
        candidates = answers[self.needs()[0]]
        return [
            Pick(own[space.places[int(space.logprobs[:-1].argmax())]], space.confidence, AnswerSpace.of(own).confidence)
            for own, space in zip(candidates, self._calibrated(answers).spaces, strict=True)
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

    def _calibrated(self, answers: Answers) -> "Calibrated":
        require_fitted(self)
        from harness.methods._honest_head import calibrate

        return calibrate(self.learned, answers[self.needs()[0]])


def _principal_axes(embeddings: Scores) -> dict[str, Scores]:
    centre = embeddings.mean(0)
    return {"centre": centre, "axes": np.linalg.eigh((embeddings - centre).T @ (embeddings - centre))[1][:, :-3:-1]}
