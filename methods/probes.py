"""Small classifiers on the model's hidden states and attention (LRP, equations 9 to 15)."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from harness.core.calls import Features
from harness.core.evidence import HiddenStates, PromptAttention, PromptState, VisualAttention
from harness.core.method import Answers, Labelled, Scores, require_trainable
from harness.core.needs import Need
from harness.methods._fitting import (
    THRESHOLD,
    NetworkMethod,
    Standardiser,
    best_first,
    require_fitted,
    validation_score,
)

if TYPE_CHECKING:
    from harness.methods._networks import Network

THIRDS = ("early_layers", "middle_layers", "late_layers")


class Probe(NetworkMethod):
    """A network on one kind of evidence."""

    threshold = THRESHOLD
    log: ClassVar[bool] = False
    """Whether the evidence is put on a log scale."""
    per_layer: ClassVar[bool] = False
    """Whether each layer of the evidence has a member of the network to itself."""

    width: PositiveInt = 32
    depth: int = Field(default=4, ge=2)

    @abstractmethod
    def needs(self) -> tuple[Need[Features]]: ...

    def pad_to(self) -> int | None:
        """The greatest length of the evidence's first axis, where that varies by question."""
        return None

    def network(self, standardiser: Standardiser) -> "Network":
        from harness.methods._networks import Mlp

        return Mlp(standardiser, self.width, self.depth, members=len(standardiser.mean) if self.per_layer else 1)

    def voters(self, probabilities: Scores, labels: Scores) -> list[int]:
        """The members of the network to keep, given their [members, questions] output on validation."""
        return [0]

    def describe(self, probabilities: Scores, labels: Scores) -> dict[str, Any]:
        """Further diagnostics, from the same output."""
        return {}

    def fit(self, train: Labelled, validation: Labelled) -> None:
        require_trainable(self, train, validation)
        from harness.methods._networks import train_grid

        (need,) = self.needs()
        standardiser = Standardiser.fit(train.answers[need], log=self.log, pad_to=self.pad_to())
        splits = ((split.answers[need], split.labels) for split in (train, validation))
        trials, budget = train_grid(self, lambda: self.network(standardiser), *splits)
        voters = [self.voters(trial.probabilities, validation.labels) for trial in trials]
        scores = [
            validation_score(median_vote(trial.probabilities[members]), validation.labels)
            for trial, members in zip(trials, voters, strict=True)
        ]
        best = trials[index := best_first(scores)[0]]
        found = scores[index].diagnostics(best.setting.model_dump(), **budget)
        found |= self.describe(best.probabilities, validation.labels)
        self.learned.update(best.learned, voters=voters[index], diagnostics=found)

    def score(self, answers: Answers) -> Scores:
        return median_vote(self.members(answers)[self.learned["voters"]])

    def members(self, answers: Answers) -> Scores:
        """[members, questions]"""
        require_fitted(self)
        standardiser = Standardiser(self.learned["mean"], self.learned["gain"], self.log, padded=bool(self.pad_to()))
        return self.network(standardiser).load(self.learned).probabilities(answers[self.needs()[0]])


class EnsembleProbe(Probe):
    """One MLP per layer of the model, of which the best on validation vote."""

    per_layer = True

    top_layers: PositiveInt = 5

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
    log = True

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

    def pad_to(self) -> int:
        return self.max_positions

    def network(self, standardiser: Standardiser) -> "Network":
        from harness.methods._networks import Encoder

        return Encoder(standardiser, self.width, self.depth, self.heads)


class VisualAttentionProbe(Probe):
    """An MLP on how much each head attends to the image."""

    name = "visual_attention"
    log = True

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
    log = True

    def needs(self) -> tuple[VisualAttention]:
        return (VisualAttention(),)
