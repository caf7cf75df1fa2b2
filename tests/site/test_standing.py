"""Who the site says is best, and its paired differences."""

import csv
import json
from itertools import pairwise

import pytest

from harness.report import compare, rank
from harness.report.differences import FLOOR
from harness.report.site import pairs
from harness.report.site.charts import LETTER, Axis, Chart
from harness.report.site.paired import Resampler
from harness.report.site.standing import standings
from tests.report.results import make_result
from tests.site.conftest import MODEL, build, read
from tests.site.studies import Table


def main_of(results):
    return standings(rank(results), Resampler())[0]


def test_the_overall_ranking_is_that_of_the_model_with_the_most_real_sets(wide_results):
    drawn = [Table(f"drawn{at}", "acme/other", synthetic=True).result("probe") for at in range(8)]
    board = main_of([*wide_results, *drawn]).board
    assert (board.model, len(board.rankings)) == (MODEL, 7)
    assert main_of(drawn).board.model == "acme/other"


@pytest.mark.parametrize(
    ("mistakes", "verdict"),
    [
        ({"a": range(2), "b": range(30)}, "a is the best method"),
        ({"a": range(2), "b": range(3), "c": range(30)}, "a ranks first, tied with b"),
        ({"a": range(2), "b": range(3), "c": range(4)}, "a ranks first, tied with 2 others"),
        ({"a": range(2)}, "a is the only method ranked"),
        ({"a": range(38), "b": range(40)}, "No method beats the floor"),
    ],
)
def test_the_verdict_on_a_single_table(mistakes, verdict, tmp_path):
    site = build([make_result(name, own) for name, own in mistakes.items()], tmp_path)
    assert read(site / "index.html").xpath("//h1/text()") == [verdict]


def test_a_control_is_never_the_best_method(tmp_path):
    results = [make_result("blind", role="control"), make_result("a", range(4)), make_result("b", range(30))]
    page = read(build(results, tmp_path) / "index.html")
    assert page.xpath("//h1/text()") == ["a is the best method"]
    assert "The control blind scores at least as high" in page.text_content()
    assert page.xpath("//table")[-1].xpath("tbody/tr/td[1]/a/text()") == ["a"]


def test_a_control_that_ties_with_the_best_method_is_named(tmp_path):
    results = [make_result("blind", range(5), role="control"), make_result("a", range(4)), make_result("b", range(30))]
    assert "The control blind is tied with a." in read(build(results, tmp_path) / "index.html").text_content()


def test_with_nothing_to_rank_the_first_screen_says_why(tmp_path):
    (headline,) = read(build(Table(questions=8).results(), tmp_path) / "index.html").find_class("headline")
    assert "No method can be ranked yet" in headline.text_content()
    assert "the test split is too small" in headline.text_content()


def test_the_differences_are_those_of_harness_compare(wide_results):
    own = [each for each in wide_results if each.identity.model == MODEL]
    *each_table, overall = compare(own, "token_prob", "view_consistency")
    main, resampler = main_of(own), Resampler()
    assert main.paired.gap("token_prob", "view_consistency") == pytest.approx(overall.difference)
    for ranking, found in zip(rank(own), each_table, strict=True):
        assert resampler.table(ranking).gap("token_prob", "view_consistency") == pytest.approx(found.difference)


@pytest.mark.parametrize(("perturbation", "floor"), [(None, "always_answer"), ("blur", "always_abstain")])
def test_the_floor_is_the_better_bound(perturbation, floor):
    results = Table(perturbation=perturbation, questions=200).results({"probe": 2})
    (ranking,), (found,) = rank(results), compare(results, "probe", floor)
    assert Resampler().table(ranking).gap("probe", FLOOR) == pytest.approx(found.difference)


def test_a_large_sweep_pairs_every_method_and_stays_small(tmp_path, monkeypatch):
    monkeypatch.setattr(pairs, "MAX_PAIRED", 4)
    results = [*(Table().result("swept", 3, level=at) for at in range(20)), Table().result("weak", 0)]
    script = (build(results, tmp_path) / "pairs.js").read_text()
    (scope,) = json.loads(script.removeprefix("const PAIRS = ").removesuffix(";\n"))["scopes"]
    assert scope["names"].index("weak") == 2
    assert [*map(len, scope["gaps"])] == [0, 1, 2, 3, 4, *[2] * 17]


def test_the_csv_holds_every_result(wide_site, wide_results):
    rows = csv.DictReader((wide_site / "downloads" / "results.csv").read_text().splitlines())
    assert {(row["model"], row["task"], row["method"]): float(row["a_acc"]) for row in rows} == {
        (each.identity.model, each.identity.task, each.identity.method): round(each.metrics["a_acc"].value, 4)
        for each in wide_results
    }


def test_labels_of_points_in_one_place_keep_apart():
    chart = Chart("", Axis.unit("x"), Axis.unit("y"))
    for at in range(6):
        chart.free_label((0.5, 0.5 + at / 1000), str(at))
    heights = sorted(shape["points"][0][1] - shape["rise"] for shape in chart.shapes)
    assert min(lower - upper for upper, lower in pairwise(heights)) >= LETTER[1]
