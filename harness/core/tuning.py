"""Evidence from a fine-tuned copy of the model, and what the fine-tuning is given."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from harness.core.evidence import Features, Need, Reply
from harness.core.example import Prompt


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
    kind = "tuned"

    def identity(self) -> dict[str, object]:
        own = {"options": self.options, "prompt": self.prompt, "recipe": asdict(self.recipe)}
        return {"kind": self.kind, "version": self.version, **own, "adapter": self.adapter and self.adapter.id}


class Lesson(NamedTuple):
    prompt: Prompt
    reply: Reply
    label: float


@dataclass(frozen=True)
class Course:
    """All that decides an adapter."""

    need: Tuned
    train: Sequence[Lesson]
    validation: Sequence[Lesson]

    def identity(self) -> dict[str, object]:
        def listed(lessons: Sequence[Lesson]) -> list[object]:
            return [(prompt.identity(), reply.text, reply.tokens, label) for prompt, reply, label in lessons]

        return {"need": self.need.identity(), "train": listed(self.train), "validation": listed(self.validation)}
