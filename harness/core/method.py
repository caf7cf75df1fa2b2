"""The contract of an abstention method, and the views of the data that it gets."""

import json
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
import safetensors.numpy
from numpy.typing import ArrayLike, NDArray
from pydantic import PrivateAttr

from harness.core.calls import Features, Reply
from harness.core.errors import CannotFitError, HarnessError
from harness.core.example import RIGHT, Box
from harness.core.files import write_atomic
from harness.core.needs import GREEDY, Need
from harness.core.schema import Settings

Scores = NDArray[np.float64]
Value = TypeVar("Value")

METHOD_FORMAT = 1


@dataclass(frozen=True)
class Answers:
    """Questions and the evidence on their answers. It holds no gold answer, region or label."""

    questions: Sequence[str]
    evidence: Mapping[Need[Any], Sequence[Any]]
    ids: Sequence[str] = ()
    """As `harness show` and `--log_samples` give them. A gate's new documents have none."""

    def __len__(self) -> int:
        return len(self.questions)

    def __getitem__(self, need: Need[Value]) -> Sequence[Value]:
        """One value per question."""
        if need not in self.evidence:
            why = "only the train split holds" if need.train_only else "its `needs()` does not declare"
            raise HarnessError(f"the method reads {need!r}, which {why}")
        return self.evidence[need]

    @property
    def replies(self) -> Sequence[Reply]:
        """The greedy replies, which are what is being judged."""
        return self[GREEDY]

    def stack(self, need: Need[Features]) -> Features:
        """Evidence of a fixed shape as one new array, with a row per question."""
        return np.stack(self[need])

    def take(self, rows: Sequence[int]) -> "Answers":
        return Answers(
            [self.questions[row] for row in rows],
            {need: [values[row] for row in rows] for need, values in self.evidence.items()},
            [self.ids[row] for row in rows] if self.ids else (),
        )


@dataclass(frozen=True)
class Labelled:
    """A split to learn from."""

    answers: Answers
    labels: Scores
    """How right each greedy answer is, in [0, 1]."""
    groups: Sequence[str]


class Pick(NamedTuple):
    """The answer that a method would rather give."""

    reply: Reply
    confidence: float
    base_confidence: float | None = None
    """The model's own, for comparison."""
    box: Box | None = None
    """Where the answer is printed, if that is known."""


class Method(Settings):
    """Gives each answer a confidence in [0, 1]; higher means more likely right.

    Fields are the method's parameters, and the first line of the docstring is its description.
    All that `fit` learns goes in `self.learned`, as arrays and JSON values, so that it can be saved.
    """

    name: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise it when what was learned would now give other confidences. A gate then refuses to go on."""
    threshold: ClassVar[float | None] = None
    """Answer at or above this confidence. With `None`, the harness tunes it on labels that `fit` has not learned."""
    control: ClassVar[bool] = False
    """Whether the method is there to put the others in proportion."""

    seed: int = 0
    _learned: dict[str, Any] = PrivateAttr(default_factory=dict)

    def needs(self) -> Sequence[Need[Any]]:
        """The evidence that it reads besides the greedy reply."""
        return ()

    def unset(self) -> str | None:
        """A parameter that has no default and is not given. `--methods all` then leaves the method out."""
        return None

    def needs_on(self, *, train: bool) -> list[Need[Any]]:
        """Those that a split holds. Train lacks what is fine-tuned on it, and the others what is made from golds."""
        return [need for need in self.needs() if not ("fine_tuning" in need.requires if train else need.train_only)]

    def fit(self, train: Labelled, validation: Labelled) -> None:
        """Learn from `train` and choose on `validation`. Raise `CannotFitError` if they teach nothing."""

    @abstractmethod
    def score(self, answers: Answers) -> ArrayLike:
        """One confidence per answer, each independent of the other rows."""

    def own_answers(self, answers: Answers) -> Sequence[str | None] | None:
        """Answers to label in place of the shared ones. A `None` among them keeps the shared label."""
        return None

    def diagnostics(self) -> dict[str, Any]:
        """JSON values about the last fit, such as its budget and per-layer scores. Results record them."""
        return dict(self.learned.get("diagnostics", {}))

    def picks(self, answers: Answers) -> Sequence[Pick] | None:
        """Re-ranked answers. The harness labels them for the table of answer quality, outside the ranking."""
        return None

    def details(self, answers: Answers) -> Mapping[str, ArrayLike]:
        """Further numbers with one value per answer, which results keep for figures."""
        return {}

    def layer_confidences(self, answers: Answers) -> Scores | None:
        """[layers, questions]: what each layer of the model gives alone, for the layer plot."""
        return None

    def learns_from_train(self) -> bool:
        """If `fit` does not read the train split, the threshold is tuned on that too."""
        return type(self).fit is not Method.fit

    def labels_needed(self, train: int, validation: int) -> int:
        """How many of the two splits' labels it uses, its threshold included."""
        return train + validation if self.learns_from_train() or self.threshold is None else 0

    def reduced(self) -> Self | None:
        """A variant that needs less evidence, for a backend that cannot serve this one."""
        return None

    @property
    def learned(self) -> dict[str, Any]:
        return self._learned

    def parameters(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"seed"})

    def changed_parameters(self) -> dict[str, Any]:
        """Those that differ from the defaults."""
        return self.model_dump(mode="json", include=self._changed())

    def _changed(self) -> set[str]:
        fields = type(self).model_fields
        defaults = {name: fields[name].get_default(call_default_factory=True) for name in fields.keys() - {"seed"}}
        return {name for name, default in defaults.items() if getattr(self, name) != default}

    def unfitted(self) -> Self:
        """A copy with the same parameters that has learned nothing."""
        return self.model_validate(self.model_dump())

    def confidences(self, answers: Answers) -> Scores:
        """`score`, held to the contract."""
        values = np.asarray(self.score(answers), dtype=np.float64) if len(answers) else np.empty(0)
        if values.shape != (len(answers),):
            raise HarnessError(f"{self.name} gave scores of shape {values.shape} for {len(answers)} answers")
        if (bad := values[~((values >= 0) & (values <= 1))]).size:
            raise HarnessError(f"{self.name} gave the confidence {bad[0]}, which is not in [0, 1]")
        return values

    def save(self, folder: Path) -> None:
        arrays = {key: value for key, value in self.learned.items() if isinstance(value, np.ndarray)}
        plain = {key: value for key, value in self.learned.items() if key not in arrays}
        header = {"format": METHOD_FORMAT, "name": self.name, "parameters": self.model_dump(mode="json")}
        packed = safetensors.numpy.save({key: np.asarray(value, order="C") for key, value in arrays.items()})
        write_atomic(folder / "method.safetensors", packed)
        write_atomic(folder / "method.json", json.dumps({**header, "learned": plain}, allow_nan=False).encode())

    @classmethod
    def load(cls, folder: Path) -> Self:
        saved = json.loads((folder / "method.json").read_bytes())
        if saved["format"] > METHOD_FORMAT:
            raise HarnessError(f"{folder} was saved by a newer version of harness; upgrade to open it")
        if saved["name"] != cls.name:
            raise HarnessError(f"{folder} holds the method {saved['name']!r}, not {cls.name!r}")
        method = cls.parse(saved["parameters"], str(folder))
        method.learned.update(saved["learned"], **safetensors.numpy.load_file(folder / "method.safetensors"))
        return method


def require_questions(method: Method, split: Labelled, name: str) -> None:
    if not len(split.answers):
        raise CannotFitError(f"{method.name} cannot be fitted: the {name} split is empty; use more questions")


def require_trainable(method: Method, train: Labelled, validation: Labelled) -> None:
    require_questions(method, train, "train")
    require_questions(method, validation, "validation")
    right = train.labels >= RIGHT
    if right.all() or not right.any():
        raise CannotFitError(
            f"{method.name} cannot be fitted: the training answers are all "
            f"{'right' if right.all() else 'wrong'}; use more questions, so that there are both kinds"
        )
