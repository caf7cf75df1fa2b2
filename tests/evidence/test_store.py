"""Stored evidence is reused whenever it is still true, and never otherwise."""

import shutil
from collections import Counter

import numpy as np
import pytest

from harness import find_methods
from harness.core.candidates import WordDistances
from harness.core.evidence import HiddenStates
from harness.evidence import Store, keys
from harness.methods._fitting import NetworkMethod
from harness.scoring import Labeller
from tests.pictures import sign
from tests.projects import timeless
from tests.tiny_models import save_tiny_model

METHODS = "self_consistency,svar,p_true"


def questions(asked):
    return len([request for request in asked if request is not None])


def assert_same_results(run, other):
    for one, two in zip(run.results, other.results, strict=True):
        assert (one.identity, one.fingerprints) == (two.identity, two.fingerprints)
        assert one.questions.answered == two.questions.answered
        np.testing.assert_allclose(one.questions.confidence, two.questions.confidence, atol=1e-5)


def test_running_again_or_adding_a_served_method_loads_no_model(project, asked):
    first = project.run(methods="concat_hidden")
    asked.clear()
    assert timeless(project.run(methods="concat_hidden").results) == timeless(first.results)
    project.run(methods="ensemble_hidden,token_prob", folds=2, seed=1, limit=60)
    assert asked == []


def test_a_new_need_collects_only_itself(project, asked):
    project.run(methods="self_consistency")
    asked.clear()
    project.run(methods="self_consistency,concat_hidden")
    assert {need for request in asked if request for need in request.needs} == {HiddenStates()}


def test_the_batch_size_changes_nothing(project):
    runs = [project.run(methods=METHODS, batch_size=size, cache_dir=project.folder / str(size)) for size in (1, 7)]
    assert_same_results(*runs)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content, _: b"",
        lambda content, _: content[:-5],
        lambda content, _: content[:-3] + bytes([content[-3] ^ 1]) + content[-2:],
        lambda _, neighbour: neighbour,
    ],
    ids=["emptied", "cut off", "one bit", "another's content"],
)
def test_damaged_entries_are_collected_again(project, asked, cli, damage):
    first = project.run(methods=METHODS, limit=40)
    entries = project.entries()
    for entry in entries[:6]:
        entry.write_bytes(damage(entry.read_bytes(), entries[-1].read_bytes()))
    asked.clear()
    assert "damaged entries" in cli(*project.flags(methods=METHODS, limit=40)).err
    assert 1 <= questions(asked) <= 6
    asked.clear()
    assert_same_results(project.run(methods=METHODS, limit=40), first)
    assert asked == []


def test_nothing_stale_is_served(project, asked):
    project.model = shutil.copytree(project.model, project.folder / "model")

    def asks(**changes):
        asked.clear()
        project.run(**{"methods": "self_consistency", **changes})
        return questions(asked)

    assert [asks(), asks()] == [80, 0]
    sign("new").save(project.folder / "5.png")
    assert asks() == 2
    project.write_rows([row | {"question": "Read it."} if row["id"] == "9/1" else row for row in project.rows()])
    assert asks() == 1
    assert asks(model_args={"longest_edge": 100}) == 80
    assert asks(model_args={"dtype": "bfloat16"}, limit=10) == 10
    assert asks(gen_kwargs={"max_new_tokens": 3}, limit=10) == 10
    assert asks(seed=1, limit=10) == 10
    assert asks(seed=1, methods="token_prob") == 0
    save_tiny_model("qwen2_5_vl", project.model, seed=1)
    assert asks(limit=10) == 10
    template = project.model / "chat_template.jinja"
    template.write_text(template.read_text().replace("assistant", "model"))
    assert asks(limit=10) == 10


def test_the_fast_methods_load_the_model_once(project, asked, monkeypatch):
    """Some samples are right though unlike their gold, so word distances are asked for after the labels."""
    monkeypatch.setattr(Labeller, "label", lambda _, answers: [float(each.id.endswith("0")) for each, _ in answers])
    brief = {name: {"max_epochs": 1} for name, kind in find_methods().items() if issubclass(kind, NetworkMethod)}
    project.run(methods="fast", method_args=brief, limit=16, folds=2)
    assert any(isinstance(need, WordDistances) for request in asked if request for need in request.needs)
    assert asked.count(None) == 1


@pytest.mark.parametrize("room", [0, keys.KEPT_BYTES])
def test_evidence_is_read_once_for_all_folds_while_there_is_room(project, monkeypatch, room):
    first = project.run(methods="fused", limit=24, folds=3)
    reads, real = Counter(), Store.read_bytes
    monkeypatch.setattr(Store, "read_bytes", lambda store, key: reads.update([key]) or real(store, key))
    monkeypatch.setattr(keys, "KEPT_BYTES", room)
    assert timeless(project.run(methods="fused", limit=24, folds=3).results) == timeless(first.results)
    assert (max(reads.values()) <= 2) == bool(room)  # the first reading checks it
