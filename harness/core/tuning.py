"""Evidence from a fine-tuned copy of the model, and what the fine-tuning is given."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from harness.core.calls import Features, Reply
from harness.core.example import Example, Prompt
from harness.core.needs import Need, Tensors, decode_json, encode_json
from harness.core.synthetic import SyntheticQuestion


@dataclass(frozen=True)
class Recipe:
    """LoRA on every linear layer of the language model's attention and MLP blocks."""

    rank: int
    learning_rate: float
    max_epochs: int
    max_steps: int | None
    patience: int
    batch_size: int
    seed: int


@dataclass(frozen=True)
class Adapter:
    id: str
    """A digest of the weights."""
    weights: Mapping[str, Features] = field(compare=False, repr=False)
    training: Mapping[str, Any] = field(compare=False, repr=False)
    """JSON values: the budget that was used, and the losses along the way."""
    seconds: float = field(compare=False)

    def encode(self) -> Tensors:
        about = {"id": self.id, "training": self.training, "seconds": self.seconds}
        return {"adapter": encode_json(about), **{f"weight.{name}": each for name, each in self.weights.items()}}

    @classmethod
    def decode(cls, tensors: Tensors) -> "Adapter":
        weights = {name.removeprefix("weight."): each for name, each in tensors.items() if name != "adapter"}
        return cls(**decode_json(tensors["adapter"]), weights=weights)


@dataclass(frozen=True)
class Tuned(Need[Features]):
    """[2]: the log-probability of each option, under an adapter that learned to say the first when right.

    The harness trains that adapter on each train split, which does not hold this evidence.
    """

    options: tuple[str, str]
    prompt: str | None
    """A second turn, which the options answer. With `None` they continue the reply, which is then learned too."""
    recipe: Recipe
    adapter: Adapter | None = None
    """Set by the harness."""

    kind, about_answer, requires = "tuned", True, {"fine_tuning"}

    def settings(self) -> dict[str, Any]:
        adapter = self.adapter and self.adapter.id
        return {"options": self.options, "prompt": self.prompt, "recipe": asdict(self.recipe), "adapter": adapter}

    def budget(self, train: Sequence[Example]) -> tuple[int, float]:
        """The most steps of one training, and its forward and backward passes over an image."""
        recipe = self.recipe
        most = recipe.max_epochs * math.ceil(len(train) / recipe.batch_size)
        steps = min(most, recipe.max_steps or most)
        return steps, recipe.max_epochs * len({example.media for example in train}) * steps / max(most, 1)

    def synthetic(self, question: SyntheticQuestion) -> Features:
        return question.option_logprobs(len(self.options), surest=0)


def tuned_among(needs: Iterable[Need[Any]]) -> list[Tuned]:
    return [need for need in needs if isinstance(need, Tuned)]


class TrainingExample(NamedTuple):
    prompt: Prompt
    reply: Reply
    label: float


@dataclass(frozen=True)
class FineTuneJob:
    """All that decides an adapter."""

    need: Tuned
    train: Sequence[TrainingExample]
    validation: Sequence[TrainingExample]

    def identity(self) -> dict[str, object]:
        def listed(examples: Sequence[TrainingExample]) -> list[object]:
            return [(prompt.identity(), reply.text, reply.tokens, label) for prompt, reply, label in examples]

        return {"need": self.need.identity(), "train": listed(self.train), "validation": listed(self.validation)}
