"""The review page, opened from disk in a real browser."""

import pytest
from playwright.sync_api import expect

import harness
from tests.synthesis.conftest import write_copy

MARKUP = "</script><b>{{7*7}}&lt;"


@pytest.fixture
def done(tmp_path, out):
    return harness.synthesize(data_dir=write_copy(tmp_path / "photos", MARKUP), output_path=out, limit=8)


@pytest.fixture
def page(browser, done, out):
    problems, requests = [], []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(done.page_path.as_uri())
        yield page
    assert problems == []
    assert {url.startswith(out.as_uri()) for url in requests} == {True}


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def read_back(page, out, save):
    with page.expect_download() as download:
        save()
    return harness.synthesize(review=download.value.path(), output_path=out).file.questions


def decided(entries):
    return [entry.review and entry.review.decision for entry in entries]


def test_clicking_through_a_review(page, out):
    page.click("#accept")
    page.click("#edit")
    page.fill("[name=answer]", "é" * 31)
    page.click("#keep")
    expect(page.locator("#editor")).to_be_visible()
    page.fill("[name=answer]", f" {MARKUP} ")
    page.click("#keep")
    page.click("#reject")
    entries = read_back(page, out, lambda: page.click("#save"))
    assert decided(entries) == ["accept", "edit", "reject", *[None] * 5]
    assert (entries[1].wording.question, entries[1].wording.answer) == (entries[1].question, MARKUP)

    page.evaluate("localStorage.clear()")
    page.reload()
    expect(page.locator("#tally")).to_have_text("1 accepted, 1 edited, 1 rejected, 5 undecided")
    page.click("#previous")
    page.click("#accept")
    assert decided(read_back(page, out, lambda: page.click("#save")))[:3] == ["accept", "edit", "accept"]


def test_keying_through_a_review_with_reloads(page, out):
    press(page, "r", "u", "a", "Alt+r", "e", "Control+a")
    page.keyboard.type("Are sure users near?")  # each of these letters is also a shortcut
    page.reload()
    expect(page.locator("[name=question]")).to_have_value("Are sure users near?")
    press(page, "Enter", "e", "x", "Escape", "ArrowRight")
    page.keyboard.down("r")
    page.keyboard.down("r")  # held
    page.keyboard.up("r")
    page.reload()
    expect(page.locator("#position")).to_have_value("5")
    press(page, "ArrowLeft", "ArrowLeft", "ArrowLeft", "a", "ArrowLeft", "n")
    expect(page.locator("#position")).to_have_value("3")
    expect(page.locator("#state")).to_have_text("Undecided: rule-written")
    entries = read_back(page, out, lambda: press(page, "s"))
    assert decided(entries) == ["accept", "edit", None, "reject", *[None] * 4]
    assert entries[1].wording.question == "Are sure users near?"


def test_text_stays_text_and_the_region_lies_on_the_one_image(page, done):
    assert any(MARKUP in entry.answer for entry in done.file.questions)
    for entry in done.file.questions:
        expect(page.locator("dd")).to_have_text([entry.question, entry.answer, entry.twin])
        assert page.locator("b, img").count() == 1
        expect(page.locator("#photo")).to_have_js_property("naturalWidth", 32)
        photo, box = page.locator("#photo").bounding_box(), page.locator("#region").bounding_box()
        left, top = box["x"] - photo["x"], box["y"] - photo["y"]
        drawn = [edge / 32 for edge in (left, top, left + box["width"], top + box["height"])]
        assert drawn == pytest.approx(entry.region, abs=0.002)
        press(page, "ArrowRight")
