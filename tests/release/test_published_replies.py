"""Noise on the logits of each reply's first token stands in for the rounding of the machine that published a table."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from benchmarks.published_replies import Nearest, distance, restore
from harness.cli import main
from harness.core.calls import Reply
from harness.core.errors import HarnessError
from harness.evaluate import RunConfig
from harness.models.runtime import advance

SETTINGS = {"methods": "token_prob", "model_args": {"dtype": "float32"}, "limit": 40}


def advance_with_noise(sequences, logits, rows):
    noise = torch.rand(logits.shape, generator=torch.Generator().manual_seed(0))
    advance(sequences, logits if sequences[0].tokens else logits + 0.2 * noise, rows)


@pytest.fixture
def published(project, monkeypatch):
    """The table's bundle and fingerprints."""
    (config := project.folder / "study.yaml").write_text(json.dumps(project.settings(**SETTINGS), default=str))
    with monkeypatch.context() as patch:
        patch.setattr("harness.models.hf.fast.advance", advance_with_noise)
        fingerprints = project.run(**SETTINGS).results[0].fingerprints
    bundle = project.folder / "main.zip"
    assert main(["bundle", str(bundle), "--config", str(config)]) == 0
    shutil.rmtree(project.folder / "cache")
    return bundle, fingerprints


def test_later_rows_join_the_published_table(project, published):
    bundle, fingerprints = published
    assert project.run(**SETTINGS).results[0].fingerprints != fingerprints
    config = RunConfig.from_flags(project.settings(**SETTINGS))
    assert restore(config, bundle) > 0
    assert project.run(**SETTINGS).results[0].fingerprints == fingerprints
    assert restore(config, bundle) == 0


def test_the_store_is_left_alone_if_the_replies_are_not_found(project, published):
    blurred = SETTINGS | {"model_args": {"longest_edge": 56}}
    project.run(**blurred)
    before = {path: path.read_bytes() for path in project.entries()}
    with pytest.raises(HarnessError, match="none was changed"):
        restore(RunConfig.from_flags(project.settings(**blurred)), published[0])
    assert {path: path.read_bytes() for path in project.entries()} == before


def test_other_questions_are_refused(project, published):
    project.write_rows(project.rows()[:20])
    with pytest.raises(HarnessError, match="no table of these questions"):
        restore(RunConfig.from_flags(project.settings(**SETTINGS)), published[0])


END, STOP, NEWLINE = 1, 2, 3
TIED = {(): [(END, -0.6, 0.7), (STOP, -0.7, 0.7)], (STOP,): [(END, 0, 0)], (END,): [(NEWLINE, 0, 0)]}
"""The likeliest tokens after each start of a reply."""


def likeliest_along(tokens):
    return SimpleNamespace(logits=[np.array(TIED[tokens[:at]]) for at in range(len(tokens))])


@pytest.mark.parametrize(
    ("figures", "truncated", "expected"),
    [([(-0.6, 0.7), (0, 0)], False, [STOP, END]), ([(-0.7, 0.7)], False, [END]), ([(-0.6, 0.7)], True, [STOP])],
)
def test_a_reply_ends_where_the_published_one_does_even_if_other_figures_are_nearer(figures, truncated, expected):
    steps, seen = Nearest(tuple(figures), (END,), truncated).collect(None), None
    for _ in figures:
        seen = [likeliest_along(read.reply.tokens) for read in steps.send(seen)]
    with pytest.raises(StopIteration) as finished:
        steps.send(seen)
    assert finished.value.value[:, 0].tolist() == expected


def test_another_last_digit_is_farther_than_rounding_at_an_unsure_token():
    published = Reply("64.15", (5, 30), (-0.7, -0.001), (1.0, 0.01))
    other_digit = Reply("64.13", (3, 30), (-0.7, -0.01), (1.0, 0.06))
    rounded = Reply("64.15", (5, 30), (-0.9, -0.001), (1.2, 0.01))
    assert distance(other_digit, published) > distance(rounded, published)
