from collections import Counter
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageChops

from harness.data import Selection, Where, find_task, load_task
from harness.tasks.demo.dataset import DEGREES, FIELDS, HEIGHT, STRENGTHS, WIDTH, compose, degrade, lay_out, load, paint

kinds, seeds = st.sampled_from(list(FIELDS)), st.integers(0, 10**6)


def pictures(cache, **settings):
    rows = load(Where(None, cache), **settings)
    return {Path(path): Path(path).read_bytes() for path in rows["image"]}


def test_the_task_is_synthetic_and_balanced():
    data = load_task(find_task("demo"), Selection())
    assert (data.synthetic, data.scorer, len(data.failures)) == (True, "field", 0)
    assert Counter(Counter(example.group for example in data.examples).values()) == {4: 60}
    assert Counter(example.tags["degree"] for example in data.examples) == dict.fromkeys("01234", 48)
    for example in data.examples:
        assert len(example.answers[0]) < example.decoding.max_new_tokens
        assert example.region is not None
        assert example.twin is not None


def test_images_follow_from_the_seed_alone(tmp_path):
    first = list(pictures(tmp_path / "a", images=4).values())
    assert list(pictures(tmp_path / "b", images=5).values())[:4] == first
    assert not set(pictures(tmp_path / "a", images=4, seed=1).values()) & set(first)


def test_only_a_deleted_image_is_drawn_again(tmp_path):
    before = pictures(tmp_path, images=3)
    gone, kept, _ = before
    inode = kept.stat().st_ino
    gone.unlink()
    assert pictures(tmp_path, images=3) == before
    assert kept.stat().st_ino == inode


@given(kinds, seeds)
def test_a_twin_asks_for_a_field_that_is_not_printed(kind, seed):
    entries = compose(kind, Random(seed)).entries
    assert len({entry.value for entry in entries}) == 4
    for entry in entries:
        assert [other for other in entries if other.caption.lower() in entry.question] == [entry]
        assert not any(other.caption.lower() in entry.twin for other in entries)


@pytest.mark.parametrize("kind", FIELDS)
def test_a_region_holds_its_value(kind):
    layout = lay_out(compose(kind, Random(3)), Random(3))
    for value in layout.values:
        without = replace(layout, values=tuple(other for other in layout.values if other is not value))
        ink = ImageChops.difference(paint(layout), paint(without)).getbbox()
        assert np.multiply(value.region(), (WIDTH, HEIGHT) * 2) == pytest.approx(ink, abs=5)


@pytest.mark.parametrize("degradation", STRENGTHS)
def test_each_degree_is_further_from_the_clean_image(degradation):
    clean = paint(lay_out(compose("sign", Random(0)), Random(0)))
    images = [degrade(clean, degradation, degree, seed=0) for degree in range(DEGREES)]
    text = np.s_[150:470, 60:700]  # a straight border's error depends on where the coarse grid falls
    distances = [np.mean(np.subtract(clean, image, dtype=float)[text] ** 2) for image in images]
    assert distances[0] == 0
    assert np.all(np.diff(distances) > 0)


def test_data_dir_is_refused(cli, tmp_path):
    finished = cli("show", "--tasks", "demo", "--data_dir", tmp_path)
    assert finished.status == 2
    assert "leave out --data_dir" in finished.err
