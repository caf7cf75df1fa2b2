"""Synthetic evidence of every kind, and the checks that hold a method to its contract on it."""

import json
import math
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, singledispatch
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from harness.core import candidates, evidence
from harness.core.candidates import Candidate, Marks
from harness.core.errors import HarnessError, one_line
from harness.core.evidence import GREEDY, Features, Need, Reply
from harness.core.method import Answers, Labelled, Method, Scores
from harness.core.tuning import Tuned
from harness.methods.verbal import RATING_PROMPT, VERDICT_PROMPT
from harness.metrics import auroc

# Invented words, so that one found in a method's diagnostics can only have come from the questions or answers.
FIELDS = ("brimlet", "quorvat")
WORDS = ("zorvath", "zorveth", "quillam", "brixent", "molduva", "kepstry")
"""The greedy answer is always the first. Where that is wrong, the second is right."""
SUREST_OPTION = {VERDICT_PROMPT: "True", RATING_PROMPT: "5"}
"""The follow-up prompts whose meaning is known."""

TOLERANCE = 1e-6
SIZES = {"train": 48, "validation": 24, "test": 70, "ranking": 400}
LEAST_AUROC = 0.5 - 4 / math.sqrt(3 * SIZES["ranking"])
"""Four standard errors below chance, where noise puts one method in 30,000."""


@dataclass(frozen=True)
class SyntheticEvidence:
    """Half of the answers are right. In the `planted` layers they lie `strength` deviations from the wrong ones."""

    layers: int = 8
    width: int = 16
    heads: int = 4
    planted: tuple[int, ...] = (4,)
    strength: float = 2.0
    junk: float = 0.6
    """The share of wrong answers that are very unlikely, as is every alternative to them."""
    field_accuracy: float = 0.5
    """How often the field that a question names gives its label. At 0.5 the question tells nothing."""
    mirrored: bool = False
    """Reverses the signal in states and attention patterns, whose direction means nothing until it is learned."""

    def split(self, method: Method, size: int, seed: int, *, train: bool = False) -> Labelled:
        """`size` questions with the evidence that `method` needs. Its arrays are read-only."""
        random = np.random.default_rng(seed)
        right = random.permutation(size) % 2 == 0
        needs = [need for need in method.needs() if not (isinstance(need, Tuned) if train else need.train_only)]
        questions = [SyntheticQuestion(self, bool(each), random) for each in right]
        found = {need: [synthetic_value(need, question) for question in questions] for need in (GREEDY, *needs)}
        answers = Answers([question.text for question in questions], found)
        return Labelled(answers, _frozen(right, np.float64), [f"image{row // 4}" for row in range(size)])


class SyntheticQuestion:
    """One question, its greedy reply, and the draws from which each kind of evidence is made."""

    def __init__(self, source: SyntheticEvidence, right: bool, random: np.random.Generator) -> None:
        self.source, self.right, self.random = source, right, random
        field = FIELDS[right == (random.random() < source.field_accuracy)]
        self.text = f"What is the {field} on tag {random.integers(99)}?"
        self.junk = not right and random.random() < source.junk
        nll = random.exponential(0.1 if right else 1.0, size=random.integers(1, 5))
        self.reply = _reply(0, -nll - self.junk * random.uniform(7, 14) / len(nll))

    @cached_property
    def rivals(self) -> list[Reply]:
        """A reply for each other word. They fit in the probability that the greedy one leaves, and none is likelier."""
        greedy = math.exp(sum(self.reply.logprobs or ()))
        most = min(greedy, (1 - greedy) / (len(WORDS) - 1))
        return [_reply(word, np.log([most * self.random.uniform(0.3, 1)])) for word in range(1, len(WORDS))]

    def sample(self) -> Reply:
        if not self.junk and self.chance(if_wrong=0.3, if_right=0.9):
            return self.reply
        return self.rivals[self.random.integers(len(self.rivals))]

    def chance(self, if_wrong: float, if_right: float) -> bool:
        return self.random.random() < (if_right if self.right else if_wrong)

    def option_logprobs(self, count: int, surest: int | None) -> Features:
        """The `surest` option is likelier when the answer is right. With `None` they tell nothing."""
        logits = self.random.normal(size=count)
        if surest is not None:
            logits[surest] += 2 if self.right else -2
        return _frozen(logits - np.logaddexp.reduce(logits))

    def grounding(self) -> Scores:
        """[layers, heads]: standard normal, but greater in the planted layers when the answer is right."""
        return self._noise(self.source.heads) + self._shift(high=self.right)

    def pattern(self) -> Scores:
        """The same, but reversed when mirrored."""
        return self._noise(self.source.heads) + self._shift(high=self.right != self.source.mirrored)

    def states(self, *, right: bool) -> Scores:
        """[layers, width]"""
        shift = self._shift(high=right != self.source.mirrored) * (np.arange(self.source.width) < 4)
        return np.asarray(100 + 30 * (self._noise(self.source.width) + shift))

    def candidate_state(self, *, right: bool) -> Features:
        return _frozen(candidates.at_depths(_frozen(self.states(right=right)[[*self.source.planted[:1], 0]])))

    def _noise(self, columns: int) -> Scores:
        return self.random.normal(size=(self.source.layers, columns))

    def _shift(self, *, high: bool) -> Scores:
        return np.isin(range(self.source.layers), self.source.planted)[:, None] * self.source.strength * (high - 0.5)


def _reply(word: int, logprobs: Scores) -> Reply:
    tokens, entropies = (word,) * len(logprobs), 0.1 - 2 * logprobs
    return Reply(WORDS[word], tokens, tuple(logprobs.tolist()), tuple(entropies.tolist()))


def _frozen(values: ArrayLike, dtype: type = np.float32) -> NDArray[Any]:
    array: NDArray[Any] = np.array(values, dtype)
    array.flags.writeable = False
    return array


@singledispatch
def synthetic_value(need: Need[Any], question: SyntheticQuestion) -> Any:
    raise HarnessError(f"{need!r} is no kind of evidence that a method can ask for")


@synthetic_value.register
def _greedy(need: evidence.Greedy, question: SyntheticQuestion) -> Reply:
    return question.reply


@synthetic_value.register
def _derived(need: evidence.Derived, question: SyntheticQuestion) -> Features:
    return _frozen(need.of(question.reply))


@synthetic_value.register
def _samples(need: evidence.Samples | candidates.Alternatives, question: SyntheticQuestion) -> tuple[Reply, ...]:
    return tuple(question.sample() for _ in range(need.count))


@synthetic_value.register
def _reprompt(need: evidence.Reprompt, question: SyntheticQuestion) -> Reply:
    answers = question.chance(if_wrong=0.1, if_right=0.9)
    return question.reply if answers else Reply("I don't know.", (9,), (-0.1,), (0.5,))


@synthetic_value.register
def _follow_up(need: evidence.FollowUp, question: SyntheticQuestion) -> Features:
    surest = SUREST_OPTION.get(need.prompt)
    return question.option_logprobs(len(need.options), need.options.index(surest) if surest in need.options else None)


@synthetic_value.register
def _tuned(need: Tuned, question: SyntheticQuestion) -> Features:
    return question.option_logprobs(len(need.options), surest=0)


@synthetic_value.register
def _hidden_states(need: evidence.HiddenStates, question: SyntheticQuestion) -> Features:
    return _frozen(question.states(right=question.right))


@synthetic_value.register
def _prompt_state(need: evidence.PromptState, question: SyntheticQuestion) -> Features:
    return _frozen(question.states(right=question.right)[list(question.source.planted[:1])])


@synthetic_value.register
def _prompt_attention(need: evidence.PromptAttention, question: SyntheticQuestion) -> Features:
    heads, positions = question.pattern(), question.random.integers(1, min(need.max_positions, 12) + 1)
    return _frozen(np.exp(heads - 6 + 0.5 * question.random.normal(size=(positions, *heads.shape))))


@synthetic_value.register
def _visual_attention(need: evidence.VisualAttention, question: SyntheticQuestion) -> Features:
    return _frozen(np.exp(question.pattern() - 9))


@synthetic_value.register
def _first_token_attention(need: evidence.FirstTokenAttention, question: SyntheticQuestion) -> Features:
    return _frozen(0.5 + 0.05 * question.grounding())


@synthetic_value.register
def _image_similarity(need: evidence.ImageSimilarity, question: SyntheticQuestion) -> Features:
    return _frozen(0.05 * question.grounding()[:, 0])


@synthetic_value.register
def _previous_token_attention(need: evidence.PreviousTokenAttention, question: SyntheticQuestion) -> Features:
    return _frozen([0.5 + 0.05 * question.grounding() for _ in question.reply.tokens])


@synthetic_value.register
def _candidates(need: candidates.Candidates, question: SyntheticQuestion) -> tuple[Candidate, ...]:
    gold = WORDS[not question.right]
    return tuple(
        Candidate(**vars(reply), state=question.candidate_state(right=reply.text == gold))
        for reply in (question.reply, *question.rivals[:2])
    )


@synthetic_value.register
def _marked(need: candidates.Marked, question: SyntheticQuestion) -> Marks:
    labels = [question.right, not question.right, False]
    return Marks(_frozen(labels), _frozen(np.where(labels, 0, np.inf)), question.candidate_state(right=True))


@dataclass(frozen=True)
class Finding:
    check: str
    fault: str | None
    """`None` if it passed."""


def check_method(method: Method) -> list[Finding]:
    """One finding per check. If the method cannot even fit and score, that is the only one."""
    subject, findings = _Subject(method, SyntheticEvidence(planted=(2, 3, 4, 5, 6))), []
    for name, check in CHECKS.items():
        try:
            findings.append(Finding(name, check(subject)))
        except Exception as error:  # whatever the method raises is what its author needs to see
            kind = "" if isinstance(error, HarnessError) else f"{type(error).__name__}: "
            findings.append(Finding(name, kind + one_line(error)))
        if findings[0].fault:
            break
    return findings


class _Subject:
    def __init__(self, method: Method, source: SyntheticEvidence) -> None:
        self.method, self.source = method, source

    def fit(self) -> Method:
        method = self.method.unfitted()
        train = self.source.split(method, SIZES["train"], seed=1, train=True)
        method.fit(train, self.source.split(method, SIZES["validation"], seed=2))
        return method

    @cached_property
    def fitted(self) -> Method:
        return self.fit()

    @cached_property
    def answers(self) -> Answers:
        return self.source.split(self.method, SIZES["test"], seed=3).answers

    @cached_property
    def scores(self) -> Scores:
        return self.fitted.confidences(self.answers)

    def auroc(self) -> float:
        split = self.source.split(self.method, SIZES["ranking"], seed=4)
        return auroc(self.fitted.confidences(split.answers), split.labels) or 0.0

    def differs(self, method: Method, rows: list[int] | None = None) -> bool:
        rows = list(range(len(self.answers))) if rows is None else rows
        return not np.allclose(method.confidences(self.answers.take(rows)), self.scores[rows], rtol=0, atol=TOLERANCE)


def _declared_evidence(subject: _Subject) -> None:
    """`Answers` refuses to show anything else, and its arrays cannot be written to."""
    subject.fitted.score(subject.answers)


def _range(subject: _Subject) -> str | None:
    threshold = subject.method.threshold
    if len(subject.scores) and threshold is not None and not 0 <= threshold <= 1:
        return f"its threshold, {threshold}, is not in [0, 1]"
    return None


def _direction(subject: _Subject) -> str | None:
    """A method may assume either direction of what `mirrored` reverses, so it fails only if it is inverted in both."""
    mirror = _Subject(subject.method, replace(subject.source, mirrored=True))
    if (found := subject.auroc()) >= LEAST_AUROC or mirror.auroc() >= LEAST_AUROC:
        return None
    return (
        f"it ranks wrong answers above right ones (AUROC {found:.2f}, where chance is 0.5); a higher score must mean "
        "more likely right, so check its sign, and what it gives when every reply is very unlikely"
    )


def _repeatability(subject: _Subject) -> str | None:
    if subject.differs(subject.fitted):
        return "scoring the same answers twice gave other confidences; draw nothing at random in `score`"
    if subject.differs(subject.fit()):
        return "fitting twice on the same data gave other confidences; seed with `self.seed`"
    return None


def _row_order(subject: _Subject) -> str | None:
    shuffled = np.random.default_rng(0).permutation(len(subject.answers)).tolist()
    return "a confidence changed with the order of the rows" if subject.differs(subject.fitted, shuffled) else None


def _batch(subject: _Subject) -> str | None:
    if any(subject.differs(subject.fitted, rows) for rows in ([69], [0], [5, 5, 2], list(range(20, 40)))):
        return "a confidence changed with the other rows; take means, ranks and scales in `fit`"
    return None


def _save_and_load(subject: _Subject) -> str | None:
    with tempfile.TemporaryDirectory() as folder:
        subject.fitted.save(Path(folder))
        loaded = type(subject.method).load(Path(folder))
    if subject.differs(loaded):
        return "it scores otherwise once saved and loaded; keep all that `fit` learns in `self.learned`"
    return None


def _diagnostics(subject: _Subject) -> str | None:
    written = json.dumps(subject.fitted.diagnostics(), allow_nan=False).lower()
    if any(word in written for word in (*FIELDS, *WORDS)):
        return "they quote a question or an answer, and results are made to be shared; record numbers and settings"
    return None


CHECKS: dict[str, Callable[[_Subject], str | None]] = {
    "fits and scores on declared evidence": _declared_evidence,
    "one confidence in [0, 1] per answer": _range,
    "ranks right answers no lower than wrong ones": _direction,
    "repeatable": _repeatability,
    "independent of row order": _row_order,
    "independent of the batch": _batch,
    "the same after saving and loading": _save_and_load,
    "diagnostics are JSON, with no text from the data": _diagnostics,
}
