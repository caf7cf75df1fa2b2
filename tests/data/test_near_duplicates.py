"""Copies of a page are one document, and pages that share a template are not."""

import csv

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from harness.core.media import Media, load_image
from harness.data import near_duplicates
from harness.data.near_duplicates import Ink, find_originals, is_blank
from tests.pictures import invoice, rescan, sign


@pytest.mark.parametrize("known", ["nothing", "the same", "each total"])
def test_rescans_are_joined_and_a_template_is_not(known):
    pages = [Ink.of(rescan(invoice(row // 3), row)) for row in range(18)]
    printed = [{"nothing": {}, "the same": {"a": 1}, "each total": {"a": row // 3}}[known] for row in range(18)]
    assert find_originals(pages, printed) == [row - row % 3 for row in range(18)]


def test_real_receipts(shared_data):
    with (shared_data / "sroie" / "receipts.csv").open() as file:
        rows = list(csv.DictReader(file))[:30]
    images = [Image.open(shared_data / "sroie" / row["image"]) for row in rows]
    assert not any(map(is_blank, images))
    found = find_originals([*map(Ink.of, [*images, *map(rescan, images[:8], range(8))])], [{}] * 38)
    joined = [
        (rows[first]["image"][7:10], rows[row]["image"][7:10]) for row, first in enumerate(found[:30]) if first != row
    ]
    assert (joined, found[30:]) == ([("012", "015"), ("016", "018")], [*range(8)])


def test_among_many_pages_a_copy_is_found_with_few_comparisons():
    random = np.random.default_rng(0)
    descriptors = np.tile(random.normal(size=(2500, 64)), (2, 1)) + random.normal(0, 0.05, (5000, 64))
    descriptors /= np.linalg.norm(descriptors, axis=1, keepdims=True)
    pairs = set(near_duplicates._neighbours(descriptors))
    assert len(pairs) <= 5000 * near_duplicates.NEIGHBOURS * near_duplicates.TREES
    assert sum((row, row + 2500) in pairs for row in range(2500)) > 2490


@pytest.mark.parametrize("seed", range(4))
def test_a_dark_photograph_of_a_sign_is_not_blank_and_its_grain_alone_is(seed):
    grain = np.random.default_rng(seed).normal(8, 1, (32, 32))
    disc = Image.new("L", (32, 32))
    ImageDraw.Draw(disc).circle((16, 16), 8, fill=12)
    ImageDraw.Draw(disc).text((16, 16), "70", fill=2, anchor="mm")
    assert is_blank(Image.fromarray(grain.astype(np.uint8)))
    assert not is_blank(Image.fromarray((grain + disc).astype(np.uint8)))


def test_no_real_speed_sign_is_blank(shared_data):
    paths = sorted((shared_data / "speed_signs" / "images").iterdir())
    assert len(paths) == 300
    assert not [path.name for path in paths if is_blank(load_image(Media.of(path.name, path)))]


def test_paper_is_blank_and_the_least_print_is_not():
    paper = Image.new("L", (850, 1100), 235)
    dusty, shaded = paper.copy(), Image.linear_gradient("L").resize(paper.size).point(lambda value: 160 + value // 3)
    for place in (200, 450, 700):
        ImageDraw.Draw(dusty).rectangle((place, place, place + 1, place + 1), fill=40)
    blanks = [
        paper,
        dusty,
        shaded,
        rescan(paper, 0),
        ImageOps.expand(paper, 6),
        Image.new("RGB", (1, 1)),
        Image.new("L", (64, 64)),
    ]
    assert [*map(is_blank, blanks)] == [True] * len(blanks)
    ImageDraw.Draw(paper).text((400, 900), "42.10", fill=150, font_size=14)
    assert not any(map(is_blank, [paper, sign("7", (32, 32)), ImageOps.invert(sign("7")), rescan(invoice(1), 1)]))
