"""What the pages and downloads say."""

import csv
import re
from urllib.parse import urlsplit

import numpy as np
import pytest

from harness.metrics import METRICS, estimate
from harness.report import rank
from harness.report.comparing import overalls
from harness.report.loading import outcomes_of
from harness.report.site.figures import bins, entropy_maps, risks
from harness.report.site.pages import read_data
from harness.report.tables import BOUND_DESCRIPTIONS, QUALITY
from tests.report.results import made, make_result
from tests.site.conftest import build, read
from tests.site.studies import BOUNDS, Table, study

MARKUP = r"=<script>x</script> & {{7*7}} \input{a} 5%"


def test_every_link_leads_somewhere_and_every_figure_has_its_command(site):
    pages = {path.name: read(path) for path in site.glob("*.html")}
    for name, page in pages.items():
        for link in set(page.xpath("//@href | //@src")) - {"data:,", *(paper["url"] for paper in read_data("papers"))}:
            _, _, path, _, anchor = urlsplit(link)
            assert pages[path or name].xpath("//*[@id=$id]", id=anchor) if anchor else (site / path).is_file(), link
        for section in page.xpath("//section[.//figure or .//td[@style]]"):
            assert section.xpath("details/pre/code")[-1].text.startswith("harness run --tasks "), name
    headings = {heading for page in pages.values() for heading in page.xpath("//h2/text()")}
    assert headings >= {
        *("Overall ranking", "Learning curves", "Risk and coverage", "Reliability", "Quality against cost", "Layers"),
        *("Answer quality", "Confidence and entropy", "Embedding separation", "Needless refusals"),
    }
    assert (
        pages["definitions.html"].xpath("//dt[.='token_prob']/following-sibling::dd")[0].text == "What token_prob does."
    )
    plots = pages["perturbations.html"].xpath("//svg[.//text='token_prob']")
    assert {len(plot.xpath(".//*[contains(@class, 'floor')]")) for plot in plots} == {1}


def test_the_heat_map_holds_the_results_figures(site, results):
    (table,) = read(site / "transfer.html").xpath("//table[@aria-label='A-Acc, fitted on forms']")
    own = [each for each in results if (each.identity.fitted_on, each.identity.method) == ("forms", "token_prob")]
    scores = {
        each.identity.task: f"{each.metrics['a_acc'].value:.3f}" for each in own if not each.identity.perturbation
    }
    shown = table.xpath(".//tr[th='token_prob']/td/text()")
    assert [text.strip() for text in shown] == [scores["signs"], scores["forms"], scores["signs"]]


def test_a_method_that_lacks_an_unseen_set_has_no_mean_but_keeps_its_other_results(tmp_path):
    tables = [Table(task, source=source) for task, source in (("forms", None), ("signs", "forms"), ("maps", "forms"))]
    results = [each for table in tables for each in table.results({"token_prob": 1})]
    partly = tables[1].result("partly")
    page = read(build([*results, partly], tmp_path) / "transfer.html")
    summary, by_set, *_ = (" ".join(row.xpath("td//text()")).split() for row in page.xpath("//tr[th='partly']"))
    assert summary == []
    assert f"{partly.metrics['a_acc'].value:.3f}" in by_set
    assert "A cell is empty if" in page.text_content()


def test_a_table_gives_its_date_its_fields_and_the_flag_for_worse_than_chance(tmp_path):
    table = Table(intervals=("a_acc", "auroc"))
    (path,) = build(table.results({"sound": 2, "inverted": -2}), tmp_path).glob("table-*.html")
    page = read(path)
    assert [page.xpath(f"//tr[th='{name}']/td")[0].text_content() for name in ("sound", "inverted")] == ["1*", "2!"]
    assert {"AUROC-within", "Cov@1%", "Cov@5%", "Cov@10%"} <= set(page.xpath("//thead//span/text()"))
    assert all(words in page.text_content() for words in ("2026-03-14 09:30 UTC", "Accuracy by field"))


@pytest.mark.parametrize(
    ("hardware", "expected"),
    [
        (["a CPU", "a CPU and this machine", "this machine"], "Timed on a CPU."),
        (["a CPU", "a GPU and this machine", None], "Timed on a CPU and a GPU. Times from different hardware cannot"),
    ],
)
def test_times_count_as_from_different_hardware_only_if_it_is_named(tmp_path, hardware, expected):
    results = Table().results({"one": 1, "two": 1, "three": 1})
    results[-3:] = [
        each.model_copy(update={"cost": each.cost.model_copy(update={"hardware": name})})
        for each, name in zip(results[-3:], hardware, strict=True)
    ]
    site = build(results, tmp_path)
    text = " ".join(" ".join(read(path).text_content() for path in site.glob("*.html")).split())
    assert expected in text
    assert ("different hardware" in text) == ("different hardware" in expected)
    assert "this machine" not in text


def test_names_stay_text_everywhere(tmp_path):
    skills = {MARKUP: 1, f"ensemble{MARKUP}": 2}
    site = build(study([Table(MARKUP, MARKUP), Table("forms", MARKUP)], skills, [MARKUP]), tmp_path)
    for path in set(site.glob("*.html")) - {site / "papers.html"}:
        page = read(path)
        assert len(page.xpath("//head/script[@src]")) == len(page.xpath("//script"))
        assert MARKUP in page.text_content() or path.name == "contribute.html"
    for path in site.glob("downloads/*.tex"):
        assert r"\textbackslash{}input\{a\} 5\%" in path.read_text()
        assert r"\input" not in path.read_text()
    for path in site.glob("downloads/*.csv"):
        cells = {cell for row in csv.reader(path.read_text().splitlines()) for cell in row}
        assert f"'{MARKUP}" in cells
        assert not any(cell.startswith("=") for cell in cells)


@pytest.mark.parametrize(
    "make",
    [
        lambda: study([Table(questions=0), Table("forms", questions=1)], {"token_prob": 1, "prompt_abstain": 1}),
        lambda: study([Table(), Table("forms")], {}),
        lambda: Table(questions=1).results(),
        lambda: [Table().result("prompt_abstain")],
        lambda: [Table(source="forms").result("probe"), Table(perturbation="blur").result("probe")],
        lambda: [make_result("probe", labels=(1,) * 80)],
    ],
    ids=["no questions", "bounds only", "one question", "own answers only", "no clean table", "all right"],
)
def test_degenerate_results_give_a_site(make, tmp_path):
    results = make()
    site = build(results, tmp_path)
    assert len(list(site.glob("table-*.html"))) == len(rank(results))
    assert not any(re.search(r"\b(nan|inf|None)\b", path.read_text()) for path in site.glob("*.html"))


def test_overall_gives_nothing_for_skipping_a_task():
    easy, hard = {"task": "easy", "fitted_on": "easy"}, {"task": "hard", "fitted_on": "hard"}
    tables = [
        *(make_result(name, range(count), **easy) for name, count in {"a": 8, "b": 9, "c": 30, "shirker": 0}.items()),
        *(make_result(name, range(count), **hard) for name, count in {"a": 16, "b": 16, "c": 40}.items()),
        make_result("a", seed=1, **easy),
        make_result("a", task="drawn", fitted_on="drawn", synthetic=True),
        make_result("a", task="tiny", fitted_on="tiny", labels=(1, 0)),
        make_result("a", perturbation="blur", **hard),
    ]
    (overall,) = overalls(rank(tables))
    assert [each.title for each in overall.rankings] == ["easy, acme/reader, seed 0", "hard, acme/reader, seed 0"]
    places = {name: (score.rank, score.tie) for name, score in overall.scores.items()}
    assert places == {"a": (1, True), "b": (2, True), "c": (3, False)}
    value, low, high = overall.scores["a"].a_acc
    assert value == pytest.approx((0.9 + 0.8) / 2)
    assert low < value < high
    assert overall.lines[-1].name == "shirker"


def test_overall_drops_a_corrected_table_even_if_too_few_rows_are_left_to_rank():
    tables = [make_result("a", task=task, fitted_on=task, **made(1)) for task in ("signs", "forms", "menus")]
    shorter = {"labels": (1, 0) * 10, "examples": "f" * 64, "answers": "b" * 64, **made(2)}
    for rerun, counted in ((make_result("a", **shorter), 2), (make_result("a", limit=20, **shorter), 3)):
        (overall,) = overalls(rank([*tables, rerun]))
        assert len(overall.rankings) == counted


def test_the_entropy_axis_stops_at_four_nats_and_keeps_every_question():
    result = Table().result("honestvqa")
    entropies = [40.0 * (at % 2) for at in range(len(result.questions.id))]
    (ranking,) = rank([result.model_copy(update={"details": result.details | {"entropy": entropies}})])
    for chart in entropy_maps(ranking.rows[0]).charts:
        assert (chart.y.high, chart.y.ticks[4]) == (4, "4+")
        assert sum(int(shape["text"].split("/")[1]) for shape in chart.shapes if "text" in shape) == result.n


def test_two_models_on_the_same_questions_do_not_narrow_the_interval():
    tables = [make_result("a", range(16), model=model) for model in ("one", "two")]
    (overall,) = overalls(rank(tables))
    alone = tables[0].metrics["a_acc"]
    assert overall.scores["a"].a_acc == pytest.approx((alone.value, alone.low, alone.high), abs=0.026)


@pytest.mark.parametrize("result", [Table().result("probe"), make_result("tied", range(9))], ids=["folds", "ties"])
def test_the_curves_add_up_to_their_metrics(result):
    outcomes = outcomes_of(result)
    size, metrics = len(outcomes) // result.identity.folds, estimate(outcomes, names=["aurc", "ece"])
    assert risks(outcomes, np.arange(1, size + 1) / size).mean() == pytest.approx(metrics["aurc"].value)
    gap = sum(each.share * abs(each.confidence - each.accuracy) for each in bins(outcomes))
    assert gap == pytest.approx(metrics["ece"].value)


def test_the_glossary_covers_every_metric_and_bound(site):
    terms = {term.text_content(): term.getnext().text for term in read(site / "definitions.html").xpath("//dt")}
    assert all(terms[metric.heading].startswith(metric.description) for metric in METRICS.values())
    assert terms.keys() >= {"AUROC with clean", *(QUALITY[name].label for name in QUALITY.keys() - METRICS.keys())}
    assert {name: terms[name] for name in BOUNDS} == BOUND_DESCRIPTIONS


def test_the_papers_figures_are_as_printed(shared_data):
    def figures(row):
        return " ".join(re.findall(r"-?\d+\.\d+|\b\d{3,4}\b", re.sub(r", 20\d\d\w?\)", "", row)))

    for paper, name in zip(read_data("papers"), ("latent-representation-probes", "honestvqa"), strict=True):
        printed = map(figures, (shared_data.parent / "papers" / f"{name}.txt").read_text().splitlines())
        for table in paper["tables"]:
            for row in (row for rows in table["rows"].values() for row in rows):
                assert row.count(" | ") == table["columns"].count(" | ")
                assert figures(row) in printed, row  # an iterator, so the order counts too
