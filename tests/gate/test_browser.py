"""A real browser takes the whole loop: draft, fit, apply, review and fit again."""

import csv
import re
import signal
from pathlib import Path

import httpx2
import pytest
from playwright.sync_api import expect

import harness
from harness.gate.corrections import read_corrections
from harness.gate.pages import Turn
from tests.gate.conftest import bill, letter, running, said, total_of
from tests.gate.test_pages import several

MARKUP = "</script><b>{{7*7}}&lt;"


@pytest.fixture
def page(browser):
    problems = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        yield page
    assert problems == []


def seen(page):
    expect(page.locator("#photo")).to_have_js_property("complete", True)


def enter(page, text=None):
    """Confirms the field once its image is there."""
    seen(page)
    if text is not None:
        page.fill("#text", text)
    page.keyboard.press("Enter")


def port_of(process):
    return re.search(r":(\d+)/", process.address)[1]


def draft_all(page, model):
    with running("gate", "draft", "scans", "--fields", "Total", "--port=0", *model) as draft:
        page.goto(draft.address)
        for done in range(30):
            expect(page.locator("#tally")).to_contain_text(re.compile(f"^{done} of (?!{done}\\b)"), timeout=60_000)
            number = int(Path(page.inner_text("#about")).stem)
            assert page.is_visible("#region") or not number % 3
            enter(page, None if number % 3 else total_of(number))
        expect(page.locator("#finished")).to_be_visible()
        expect(page.locator("#finished")).to_contain_text("harness gate fit --tasks labels.csv")
        draft.send_signal(signal.SIGINT)
        assert draft.wait() == 0


def review_all(page):
    with running("gate", "review", "answers.csv", "--port=0") as review:
        page.goto(review.address)
        expect(page.locator("#cause")).to_contain_text("audit")
        expect(page.locator("#text")).to_have_value(total_of(900))
        enter(page)
        expect(page.locator("#cause")).to_contain_text("unlike the labelled ones")
        page.keyboard.press("Alt+n")
        for key, shown in (("PageUp", "page 1 of 2"), ("PageDown", "page 2 of 2")):
            page.keyboard.press(key)
            expect(page.locator("#page")).to_have_text(shown)
        enter(page, "ninety")
        expect(page.locator("#cause")).to_contain_text("not a clear amount")
        expect(page.locator("#finished")).to_be_hidden()
        enter(page, total_of(902))
        expect(page.locator("#finished")).to_be_visible()


def test_from_unlabelled_scans_to_a_refitted_gate(desk, page, cli):
    desk.reply = lambda number, _: said(total_of(number) if number % 3 else "1.00")
    for number in range(100, 130):
        desk.scan(number, bill(number))
    model = ["--model", "openai", "--model_args", f"base_url={desk.server.url},pretrained=reader"]
    draft_all(page, model)
    rows = list(csv.reader(Path("labels.csv").read_text("utf-8-sig").splitlines()))
    assert rows == [["image", "total"], *([f"scans/{number}.png", total_of(number)] for number in range(100, 130))]

    asked, fit = len(desk.server.asked()), ["gate", "fit", *model, "--max_error", "35%", "--tasks"]
    assert (cli(*fit, "labels.csv").status, len(desk.server.asked())) == (0, asked)

    Path("inbox").mkdir()
    desk.scan(0, Turn(90).apply(bill(900)), "inbox/a.png")
    desk.scan(0, letter(), "inbox/b.png")
    several("inbox/c.tif", bill(901), bill(902))
    desk.reply = lambda *_: said("1.00")
    assert cli(*desk.command("inbox", "-o", "answers.csv", "--audit_share=1")).status == 0
    review_all(page)
    [finding] = harness.audit_gate("gate", "answers.csv")
    assert (finding.checked, finding.errors, finding.verdict) == (1, 0, "undecided")
    done = cli(*fit, "labels.csv,answers.corrections.csv")
    assert (done.status, "15 for calibration, 3 for corrections" in done.out) == (0, True)


@pytest.fixture
def review(desk, cli, page):
    desk.fit(field_types={"total": "text"})
    desk.reply = lambda number, _: said(MARKUP if number == 4 else str(number), 0.1)
    cli(*desk.command(*map(desk.scan, range(1, 6)), "-o", "answers.csv"))
    with running("gate", "review", "answers.csv", "--port=0") as process:
        page.goto(process.address)
        yield process


def saved():
    return [(each.media.name, each.answers) for each in read_corrections(Path("answers.corrections.csv"), None)]


def test_nothing_typed_is_lost_to_a_double_click_a_reload_back_or_a_killed_server(review, page):
    seen(page)
    page.dblclick("#confirm")
    expect(page.locator("#tally")).to_have_text("1 of 5 checked")

    page.keyboard.type(" and a half")
    page.reload()
    expect(page.locator("#text")).to_have_value("2 and a half")
    page.go_back()
    expect(page.locator("#state")).to_have_text("Confirmed")
    page.go_forward()
    expect(page.locator("#text")).to_have_value("2 and a half")

    seen(page)
    review.kill()
    review.wait()
    enter(page)
    expect(page.locator("#offline")).to_contain_text("keeps 1 unsaved")
    page.keyboard.type("rd")
    page.close()
    assert saved() == [("scans/1.png", ("1",))]

    with running("gate", "review", "answers.csv", f"--port={port_of(review)}") as again:
        assert again.address == review.address
        (page := page.context.new_page()).goto(again.address)
        expect(page.locator("#text")).to_have_value("3rd")
        enter(page)
        expect(page.locator("#text")).to_have_value(re.compile(re.escape(MARKUP[-12:-1])))
        assert page.locator("b").count() == 0
        page.keyboard.press("Alt+n")
        seen(page)
        for _ in range(3):
            page.keyboard.down("Enter")
        expect(page.locator("#finished")).to_be_visible()
    assert [answers for _, answers in saved()] == [("1",), ("2 and a half",), ("3rd",), (), ("5",)]


def test_a_field_that_is_retyped_and_not_confirmed_is_unchecked(review, page):
    enter(page)
    page.keyboard.press("ArrowUp")
    page.keyboard.type("0")
    expect(page.locator("#state")).to_have_text("Unchecked")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#tally")).to_have_text("0 of 5 checked")


def test_an_open_page_catches_up_once_the_server_is_back_and_fits_a_phone(review, page):
    page.set_viewport_size({"width": 360, "height": 700})
    seen(page)
    review.kill()
    review.wait()
    enter(page, "x" * 300)
    expect(page.locator("#offline")).to_be_visible()
    with running("gate", "review", "answers.csv", f"--port={port_of(review)}") as again:
        expect(page.locator("#offline")).to_be_hidden(timeout=10_000)
        assert saved() == [("scans/1.png", ("x" * 300,))]
        page.keyboard.press("ArrowUp")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.locator("#confirm").bounding_box()["y"] < 600

        with httpx2.Client(trust_env=False) as client:
            assert client.get(again.address.rsplit("/", 2)[0]).status_code == 404
            assert client.get(again.address, headers={"Host": "example.test"}).status_code == 400
            for body, status in ((b"{", 422), (b'{"key": "x", "text": ""}', 404), (b" " * 10**5, 413)):
                assert client.post(again.address + "verdicts", content=body).status_code == status
