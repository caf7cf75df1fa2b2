"""`harness check-method` passes every built-in method, and finds each kind of fault."""

import numpy as np
import pytest

import harness
from harness.core.evidence import HiddenStates, TokenLogprobs
from harness.core.method import Method


@pytest.mark.parametrize("name", harness.find_methods())
def test_every_built_in_method_passes(name, cli):
    brief = [f"--method_args={name}.max_epochs=1"] if "max_epochs" in harness.find_methods()[name].model_fields else []
    done = cli("check-method", name, *brief)
    assert (done.status, done.out.count(" ok ")) == (0, 8), done.out


class Sound(Method):
    name = "faulty"

    def needs(self):
        return [TokenLogprobs()]

    def score(self, answers):
        return np.exp([logprobs.sum(dtype=float) for logprobs in answers[TokenLogprobs()]])


def scoring(change):
    return type("Faulty", (Sound,), {"score": lambda self, answers: change(Sound.score(self, answers), answers)})


def recording(note):
    def fit(self, train, validation):
        self.learned["diagnostics"] = {"note": note(train.answers)}

    return type("Faulty", (Sound,), {"fit": fit})


class Forgetful(Sound):
    _scale: float = 1.0

    def fit(self, train, validation):
        self._scale = train.labels.mean()

    def score(self, answers):
        return self._scale * super().score(answers)


class Unseeded(Sound):
    def fit(self, train, validation):
        self.learned["scale"] = np.random.default_rng().random()

    def score(self, answers):
        return self.learned["scale"] * super().score(answers)


@pytest.mark.parametrize(
    ("method", "check"),
    [
        (scoring(lambda scores, answers: answers[HiddenStates()]), "declared evidence"),
        (scoring(lambda scores, answers: answers[TokenLogprobs()][0].sort()), "declared evidence"),
        (scoring(lambda scores, _: scores + 1), "[0, 1]"),
        (scoring(lambda scores, _: scores * np.nan), "[0, 1]"),
        (scoring(lambda scores, _: scores[1:]), "[0, 1]"),
        (scoring(lambda scores, _: 1 - scores), "ranks right answers"),
        (Unseeded, "repeatable"),
        (scoring(lambda scores, _: np.sort(scores)), "row order"),
        (scoring(lambda scores, _: scores / scores.max()), "the batch"),
        (Forgetful, "saving and loading"),
        (recording(lambda answers: answers.questions[0].split()), "diagnostics"),
        (recording(lambda answers: {answers.replies[0].answer.upper(): 1}), "diagnostics"),
    ],
)
def test_a_fault_is_found_by_its_own_check(method, check):
    assert check in next(finding.check for finding in harness.check_method(method()) if finding.fault)


def test_a_failed_check_is_the_exit_status(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from harness import Method\nclass Mine(Method):\n    name = 'mine'\n    def score(self, answers):\n"
        "        return 1 / 0"
    )
    done = cli("check-method", "mine", "--include_path", tmp_path)
    assert done.status == 3
    assert "FAILED  fits and scores on declared evidence: ZeroDivisionError" in done.out
