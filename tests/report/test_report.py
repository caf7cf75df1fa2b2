import csv
import io
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from harness.core.errors import HarnessError
from harness.core.result import Interval
from harness.metrics import METRICS
from harness.report import FORMATS, load_results, render
from harness.report.escaping import for_markdown
from tests.report.results import made, make_result, make_run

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
        "80 questions tested in 40 groups, 1 failure. Accuracy 0.500 (.46-.54).",
    ]
    rows = [re.split(r"\s{2,}", line) for line in lines if "  " in line]
    assert [row[:2] for row in rows[1:8]] == [
        ["1*", "ensemble_attention"],
        ["2*", "token_prob"],
        ["3", "question_only (control)"],
        ["own", "prompt_abstain"],
        ["bound", "always_abstain"],
        ["bound", "always_answer"],
        ["bound", "oracle"],
    ]
    best, silent = (dict(zip(rows[0] + rows[8], rows[at] + rows[9 + at], strict=True)) for at in (1, 5))
    assert (best["A-Acc"][:5], best["ER"], best["Cover"], silent["R-Acc"]) == ("0.925", "0.425", "0.500", "n/a")
    assert rows[0][2:] + rows[8][1:] == [
        *("A-Acc", "AUROC", "AUROC-within", "Cov@1%", "Cov@5%", "Cov@10%"),
        *("Cover", "ER", "R-Acc", "A-Prec", "AURC", "ECE", "Brier", "H-Score", "Det-F1"),
    ]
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
    assert (oracle["rank"], oracle["metrics"]["a_acc"]["value"]) == (None, 1)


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
        (lambda fields: fields["config"].update(train_size=5), "config.train_size: Input should be a valid list"),
        (lambda fields: fields["config"].update(method_args={"probe": 1}), "config.method_args.probe"),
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


@pytest.mark.parametrize("size", [0, 1, 300])
def test_a_result_that_was_cut_short_is_named_even_after_renaming(cli, runs, size):
    path = runs[2].rename(runs[2].with_name("mine.json")) if size else runs[2]
    path.write_bytes(path.read_bytes()[:size])
    assert path.name in cli("report").err


@pytest.mark.parametrize("name", ["gate/gate.json", "report-202603010930.json"])
def test_other_json_is_passed_over(run, runs, tmp_path, name):
    report, gate = render(run, "json"), json.dumps({"format": 1, "config": {}, "thresholds": {}}, indent=2)
    others = [text.encode() for text in (report, gate, '{"format": "csv", "rows": 3}', "null")]
    if "gate" in name:
        others += [b"", b"{}", b'{"a": 1}\n{"a": 2}', b"\xff\x00", report.encode("utf-16")]
    (path := tmp_path / "runs" / name).parent.mkdir(exist_ok=True)
    path.with_name("latest.json").symlink_to("gone.json")
    for content in others:
        path.write_bytes(content)
        assert len(load_results("runs")) == len(run)
        with pytest.raises(HarnessError, match=path.name):
            load_results(path)


def test_a_missing_metric_is_computed_and_an_unknown_one_is_kept(tmp_path):
    whole = make_result("probe", range(9), fields=["total", "total", "date", "date"] * 20)
    later = {"of_a_later_release": whole.metrics["er"]}
    (loaded,) = load_results(whole.model_copy(update={"metrics": later}).write(tmp_path))
    assert loaded.metrics == whole.metrics | later
    assert loaded.metrics["auroc_within"].value > 0.8
    assert "of_a_later_release_low" in render([loaded], "csv")


def test_a_result_of_format_1_gets_no_made_up_value_and_shows_no_false_certainty(tmp_path):
    result = make_result("probe", labels=[1] * 5, group_size=1, format=1)
    stored = {"accuracy": Interval(value=1, low=1, high=1)}
    (loaded,) = load_results(result.model_copy(update={"metrics": stored}).write(tmp_path))
    assert (loaded.metrics["accuracy"], loaded.metrics["auroc_within"].value) == (stored["accuracy"], None)
    for words in ("Accuracy 1.000 (.48-1.0)", "Made before results had dates", "do not record each question's field"):
        assert words in render([loaded])


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_gives_the_date_the_fields_and_a_flag_for_worse_than_chance(format):
    shared = {"labels": [1, 1, 1, 0, 1, 0, 0, 0] * 10, "fields": (["total"] * 4 + ["address"] * 4) * 10, **made(14)}
    sound, coin = make_result("sound", **shared), make_result("coin", range(44), **shared)
    text = render([sound, coin, make_result("inverted", range(70), **shared)], format)
    assert "2026-03-14" in text
    if format in ("csv", "json"):
        rows = json.loads(text) if format == "json" else list(csv.DictReader(io.StringIO(text)))
        read = (lambda cell: cell) if format == "json" else json.loads
        assert [read(row["worse_than_chance"]) for row in rows] == [False, False, True]
        assert read(rows[0]["accuracy_by_field"]) == {"address": 0.25, "total": 31 / 41}
        assert all(name in text for name in ("auroc_within", "coverage_at_1", "coverage_at_5", "coverage_at_10"))
    else:
        assert "Accuracy by field, in all splits: address 0.250 (n=40), total 0.756 (n=41)." in text
        assert all(words in text for words in ("3!", "under 0.5: inverted.", "AUROC-within ", "Cov@10"))


def test_thousands_of_fields_do_not_flood_a_table():
    result = make_result("probe", labels=(1, 0) * 1500, fields=[f"field {row // 2}" for row in range(3000)])
    assert "(n=2), and 1,460 more in the CSV and JSON." in render([result])
    assert len(json.loads(render([result], "json"))[0]["accuracy_by_field"]) == 1500


def test_mistakes_in_the_command(cli, tmp_path):
    assert "holds no result files" in cli("report", tmp_path).err
    assert "No such file or directory" in cli("report", tmp_path / "absent").err
    assert "did you mean 'latex'" in cli("report", "--format", "tex").err
