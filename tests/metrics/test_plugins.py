"""Metrics from plugins, as the manual's example and with its commands."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
from lxml import html

from harness import HarnessError, build_leaderboard
from harness.metrics import METRICS, MetricError, Outcomes, estimate, find_metrics, metric, paired_difference
from harness.report import FORMATS, load_results, rank, render
from tests.report.results import make_result

MANUAL = (Path(__file__).parents[2] / "docs" / "metrics.md").read_text()
EXAMPLE = re.search(r"## Adding a metric.*?```python\n(.*?)```", MANUAL, re.DOTALL)[1]


def plugin(folder, source=EXAMPLE):
    folder.mkdir(exist_ok=True)
    (folder / "sure_errors.py").write_text(source)
    return folder


def returning(expression):
    return EXAMPLE[: EXAMPLE.index("    return")] + f"    return {expression}\n"


def random_outcomes(seed):
    random = np.random.default_rng(seed)
    confidence = random.random(60)
    return Outcomes(confidence, random.random(60) < confidence, confidence > 0.5, np.arange(60) // 3)


@pytest.fixture
def runs(tmp_path):
    """8 of the 80 answers are wrong and given at a confidence of 0.8."""
    make_result("probe", range(16)).write(tmp_path / "runs")
    return tmp_path / "runs"


@pytest.mark.parametrize("seed", range(3))
def test_a_plain_function_gets_the_intervals_of_its_built_in_twin(seed):
    @metric(heading="Twin", higher_is_better=False, limits=(0, 1))
    def twin(outcomes):
        """Brier again."""
        return np.mean((outcomes.confidence - outcomes.labels) ** 2)

    a, b = random_outcomes(seed), random_outcomes(seed + 10)
    found = estimate(a, seed, [twin, "brier"])
    assert found["twin"] == pytest.approx(found["brier"])
    assert paired_difference(a, b, twin, seed) == pytest.approx(paired_difference(a, b, "brier", seed))


def test_a_group_that_is_drawn_twice_is_two_groups():
    @metric(heading="Groups", higher_is_better=None)
    def groups(outcomes):
        """How many there are."""
        return len(set(outcomes.groups))

    assert estimate(random_outcomes(0), names=[groups])["groups"] == (20, None, None)


def test_it_shows_in_every_format_and_on_the_site(runs, tmp_path):
    make_result("probe", task="forms", fitted_on="forms").write(runs)
    folder = plugin(tmp_path / "plugins")
    texts = {name: render(load_results(runs), name, [folder]) for name in FORMATS}
    assert all("Sure-wrong" in texts[name] and "0.100 (." in texts[name] for name in ("table", "md", "latex"))
    found = json.loads(texts["json"])[1]["metrics"]["sure_errors"]
    assert found["low"] < found["value"] == 0.1 < found["high"]
    assert [row["sure_errors"] for row in csv.DictReader(texts["csv"].splitlines())] == ["0.0", "0.1"]
    site = build_leaderboard(runs, tmp_path / "site", include_path=[folder]).parent
    assert "0.8 or more. Lower is better." in (site / "definitions.html").read_text()
    overall = html.parse(site / "index.html").xpath("//table")[0]
    headings = overall.xpath("thead//span[1]/text()")
    assert overall.xpath("tbody/tr")[0][headings.index("Sure-wrong\xa0↓")].text == "0.050"


def test_a_stored_value_is_never_shown_for_an_edited_metric(runs, tmp_path):
    (ranking,) = rank(load_results(runs), [plugin(tmp_path / "old")])
    ranking.first.write(runs)
    (ranking,) = rank(load_results(runs), [plugin(tmp_path / "new", returning("0.25"))])
    assert ranking.first.metrics["sure_errors"].value == 0.25


def test_an_unbounded_metric_keeps_its_digits_and_takes_no_other_column(runs, tmp_path):
    source = returning("-200 * np.mean(outcomes.answered * (1 - outcomes.labels))")
    folders = [plugin(tmp_path / "plugins", source.replace(", limits=(0, 1)", "").replace("sure_errors", "n"))]
    assert re.search(r"-20\.000 \(-3\d\.\d\d to -\d+\.\d\d\)", render(load_results(runs), "table", folders))
    (row,) = csv.DictReader(render(load_results(runs), "csv", folders).splitlines())
    assert (row["n"], row["metric_n"]) == ("80", "-20.0")


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("1 / 0", "raised ZeroDivisionError"),
        ("None", "gave None"),
        ("'0.5'", "gave a str"),
        ("outcomes.labels", "gave a ndarray"),
        ("np.inf", "gave inf"),
        ("np.nan", "gave NaN"),
        ("2", "gave 2, outside its limits"),
    ],
)
def test_a_failure_is_reported_and_is_no_value(runs, tmp_path, expression, cause):
    folders = [plugin(tmp_path / "plugins", returning(expression))]
    assert f"n/a for probe: the metric 'sure_errors' {cause}" in render(load_results(runs), "table", folders)
    (record,) = json.loads(render(load_results(runs), "json", folders))
    assert record["metrics"]["sure_errors"] == {"value": None, "low": None, "high": None}
    assert record["metrics"]["a_acc"]["value"] == 0.8
    assert cause in record["metric_errors"][0]
    if cause != "gave NaN":
        with pytest.raises(MetricError, match=cause):
            estimate(random_outcomes(0), names=find_metrics(folders))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("sure_errors", "auroc", "two metrics are named 'auroc'"),
        ("Sure-wrong", "ECE", "two metrics are headed 'ECE'"),
        ('"""The', "#", "a docstring"),
        ("limits=(0, 1)", "limits=(0, np.inf)", "must be finite"),
    ],
)
def test_a_bad_definition_is_refused(tmp_path, old, new, message):
    with pytest.raises(HarnessError, match=message):
        find_metrics([plugin(tmp_path / "plugins", EXAMPLE.replace(old, new))])


def test_an_installed_package_needs_no_flag(runs, tmp_path, monkeypatch):
    record = plugin(tmp_path / "site-packages") / "sure_errors-1.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: sure-errors\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text("[harness.plugins]\nsure_errors = sure_errors\n")
    monkeypatch.syspath_prepend(record.parent)
    assert list(find_metrics()) == [*METRICS, "sure_errors"]
    assert "Sure-wrong" in render(load_results(runs))
    assert paired_difference(random_outcomes(0), random_outcomes(0), "sure_errors").value == 0


def test_the_commands_take_it(cli, runs, tmp_path):
    flag = ("--include_path", plugin(tmp_path / "plugins"))
    (tmp_path / "scores.csv").write_text("confidence,correct\n0.9,0\n0.9,1\n0.2,0\n0.3,1\n")
    printed = cli("metrics", tmp_path / "scores.csv", "--threshold", "0.5", "--json", *flag).out
    assert json.loads(printed)["sure_errors"]["value"] == 0.25
    assert "Sure-wrong" in cli("report", runs, *flag).out
    cli("leaderboard", runs, "--output_path", tmp_path / "site", *flag)
    assert "Sure-wrong" in (tmp_path / "site" / "index.html").read_text()


def test_a_run_shows_it_and_does_not_store_it(cli, project, tmp_path):
    done = cli(*project.flags(methods="token_prob", limit=30, include_path=plugin(tmp_path / "plugins")))
    assert (done.status, "Sure-wrong" in done.out) == (0, True)
    assert "Sure-wrong" in (project.folder / "runs" / "leaderboard" / "index.html").read_text()
    assert all(list(result.metrics) == list(METRICS) for result in load_results(project.folder / "runs"))
