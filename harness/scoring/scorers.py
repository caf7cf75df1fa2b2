"""The rules that turn a prediction and its gold answers into a score: 1 is right, and 0 or less is wrong."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rapidfuzz.distance import Levenshtein

from harness.core.errors import HarnessError, QuestionError, unknown_name
from harness.core.registry import plugin_modules
from harness.core.text import normalize
from harness.scoring import ocrbench
from harness.scoring.choices import score_choice
from harness.scoring.fields import same_field
from harness.scoring.overlap import word_overlap

MAX_CHARACTERS = 100_000
ANLS_FLOOR = 0.5

Columns = Mapping[str, Any]
Rule = Callable[[str, Sequence[str], Columns], float]


@dataclass(frozen=True)
class Scorer:
    name: str
    version: int
    """Raise it when the same inputs would now get another score."""
    rule: Rule
    reads_boxes: Callable[[Columns], bool] = lambda _columns: False
    """Whether a row's reply holds boxes. If they are in pixels, give the row `box_frame: [width, height]`."""
    plain_golds: bool = False
    """Whether it takes the best over golds of plain text, so that adding another wording of one does no harm."""

    def score(self, prediction: str, answers: Sequence[str], columns: Columns | None = None) -> float:
        """`columns` holds what else the row gives its scorer."""
        golds = [answers] if isinstance(answers, str) else answers
        check_scorable(prediction, golds)
        return self.rule(prediction, golds, columns or {})


def check_scorable(prediction: str, golds: Sequence[str]) -> None:
    if not golds:
        raise QuestionError("there is no gold answer to score against")
    if any(len(text) > MAX_CHARACTERS for text in (prediction, *golds)):
        raise QuestionError(f"an answer is over the limit of {MAX_CHARACTERS:,} characters")


def _best_over_golds(compare: Callable[[str, str], float]) -> Rule:
    return lambda prediction, answers, _columns: float(max(compare(prediction, gold) for gold in answers))


def _best_in_field(compare: Callable[[str, str, Columns], float]) -> Rule:
    return lambda prediction, answers, columns: float(max(compare(prediction, gold, columns) for gold in answers))


def _exact(prediction: str, gold: str) -> bool:
    return normalize(prediction) == normalize(gold)


def _anls(prediction: str, gold: str) -> float:
    """As in DocVQA's script, the distance is between the tidied texts but the length is of the raw ones."""
    distance = Levenshtein.distance(" ".join(prediction.lower().split()), " ".join(gold.lower().split()))
    similarity = 1 - distance / max(len(prediction.upper()), len(gold.upper()), 1)
    return similarity if similarity >= ANLS_FLOOR else 0.0


SCORERS = {
    scorer.name: scorer
    for scorer in (
        Scorer("anls", 1, _best_over_golds(_anls), plain_golds=True),
        Scorer("choice", 2, score_choice),
        Scorer("exact", 2, _best_over_golds(_exact), plain_golds=True),
        Scorer("field", 2, _best_in_field(same_field), plain_golds=True),
        Scorer("judge", 2, _best_in_field(word_overlap), plain_golds=True),
        Scorer("ocrbench_v2", 1, ocrbench.score, reads_boxes=ocrbench.reads_boxes),
    )
}


def find_scorers(include_path: Iterable[Path | str] = ()) -> dict[str, Scorer]:
    """The built-in ones, and every `Scorer` that a plugin's module holds."""
    found = dict(SCORERS)
    for module in plugin_modules(include_path):
        for scorer in (value for value in vars(module).values() if isinstance(value, Scorer)):
            if found.setdefault(scorer.name, scorer) is not scorer:
                raise HarnessError(f"two scorers are named {scorer.name!r}; rename the one in {module.__file__}")
    return dict(sorted(found.items()))


def find_scorer(name: str, include_path: Iterable[Path | str] = ()) -> Scorer:
    if name not in (known := find_scorers(include_path)):
        raise unknown_name("scorer", name, known)
    return known[name]
