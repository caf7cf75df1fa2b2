"""Turns a run's replies into answers, and its answers into the labels that methods learn from."""

from collections.abc import Sequence

from harness.core.errors import QuestionError
from harness.core.example import Example, Failure
from harness.core.text import is_refusal
from harness.scoring import extraction
from harness.scoring.scorers import find_scorer


class Labeller:
    """Both steps take a batch, and give one value or `Failure` per item, in order."""

    def __init__(self, scorer_name: str) -> None:
        self.scorer = find_scorer(scorer_name)

    def extract(self, replies: Sequence[tuple[Example, str]]) -> list[str | Failure]:
        return [extraction.extract_answer(reply, example.question) for example, reply in replies]

    def label(self, answers: Sequence[tuple[Example, str]]) -> list[float | Failure]:
        """A label in [0, 1] for each extracted answer."""
        return [self._label(example, answer) for example, answer in answers]

    def identity(self) -> dict[str, object]:
        """All that decides the labels, for a result's fingerprint."""
        return {
            "scorer": self.scorer.name,
            "scorer_version": self.scorer.version,
            "extractor": "rules",
            "extractor_version": extraction.VERSION,
        }

    def _label(self, example: Example, answer: str) -> float | Failure:
        golds = _accepted_answers(example)
        if golds and is_refusal(answer) and not any(map(is_refusal, golds)):
            return 0.0
        try:
            return self.scorer.score(answer, golds, example.columns)
        except QuestionError as error:
            return Failure(example.id, "judge", str(error))


def _accepted_answers(example: Example) -> list[str]:
    """Each gold, also as extraction would leave it: else no reply could reach "Acme Ltd."."""
    extracted = (extraction.extract_answer(" ".join(gold.split()), example.question) for gold in example.answers)
    return list(dict.fromkeys((*example.answers, *extracted)))
