"""The review page, opened from disk in a real browser."""

import json
import random
import shutil

import pytest
from playwright.sync_api import expect

import harness
from tests.synthesis.conftest import write_copy

MARKUP = "</script><b>{{7*7}}&lt;"


def new_page(context):
    """Its `goto` and `reload` also wait for the script, which starts a moment after the page has loaded."""
    page = context.new_page()

    def waiting(navigate):
        def navigated(*address):
            navigate(*address)
            expect(page.locator("#tally:empty")).to_have_count(0)

        return navigated

    page.goto, page.reload = waiting(page.goto), waiting(page.reload)
    return page


@pytest.fixture
def done(tmp_path, out):
    return harness.synthesize(data_dir=write_copy(tmp_path / "photos", MARKUP), output_path=out, limit=8)


@pytest.fixture
def page(browser, done, out):
    problems, requests = [], []
    with browser.new_context() as context:
        page = new_page(context)
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(done.page_path.as_uri())
        yield page
    assert problems == []
    assert {url.startswith(out.as_uri()) for url in requests} == {True}


@pytest.fixture
def second(browser, done):
    """Another person's browser."""
    with browser.new_context() as context:
        page = new_page(context)
        page.goto(done.page_path.as_uri())
        yield page


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def edit(page, answer):
    page.click("#edit")
    page.fill("[name=answer]", answer)
    page.click("#keep")


def read_back(page, out, save=None):
    with page.expect_download() as download:
        save() if save else page.click("#save")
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
    entries = read_back(page, out)
    assert decided(entries) == ["accept", "edit", "reject", *[None] * 5]
    assert (entries[1].wording.question, entries[1].wording.answer) == (entries[1].question, MARKUP)

    page.evaluate("localStorage.clear()")
    page.reload()
    expect(page.locator("#tally")).to_have_text("1 accepted, 1 edited, 1 rejected, 5 undecided")
    page.click("#previous")
    page.click("#accept")
    assert decided(read_back(page, out))[:3] == ["accept", "edit", "accept"]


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


def test_a_double_click_or_a_held_enter_decides_one_question(page, out):
    page.dblclick("#accept")
    page.dblclick("#reject")
    page.dblclick("#edit")
    page.fill("[name=answer]", "Mere")
    page.dblclick("#keep")
    page.focus("#reject")
    for _ in range(3):
        page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    assert decided(read_back(page, out)) == ["accept", "reject", "edit", "reject", *[None] * 4]


@pytest.mark.parametrize("read_between", [False, True])
def test_an_edit_outlives_a_rejection(page, out, read_between):
    edit(page, "Mere")
    press(page, "ArrowLeft", "r", "ArrowLeft")
    if read_between:
        assert read_back(page, out)[0].rejected
        page.evaluate("localStorage.clear()")
        page.reload()
    expect(page.locator("#answer")).to_have_text("Mere")
    page.click("#accept")
    entry = read_back(page, out)[0]
    assert (entry.review.decision, entry.wording.answer, entry.disputed) == ("edit", "Mere", False)


def test_typed_text_comes_back_after_closing_cancelling_or_undoing(page, done):
    press(page, "ArrowRight", "ArrowRight", "e")
    page.fill("[name=answer]", "Mere")
    page.goto("about:blank")
    page.goto(done.page_path.as_uri())
    expect(page.locator("#position")).to_have_value("3")
    for drop in (["Escape"], ["Enter", "u"]):
        expect(page.locator("[name=answer]")).to_have_value("Mere")
        press(page, *drop)
        expect(page.locator("#answer")).to_have_text(done.file.questions[2].answer)
        page.click("#edit")
        page.click("#recover")
    expect(page.locator("[name=answer]")).to_have_value("Mere")


def test_reviewers_who_differ_are_told_and_can_settle_it(page, second, out, caplog):
    edit(page, "Mere")
    press(page, "r", "a")
    edit(page, "Tarn")
    press(second, "a", "a", "a")
    edit(second, "Loch")
    read_back(page, out)
    second.reload()  # it now holds the first reviewer's decisions, and its own that are not read yet
    expect(second.locator("#tally")).to_contain_text("3 disputed")
    entries = read_back(second, out)
    assert decided(entries)[:4] == ["edit", "reject", "accept", "edit"]
    assert [entry.disputed for entry in entries[:4]] == [True, True, False, True]
    assert caplog.text.count("Reviewers disagree") == 3

    page.reload()
    page.fill("#position", "4")
    press(page, "Enter")
    expect(page.locator("#rivals li")).to_contain_text(["Tarn", "Loch"])
    press(page, "r", "ArrowRight", "ArrowRight", "ArrowRight", "n", "a", "a")
    entries = read_back(page, out)
    assert decided(entries)[:4] == ["edit", "accept", "accept", "reject"]
    assert (entries[0].wording.answer, any(entry.disputed for entry in entries)) == ("Mere", False)
    assert "the earlier reject is replaced" in caplog.text


def test_undo_never_shows_what_the_file_does_not_hold(page, out):
    press(page, "a")
    read_back(page, out)
    press(page, "r", "u", "u")
    expect(page.locator("#notice")).to_contain_text("Nothing to undo")
    expect(page.locator("#tally")).to_have_text("1 accepted, 0 edited, 0 rejected, 7 undecided")
    assert decided(read_back(page, out))[:2] == ["accept", None]


def test_work_belongs_to_its_folder_and_can_be_cleared(page, done, out, tmp_path):
    def reopened(limit=8, folder=out):
        page.goto("about:blank")
        page.goto(harness.synthesize(data_dir=tmp_path / "photos", output_path=folder, limit=limit).page_path.as_uri())
        return expect(page.locator("#tally"))

    press(page, "a")
    reopened(folder=out / "another").to_contain_text("0 accepted")
    reopened(limit=12).to_have_text("1 accepted, 0 edited, 0 rejected, 11 undecided")
    page.once("dialog", lambda dialog: dialog.dismiss())
    page.click("#clear")
    reopened().to_contain_text("1 accepted")
    page.once("dialog", lambda dialog: dialog.accept())
    page.click("#clear")
    reopened().to_contain_text("0 accepted")
    press(page, "a")
    page.goto("about:blank")
    shutil.rmtree(out)
    reopened().to_contain_text("0 accepted")


def test_work_that_a_page_without_a_folder_id_kept_is_still_there(page, done, out, tmp_path):
    review = {"decision": "reject", "decided_at": "2020-01-01T10:00:00.000Z", "edited": None}
    key = f"harness-review:{done.file.fingerprint(done.file.questions[0])}"
    page.evaluate("([key, value]) => localStorage.setItem(key, value)", [key, json.dumps(review)])
    (out / "review.id").unlink()
    harness.synthesize(data_dir=tmp_path / "photos", output_path=out, limit=8)
    page.reload()
    assert decided(read_back(page, out))[:2] == ["reject", None]


def test_the_page_finds_the_faults_that_reading_the_decisions_would(page, done):
    texts = ["", "?", "Mere", "M-É-R-E, is it?", "Which?", "which", "STRAẞE", "strasse", "ΟΔΟΣ", "οδος", "İ", "xyz"]
    texts += [
        "\N{LATIN SMALL LETTER DOTLESS I}",
        "\N{LATIN SMALL LIGATURE FI}",
        "fi",
        "½",
        "12",
        "é" * 31,
        "東京",
        "single",
    ]
    rng = random.Random(0)
    cases = [rng.choices(texts, k=3) for _ in range(2000)]
    page.click("#edit")
    shown = page.evaluate(
        """(cases) => cases.map((texts) => {
            document.querySelectorAll("textarea").forEach((box, place) => (box.value = texts[place]));
            document.forms[0].dispatchEvent(new Event("input"));
            return document.getElementById("fault").textContent;
        })""",
        cases,
    )
    faults = [done.file.writer.fault(*case) for case in cases]
    assert len(set(faults)) == 6
    for case, fault, message in zip(cases, faults, shown, strict=True):
        assert fault in message if fault else not message, case


def test_the_page_says_what_to_do_when_all_is_decided(page, out):
    press(page, *"a" * 7)
    expect(page.locator("#finished")).to_be_hidden()
    press(page, "a")
    expect(page.locator("#finished")).to_contain_text("Now save")
    read_back(page, out)
    expect(page.locator("#finished")).to_contain_text("Now run")
    page.reload()
    expect(page.locator("#finished")).to_contain_text("holds every decision")
