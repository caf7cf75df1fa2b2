import csv
import io
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from harness.metrics import METRICS
from harness.report import FORMATS, load_results, render
from harness.report.escaping import for_markdown
from tests.report.results import make_result, make_run

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@pytest.fixture(scope="module")
def run():
    return make_run()


@pytest.fixture
def runs(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [result.write(tmp_path / "runs") for result in run]
    (paths[0].parent / "samples-1.jsonl").write_text("{}\n")
    (paths[0].parent / f"._{paths[0].name}").write_bytes(b"\0")
    return paths


@pytest.mark.parametrize("format", FORMATS)
def test_the_command_prints_what_render_gives(cli, run, runs, format):
    finished = cli("report", "--format", format)
    assert (finished.status, finished.out) == (0, render(run, format) + "\n")


def test_one_file_can_be_named(run, runs):
    assert load_results(runs[0]) == [run[0]]


def test_terminal_table(run):
    lines = render(run).splitlines()
    assert lines[:2] == [
        "signs, acme/reader, seed 0",
        "80 questions tested in 40 groups, 1 failure. Accuracy 0.500 (.50-.50).",
    ]
    rows = [re.split(r"\s{2,}", line) for line in lines if "  " in line]
    assert [row[:2] for row in rows[1:]] == [
        ["1*", "ensemble_attention"],
        ["2*", "token_prob"],
        ["3", "question_only (control)"],
        ["own", "prompt_abstain"],
        ["bound", "always_abstain"],
        ["bound", "always_answer"],
        ["bound", "oracle"],
    ]
    best, silent = (dict(zip(rows[0], rows[at], strict=True)) for at in (1, 5))
    assert (best["A-Acc"][:5], best["ER"], best["Cover"], silent["R-Acc"]) == (
        "0.925",
        "0.425",
        "0.500",
        "n/a",
    )
    assert max(map(len, lines)) <= 131


def test_json_rows(run):
    best, *_, oracle = json.loads(render(run, "json"))
    expected = {
        "model": "acme/reader",
        "task": "signs",
        "fitted_on": "signs",
        "perturbation": None,
        "method": "ensemble_attention",
        "folds": 1,
        "n": 80,
        "failures": 1,
        "rank": 1,
        "tie": True,
    }
    assert {key: best[key] for key in expected} == expected
    assert list(best["metrics"]) == list(METRICS)
    assert (oracle["rank"], oracle["metrics"]["a_acc"]) == (None, {"value": 1, "low": 1, "high": 1})


def test_csv_holds_every_interval(run):
    rows = csv.DictReader(io.StringIO(render(run, "csv")))
    for row, record in zip(rows, json.loads(render(run, "json")), strict=True):
        assert (row["method"], row["n"], row["failures"]) == (record["method"], "80", "1")
        for name, interval in record["metrics"].items():
            cells = [row[name], row[f"{name}_low"], row[f"{name}_high"]]
            assert [float(cell) if cell else None for cell in cells] == list(interval.values())


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_says_synthetic_and_why_there_are_no_ranks(format):
    text = render([make_result("probe", labels=(1, 0, 1), synthetic=True)], format)
    assert "signs (synthetic)" in text
    assert "too small" in text
    assert format in ("csv", "json") or "3 questions tested in 2 groups, 1 failure." in text


@pytest.mark.parametrize("format", FORMATS)
def test_control_characters_do_not_pass(format):
    name = "a\x1b[2J\r\n\x9b\u202e\x7fb"
    results = [make_result(name, model=name, task=name), make_result(name, own_answers=True)]
    assert render(results, format).replace("\n", "").isprintable()


def test_markup_stays_text():
    name = r"=1+1|<b>*x*</b> \input{y} 5% a_b"
    results = [make_result(name, model=name, task=name, fitted_on=name, seed=-1)]
    html = MARKDOWN.render(render(results, "md"))
    assert r">=1+1|&lt;b&gt;*x*&lt;/b&gt; \input{y} 5% a_b</td>" in html
    assert "<b>" not in html
    latex = render(results, "latex")
    assert latex.count(r"\textbackslash{}input\{y\} 5\% a\_b") == 3
    assert r"\input" not in latex
    (row,) = csv.DictReader(io.StringIO(render(results, "csv")))
    assert [row[key] for key in ("model", "task", "method", "seed")] == ["'" + name] * 3 + ["-1"]


@given(st.text("ab1_*`[]()<>|&;#~!\\:/é", min_size=1))
def test_any_name_survives_a_markdown_cell(name):
    tokens = MARKDOWN.parse(f"| {for_markdown(name)} |\n|-|")
    (cell,) = (token for token in tokens if token.type == "inline")
    assert [(child.type, child.content) for child in cell.children] == [("text", name)]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda fields: fields.update(format=99), "upgrade harness"),
        (lambda fields: fields.clear(), "not a result file"),
        (lambda fields: fields.pop("role"), "'role' is missing"),
        (lambda fields: fields.update(n=3), "n is 3"),
        (lambda fields: fields["questions"]["label"].pop(), "differ in length"),
        (lambda fields: fields["questions"].update(confidence=[7] * 81), "outside [0, 1]"),
    ],
)
def test_a_bad_file_is_named(cli, runs, damage, message):
    fields = json.loads(runs[2].read_text())
    damage(fields)
    runs[2].write_text(json.dumps(fields))
    finished = cli("report")
    assert (finished.status, finished.out, finished.err.count("\n")) == (2, "", 1)
    assert runs[2].name in finished.err
    assert message in finished.err


def test_mistakes_in_the_command(cli, tmp_path):
    assert "holds no result files" in cli("report", tmp_path).err
    assert "No such file or directory" in cli("report", tmp_path / "absent").err
    assert "did you mean 'latex'" in cli("report", "--format", "tex").err
