"""Linear probes and token statistics, joined by a logistic regression. It needs one greedy pass and no samples."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat

from harness.core.evidence import HiddenStates, Need, TokenEntropies, TokenLogprobs, VisualAttention
from harness.core.method import Answers, Labelled, Method, Scores
from harness.methods._checks import require_fitted, require_trainable
from harness.methods._selection import THRESHOLD
from harness.methods.layer_range import Depths


class Fused(Method):
    """Linear probes on states and attention, joined with token statistics, on which it leans for unfamiliar inputs."""

    name = "fused"
    threshold = THRESHOLD

    evidence: Literal["internals", "logprobs"] = "internals"
    depths: Depths = (0.4, 0.85)
    """The part of the model whose states are read, as shares of its depth."""
    penalties: tuple[PositiveFloat, ...] = Field(default=(0.3, 0.1, 0.03, 0.01), min_length=1)
    """The probes' L2 penalties to try, per feature."""

    def needs(self) -> tuple[Need[Any], ...]:
        inside = (TokenEntropies(), HiddenStates(), VisualAttention())
        return (TokenLogprobs(), *(inside if self.evidence == "internals" else ()))

    def reduced(self) -> Self | None:
        return self.model_copy(update={"evidence": "logprobs"}) if self.evidence == "internals" else None

    def fit(self, train: Labelled, validation: Labelled) -> None:
        require_trainable(self, train, validation)
        from harness.methods._fusion import fit_fusion

        self.learned.update(fit_fusion(self, train, validation))

    def score(self, answers: Answers) -> Scores:
        require_fitted(self)
        from harness.methods._fusion import fused_confidence

        return fused_confidence(self, answers)
