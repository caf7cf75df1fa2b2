"""Significance tests, chosen tables, LaTeX and figures."""

import json
import re
import shutil
import subprocess

import numpy as np
import pypdfium2
import pytest
from PIL import Image

import harness
from benchmarks.compare_simulation import false_alarms
from harness.report import rank
from harness.report.significance import holm
from tests.report.results import make_result, make_run

PAPER = r"""\documentclass[%s]{article}\usepackage{booktabs,graphicx}\begin{document}Text.\input{table}\end{document}"""


def on_tasks(*tasks):
    return [
        make_result(
            method, range(at, at + mistakes), task=task, fitted_on=task, answers=task, labels=(1, 0) * (40 + at)
        )
        for at, task in enumerate(tasks)
        for method, mistakes in (("good", 2), ("fair", 4), ("poor", 36))
    ]


def test_holm_steps_down_and_passes_over_what_was_not_tested():
    assert holm([0.04, None, 0.01, 0.03, 0.9]) == pytest.approx([0.09, None, 0.04, 0.09, 0.9])


def test_equally_good_methods_are_seldom_called_different():
    assert false_alarms(runs=100, groups=60, tasks=2, seeds=2, spread=0.05) <= 0.05


def test_compare_agrees_with_the_ranking_and_names_the_better_one(cli, tmp_path):
    results = on_tasks("menus", "signs")
    for name in ("fair", "poor"):
        *tables, overall = harness.compare(results, name, "good")
        gaps = [row.gap for each in rank(results) for row in each.rows if row.name == name]
        assert np.array([own.difference for own in tables]) == pytest.approx(np.array(gaps))
        assert overall.difference.value == pytest.approx(np.mean([gap.value for gap in gaps]))
        assert overall.verdict == {"fair": "no clear difference", "poor": "good is better"}[name]
    assert overall.p < 1e-6
    for result in results:
        result.write(tmp_path)
    found = json.loads(
        cli("compare", "good", "poor", tmp_path, "--metrics", "ECE,auroc", "--tasks=signs", "--json").out
    )
    assert [(own["metric"], own["p_holm"] >= own["p"]) for own in found] == [("ece", True), ("auroc", True)]
    assert "these 3 comparisons" in cli("compare", "good", "poor", tmp_path).out
    assert "did you mean 'good'" in cli("compare", "god", "poor", tmp_path).err


def test_methods_are_laid_against_tasks_with_the_best_in_bold():
    chosen = {"layout": "tasks", "methods": "poor,good", "metrics": "a_acc,brier", "label": "tab:main"}
    latex = harness.render(on_tasks("menus", "signs"), "latex", **chosen)
    assert re.findall(r"\\label{(.*?)}", latex) == ["tab:main", "tab:main-2"]
    assert latex.count(r"\begin{table*}") == latex.count(r"\begin{tabular}") == latex.count("menus & signs & Mean") == 2
    rows = [line for line in latex.splitlines() if line.startswith(("{}good", "{}poor", "{}fair"))]
    assert [(row[2:6], row.count(r"\textbf")) for row in rows] == [("good", 3), ("poor", 0)] * 2
    assert r"\textbf{0.975} (" in rows[0]


def test_every_format_keeps_only_the_chosen_metrics():
    [record] = json.loads(harness.render(make_run(), "json", methods="token_prob", metrics="auroc"))
    assert list(record["metrics"]) == ["auroc"]
    for format in ("table", "md", "csv"):
        text = harness.render(make_run(), format, metrics="auroc").lower()
        assert ("auroc" in text, "brier" in text) == (True, False)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("columns", ["onecolumn", "twocolumn"])
def test_every_latex_layout_compiles_with_nothing_off_the_page(columns, tmp_path):
    model = {"model": "a-lab-with-a-long-name/" + "Reader_7B%&--Instruct" * 5, "task": "wide", "fitted_on": "wide"}
    results = [*make_run(), *on_tasks(*(f"benchmark_{number}" for number in range(9)))]
    results += [make_result(f"method_{number}", range(number), **model) for number in range(45)]
    results += [make_result("good", fitted_on="benchmark_0", task="benchmark_1")]
    choices = [{}, {"metrics": "a_acc,auroc", "label": "tab:few"}, {"layout": "tasks"}]
    (tmp_path / "table.tex").write_text(
        "\\clearpage\n".join(harness.render(results, "latex", **own) for own in choices)
    )
    (tmp_path / "paper.tex").write_text(PAPER % columns)
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert re.findall("Overfull.*|Float too large.*|multiply defined", done.stdout) == []
    pages = pypdfium2.PdfDocument(tmp_path / "paper.pdf")
    assert sum("method 44" in page.get_textpage().get_text_range().replace("_", " ") for page in pages) >= len(choices)


@pytest.mark.parametrize(("format", "opening"), [("pdf", b"%PDF"), ("svg", b"<?xml"), ("png", b"\x89PNG")])
def test_charts_are_written_in_each_format_and_names_stay_text(format, opening, cli, tmp_path):
    for result in [*make_run(), make_result(r"$\oops$", range(3))]:
        result.write(tmp_path / "runs")
    done = cli("plot", tmp_path / "runs", "--format", format, "-o", tmp_path / "out")
    paths = sorted((tmp_path / "out").iterdir())
    assert [path.stem.rpartition("-")[2] for path in paths] == ["reliability", "risk_coverage", "risk_coverage_each"]
    assert (done.status, {path.read_bytes().startswith(opening) for path in paths}) == (0, {True})
    assert format != "png" or len(Image.open(paths[1]).getcolors(2**24)) > 100
    assert "hold nothing for learning_curve" in cli("plot", tmp_path / "runs", "--charts=learning_curve").err
