"""Small classifiers on the model's hidden states and attention (LRP, equations 9 to 15)."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from harness.core.evidence import Features, HiddenStates, Need, PromptAttention, PromptState, VisualAttention
from harness.core.method import Answers, Labelled, Method, Scores
from harness.methods._checks import require_fitted, require_trainable
from harness.methods._features import FeatureLayout, Standardiser
from harness.methods._selection import GRID, THRESHOLD, GridPoint, best_first, validation_score

if TYPE_CHECKING:
    from harness.methods._networks import GridTrial, Network

THIRDS = ("early_layers", "middle_layers", "late_layers")


class Probe(Method):
    """A network on one kind of evidence, trained at each point of a grid and chosen on validation."""

    threshold = THRESHOLD

    width: PositiveInt = 32
    depth: int = Field(default=4, ge=2)
    grid: tuple[GridPoint, ...] = Field(default=GRID, min_length=1)
    max_epochs: PositiveInt = 12
    patience: PositiveInt = 3
    """A trial stops after this many epochs without progress on validation."""
    batch_size: PositiveInt = 64

    @abstractmethod
    def needs(self) -> tuple[Need[Features]]: ...

    def layout(self) -> FeatureLayout:
        return FeatureLayout(log=isinstance(self.needs()[0], VisualAttention))

    def network(self) -> "Network":
        from harness.methods._networks import Mlp

        return Mlp(self.width, self.depth)

    def voters(self, probabilities: Scores, labels: Scores) -> list[int]:
        """The members of the network to keep, given their [members, questions] output on validation."""
        return [0]

    def describe(self, probabilities: Scores, labels: Scores) -> dict[str, Any]:
        """Further diagnostics, from the same output."""
        return {}

    def fit(self, train: Labelled, validation: Labelled) -> None:
        require_trainable(self, train, validation)
        (need,) = self.needs()
        standardiser = Standardiser.fit(self.layout(), train.answers[need])
        trials, budget = self._train(standardiser, train, validation)
        voters = [self.voters(trial.probabilities, validation.labels) for trial in trials]
        scores = [
            validation_score(median_vote(trial.probabilities[members]), validation.labels)
            for trial, members in zip(trials, voters, strict=True)
        ]
        best = best_first(scores)[0]
        self.learned.update(
            trials[best].to_save(),
            mean=standardiser.mean,
            gain=standardiser.gain,
            voters=voters[best],
            diagnostics={
                "budget": budget,
                "settings": trials[best].setting.model_dump(),
                "validation": scores[best]._asdict(),
                **self.describe(trials[best].probabilities, validation.labels),
            },
        )

    def score(self, answers: Answers) -> Scores:
        return median_vote(self.members(answers)[self.learned["voters"]])

    def members(self, answers: Answers) -> Scores:
        """[members, questions]"""
        require_fitted(self)
        from harness.methods._networks import predict, saved_weights

        (need,) = self.needs()
        learned = self.learned
        batches = Standardiser(self.layout(), learned["mean"], learned["gain"]).batches(answers[need])
        return predict(self.network(), saved_weights(learned), batches)

    def _train(
        self, standardiser: Standardiser, train: Labelled, validation: Labelled
    ) -> "tuple[list[GridTrial], dict[str, int]]":
        from harness.methods._networks import Classification, LabelledRows, Schedule

        (need,) = self.needs()
        objective = Classification(
            self.network(), standardiser, LabelledRows(train.answers[need], train.labels), validation.answers[need]
        )
        schedule = Schedule(self.name, self.max_epochs, self.patience, self.batch_size)
        rng = np.random.default_rng(self.seed % 2**64)
        return schedule.run(objective, objective.initial(rng), self.grid, validation.labels, rng)


class EnsembleProbe(Probe):
    """One MLP per layer of the model, of which the best on validation vote."""

    top_layers: PositiveInt = 5

    def network(self) -> "Network":
        from harness.methods._networks import Mlp

        return Mlp(self.width, self.depth, per_layer=True)

    def voters(self, probabilities: Scores, labels: Scores) -> list[int]:
        return best_first([validation_score(layer, labels) for layer in probabilities])[: self.top_layers]

    def describe(self, probabilities: Scores, labels: Scores) -> dict[str, Any]:
        return {
            "layers": self.voters(probabilities, labels),
            "layer_scores": [validation_score(layer, labels).a_acc for layer in probabilities],
        }

    def layer_confidences(self, answers: Answers) -> Scores:
        return self.members(answers)

    def details(self, answers: Answers) -> Mapping[str, Scores]:
        """For each third of the model, the share of its layers whose probe alone would answer."""
        thirds = np.array_split(self.members(answers) >= THRESHOLD, len(THIRDS))
        return {name: votes.mean(axis=0) for name, votes in zip(THIRDS, thirds, strict=True) if len(votes)}


def median_vote(probabilities: Scores) -> Scores:
    """The median of [voters, questions]. It reaches 0.5 exactly when at least half of the voters do.

    For that to hold with an even number of voters, it is the upper of the middle two.
    """
    return np.asarray(np.sort(probabilities, axis=0)[len(probabilities) // 2])


class ConcatHidden(Probe):
    """An MLP on the answer's hidden states from all layers."""

    name = "concat_hidden"

    def needs(self) -> tuple[HiddenStates]:
        return (HiddenStates(),)


class ConcatAttention(Probe):
    """A transformer on the answer's attention to each part of the prompt."""

    name = "concat_attention"

    width: PositiveInt = 16
    heads: PositiveInt = 1
    max_positions: PositiveInt = 64

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) should be a multiple of heads ({self.heads})")
        return self

    def needs(self) -> tuple[PromptAttention]:
        return (PromptAttention(self.max_positions),)

    def layout(self) -> FeatureLayout:
        return FeatureLayout(log=True, pad_to=self.max_positions)

    def network(self) -> "Network":
        from harness.methods._networks import Encoder

        return Encoder(self.width, self.depth, self.heads)


class VisualAttentionProbe(Probe):
    """An MLP on how much each head attends to the image."""

    name = "visual_attention"

    def needs(self) -> tuple[VisualAttention]:
        return (VisualAttention(),)


class PromptProbe(Probe):
    """An MLP on the state at the end of the prompt, before any of the answer is written."""

    name = "prompt_probe"

    def needs(self) -> tuple[PromptState]:
        return (PromptState(),)


class EnsembleHidden(EnsembleProbe):
    """The vote of the best layers' MLPs, each on one layer's hidden state."""

    name = "ensemble_hidden"

    def needs(self) -> tuple[HiddenStates]:
        return (HiddenStates(),)


class EnsembleAttention(EnsembleProbe):
    """The vote of the best layers' MLPs, each on one layer's attention to the image."""

    name = "ensemble_attention"

    def needs(self) -> tuple[VisualAttention]:
        return (VisualAttention(),)
