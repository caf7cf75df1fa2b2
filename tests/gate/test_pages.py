"""Unfamiliar, sideways and blank pages, and files of several. The OCR engine is real."""

import json
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from harness.core.example import Box
from harness.core.hashing import unit_hash
from harness.core.media import Media
from harness.core.ocr import TextLine
from harness.gate.familiarity import UNFAMILIAR, traits_of
from harness.gate.pages import BLANK_PAGE, MOST_PAGES, Page, Turn
from tests.gate.conftest import bill, letter, said, total_of

BLANK = Image.new("RGB", (300, 220), "white")


def several(name, first, *others):
    first.copy().save(name, save_all=True, append_images=[page.copy() for page in others])
    return name


def test_only_pages_like_the_labelled_ones_are_accepted_and_the_page_corrects_the_model(shop):
    """The model says 1.00 of everything, and is sure."""
    large = bill(901).resize((1500, 1100)).point([*range(256), *range(256), *(level // 2 for level in range(256))])
    pages = {"plain": bill(900), "large and yellow": large, "letter": letter(), "blank": BLANK}
    found = dict(
        zip(pages, shop.apply(*(shop.scan(0, page, f"{name}.png") for name, page in pages.items())), strict=True)
    )
    assert [(each.accepted, each.cause) for each in found.values()] == [
        (True, None),
        (True, None),
        (False, UNFAMILIAR),
        (False, BLANK_PAGE),
    ]
    assert [found[name].value for name in ("plain", "large and yellow")] == [total_of(900), total_of(901)]
    assert found["plain"].box == pytest.approx(found["large and yellow"].box, abs=0.06)
    assert shop.certificate.forecast.fields["total"].type == "amount"


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_sideways_page_is_turned_and_its_box_is_on_the_file_as_it_is(shop, degrees):
    upright, turned = shop.apply(
        shop.scan(0, bill(900), "a.png"), shop.scan(0, Turn(-degrees).apply(bill(900)), "b.png")
    )
    assert (upright.turned, turned.turned, turned.accepted, turned.value) == (0, degrees, True, upright.value)
    assert Turn(degrees).box(turned.box) == upright.box != turned.box


@given(st.integers(0, 9), st.integers(0, 19), st.sampled_from([0, 90, 180, 270, -90]))
def test_a_box_turns_with_its_pixels(x, y, degrees):
    image = Image.new("L", (10, 20))
    image.putpixel((x, y), 255)
    turned, box = Turn(degrees).apply(image), Turn(degrees).box(Box(x / 10, y / 20, (x + 1) / 10, (y + 1) / 20))
    assert [edge * turned.size[at % 2] for at, edge in enumerate(box)] == pytest.approx(turned.getbbox())


def test_a_file_of_several_pages_has_one_answer_with_its_page(shop, cli):
    files = [several("terms.tif", letter(), BLANK, bill(900)), several("two.tif", bill(900), bill(901))]
    files += [several("none.tif", BLANK, letter()), several("long.tif", *[BLANK] * (MOST_PAGES + 1))]
    terms, two, none, long = shop.apply(*files)
    assert (terms.page, terms.value, terms.accepted, terms.document) == (3, total_of(900), True, "terms.tif")
    assert (two.accepted, "it has 2 pages like the labelled ones" in two.cause) == (False, True)
    assert (none.page, none.cause) == (2, UNFAMILIAR)
    assert (long.answer, f"over the limit of {MOST_PAGES}" in long.cause) == (None, True)
    with closing(shop.load()) as gate:
        assert gate.ask(Path("terms.tif").read_bytes(), "total").value == total_of(900)
    rows = map(json.loads, cli(*shop.command("two.tif", "--separate_pages")).out.splitlines())
    assert [(row["document"], row["value"], row["accepted"]) for row in rows] == [
        (f"two.tif#page={page}", total_of(899 + page), True) for page in (1, 2)
    ]


def test_labelled_files_may_have_several_pages_and_each_counts_once(desk):
    """The answer is on either page, and the model is less sure on the other."""
    rows = [("image", "total")]
    for number in range(100, 150):
        pages = [Image.open(desk.scan(own)) for own in (number, number + 1000)][:: 1 if number % 2 else -1]
        rows.append((several(f"scans/{number}.tif", *pages), number))
    desk.reply = lambda number, _: said(str(number), 0.9 if number < 1000 else 0.6)
    certificate = desk.fit(rows)
    assert (certificate.documents["calibration"], certificate.fields["total"].answers) == (25, 25)
    assert certificate.fields["total"].errors == 0
    [found] = desk.apply(several("new.tif", Image.open(desk.scan(1007)), Image.open(desk.scan(7))))
    assert (found.answer, found.page, found.accepted) == ("7", 2, True)


def test_calibration_makes_the_same_check(desk):
    """The model is sure and wrong on some letters. None is among the documents that the check learns from."""
    letters = (desk.scan(number, letter(number)) for number in range(500, 540))
    calibrating = [path for path in letters if unit_hash("gate", 0, Media.of("", Path(path)).sha256) < 0.35][:8]
    rows = [(desk.scan(number), number) for number in range(100, 160)] + [(path, 1) for path in calibrating]
    counts = desk.fit([("image", "total"), *rows]).fields["total"]
    assert (counts.errors, counts.answers - counts.accepted >= len(calibrating) == 8) == (0, True)


def test_pages_that_bear_no_label_do_not_become_familiar(desk):
    """Among the labelled documents are letters with no total, and bills that a letter follows."""
    desk.reply = lambda number, _: said(total_of(number), 0.9) if number else said("N/A")
    rows = [(desk.scan(number, bill(number)), total_of(number)) for number in range(100, 130)]
    rows[:8] = [
        (several(f"{at}.tif", Image.open(path), letter(at)), total) for at, (path, total) in enumerate(rows[:8])
    ]
    desk.fit([("image", "total"), *rows, *((desk.scan(0, letter(at), f"{at}.png"), "") for at in range(10, 18))])
    alone, two = desk.apply(desk.scan(0, letter(50), "new.png"), several("two.tif", bill(900), bill(901)))
    assert (alone.cause, "it has 2 pages like" in two.cause) == (UNFAMILIAR, True)


def test_the_check_keeps_nothing_that_one_page_alone_has(shop):
    def traits(text):
        return traits_of(Page(None, 0, (TextLine(text, Box(0, 0, 1, 0.1), 1, ()),), 1, {})) - traits_of(
            Page(None, 0, (TextLine("", Box(0, 0, 1, 0.1), 1, ()),), 1, {})
        )

    kept = {trait for own in shop.load().record.familiarity.prototypes for trait in own}
    assert traits("Total") <= kept
    assert not kept & traits("Quillon")
