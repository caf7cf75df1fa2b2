"""The site, opened from disk in a real browser."""

from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.site.conftest import QUESTION


@contextmanager
def visit(browser, site, **options):
    problems, requests = [], []
    with browser.new_context(**options) as context:
        page = context.new_page()
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("requestfailed", lambda request: problems.append(request.url))
        page.on("request", lambda request: requests.append(request.url))
        page.goto((site / "index.html").as_uri())
        yield page
    assert problems == []
    assert {url.startswith(site.as_uri()) for url in requests} == {True}


@pytest.fixture
def page(browser, site):
    with visit(browser, site) as page:
        yield page


def names(table):
    return [text.split()[0] for text in table.locator("tbody .name:visible").all_inner_texts()]


def test_sorting_and_filtering_by_keyboard(page, results):
    page.get_by_role("link", name="signs", exact=True).last.press("Enter")
    table = page.get_by_role("table", name="Further metrics on signs")
    home = [each for each in results if each.config["tasks"] == ["signs"] and not each.identity.perturbation]
    ranked = [each for each in home if each.role != "bound" and not each.own_answers]
    by_brier = [each.identity.method for each in sorted(ranked, key=lambda each: each.metrics["brier"].value)]

    table.get_by_role("button", name="ECE").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(table.locator("[aria-sort=ascending]")).to_contain_text("Brier")
    assert names(table)[:6] == [*by_brier, "prompt_abstain"]
    page.keyboard.press("Space")
    assert names(table)[:6] == [*reversed(by_brier), "prompt_abstain"]

    for _ in range(2):  # it has no R-Acc
        table.get_by_role("button", name="R-Acc").click()
        assert names(table)[-1] == "always_abstain"

    page.get_by_label("Filter").nth(1).press_sequentially("TOKEN")
    assert names(table) == ["token_prob"]
    expect(page.locator("output").nth(1)).to_have_text("1 of 9 rows")
    expect(table.get_by_text("Floors and ceiling")).to_be_hidden()


def test_the_mistakes_show_their_images_and_text(page):
    page.get_by_role("link", name="Mistakes").click()
    page.get_by_role("link", name="signs, acme/reader, 2 folds").click()
    section = page.locator("section").first
    expect(section.locator("article h3").first).to_have_text(QUESTION)
    expect(section.locator("img").first).to_have_js_property("naturalWidth", 256)
    section.get_by_label("Method").select_option("ensemble_hidden")
    misled = section.locator("article:has([data-method=ensemble_hidden])").count()
    assert 0 < misled == section.locator("article:visible").count() < section.locator("article").count()


def test_every_tab_fits_a_phone(browser, site):
    with visit(browser, site, viewport={"width": 360, "height": 700}, color_scheme="dark") as page:
        for tab in ("Transfer", "Perturbations", "Mistakes", "Papers", "Definitions", "Rankings", "signs"):
            page.get_by_role("link", name=tab, exact=True).last.click()
            page.wait_for_load_state()
            page.evaluate("document.querySelectorAll('details').forEach((each) => each.open = true)")
            assert page.evaluate("document.documentElement.scrollWidth") == 360, tab


def test_no_table_scrolls_sideways_on_a_laptop(browser, site):
    with visit(browser, site, viewport={"width": 1300, "height": 800}) as page:
        for path in site.glob("table-*.html"):
            page.goto(path.as_uri())
            boxes = "[document.documentElement, ...document.querySelectorAll('.scroll')]"
            assert page.evaluate(f"{boxes}.every((box) => box.scrollWidth <= box.clientWidth)"), path.name


def test_tables_and_charts_need_no_script(browser, site):
    with visit(browser, site, java_script_enabled=False) as page:
        assert "ensemble_hidden" in names(page.get_by_role("table").first)
        expect(page.locator("button, input")).to_have_count(0)
        page.get_by_role("link", name="signs", exact=True).last.click()
        expect(page.get_by_role("img", name="A-Acc of each layer's probe")).to_be_visible()
