"""Fitting computes on one thread, whatever the caller's settings, and gives those back."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_info, threadpool_limits

from harness import find_methods
from harness.core.threads import one_thread
from harness.methods import _networks
from harness.testing import SyntheticEvidence
from tests.methods.synthetic import fitted

SOURCE = SyntheticEvidence()


def threads():
    return {torch.get_num_threads(), *(pool["num_threads"] for pool in threadpool_info())}


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    with threadpool_limits(2):
        torch.set_num_threads(2)
        yield
        torch.set_num_threads(before)


def test_the_callers_settings_come_back_after_an_error(two_threads):
    before = threads()
    with pytest.raises(ZeroDivisionError), one_thread():
        _ = 1 / (max(threads()) - 1)
    assert threads() == before
    assert torch.get_num_threads() == 2


@pytest.mark.parametrize(
    ("name", "owner", "step"),
    [
        ("concat_attention", _networks.Linear, "forward"),
        ("honestvqa", _networks.Linear, "forward"),
        ("fused", LogisticRegression, "fit"),
    ],
)
def test_methods_compute_on_one_thread(two_threads, monkeypatch, name, owner, step):
    seen, real, before = [], getattr(owner, step), threads()

    def spy(*arguments, **options):
        seen.append(torch.get_num_threads() if seen else max(threads()))
        return real(*arguments, **options)

    monkeypatch.setattr(owner, step, spy)
    method = fitted(find_methods()[name].parse({} if name == "fused" else {"max_epochs": 1}, name), SOURCE, size=24)
    method.confidences(SOURCE.split(method, 4, seed=3).answers)
    assert set(seen) == {1}
    assert threads() == before


def test_trials_side_by_side_learn_exactly_what_they_do_in_turn(two_threads, monkeypatch):
    def weights():
        method = fitted(find_methods()["concat_hidden"](max_epochs=2), SOURCE, size=40)
        return {name: value for name, value in method.learned.items() if name.startswith("weights.")}

    in_turn = weights()
    monkeypatch.setattr(_networks, "MANY_WEIGHTS", 1)
    with torch.no_grad():
        np.testing.assert_equal(weights(), in_turn)
    assert torch.get_num_threads() == 2
