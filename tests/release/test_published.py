"""The committed study: its results and bundles, and the site and figures that are made from them."""

import json
import lzma
import re
import shlex
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import harness
from benchmarks import published
from harness.report import load_results, rank
from harness.report.comparing import counted_once, matrices
from harness.report.site.addresses import table_path

ROOT = Path(__file__).parents[2]
FOLDERS = ("results", "leaderboard", "bundles")
STUDY_MODELS = (published.MODEL, published.SMALLER_MODEL)
FIGURE = re.compile(r"(?<![\w./-])\d+(?:\.\d+)?%|(?<![\w./-])\d+\.\d+(?![\w.]*[+/])")


def files():
    return [path for folder in FOLDERS for path in (ROOT / folder).rglob("*") if path.is_file()]


@pytest.fixture(scope="module")
def results():
    return load_results(ROOT / "results")


@pytest.fixture(scope="module")
def rankings(results):
    return rank(results)


def test_they_stay_under_60_megabytes():
    assert sum(path.stat().st_size for path in files()) < 60e6


def test_the_tables_that_count_are_the_main_ones(rankings):
    counted = [each.first.identity for each in counted_once(rankings)]
    assert {(each.folds, *each.seeds, each.group_by) for each in counted} == {(5, 0, 1, 2, None)}
    assert sum(each.model == published.MODEL for each in counted) == 7


def test_no_submitted_table_replaces_one_of_the_studys(rankings):
    manifests = [json.loads(readable(path)) for path in (ROOT / "bundles").glob("*.zip")]
    tables = [table for manifest in manifests for task in manifest["tasks"].values() for table in task["tables"]]
    bundled = {table["facts"]["fingerprints"]["answers"] for table in tables}
    own = [each for each in counted_once(rankings) if each.first.identity.model in STUDY_MODELS]
    assert [each.title for each in own if each.first.fingerprints.answers not in bundled] == []


def test_the_transfer_matrix_has_each_set_and_then_leave_one_out(rankings):
    [matrix] = matrices(rankings)
    *sets, last = (source.name for source in matrix.sources)
    assert (sets, last) == (matrix.sources[-1].targets, "the other tasks")


def test_the_site_has_a_page_for_each_table_and_no_other(rankings):
    pages = {path.name for path in (ROOT / "leaderboard").glob("table-*.html")}
    assert pages == set(map(table_path, rankings)), "run `make site`"


def test_each_figure_in_the_docs_comes_from_the_results(rankings):
    known = published.figures(rankings)
    pages = {path.name: path.read_text("utf-8") for path in published.PAGES}
    assert {name for text in pages.values() for _, name, _ in published.MARKED.findall(text)} == known.keys()
    for name, text in pages.items():
        assert text == published.filled(text, known), f"{name}: run `make site`"
    prose = {name: re.sub("(?s)```.*?```", "", published.MARKED.sub("", text)) for name, text in pages.items()}
    assert set(FIGURE.findall(prose["study.md"] + prose["papers.md"].partition("## Repeating")[0])) == {"95%"}
    for bullet in prose["README.md"].split("\n- ")[1:]:  # any other figure is that of the page that it links to
        for figure in FIGURE.findall(bullet.partition("\n\n")[0]):
            assert figure in (ROOT / re.search(r"\((docs/[\w.-]+)", bullet)[1]).read_text("utf-8"), figure


def test_tables_of_another_model_leave_the_studys_figures_alone(rankings, monkeypatch):
    def of_another_model(row):
        identity = row.result.identity.model_copy(update={"model": "another/model"})
        return replace(row, result=row.result.model_copy(update={"identity": identity}))

    submitted = [replace(each, contenders=[*map(of_another_model, each.contenders[1:])]) for each in rankings]
    monkeypatch.setattr(published, "claims", lambda _: [])  # they do count there
    pages = "".join(path.read_text("utf-8") for path in published.PAGES)
    known = published.figures([*rankings, *(each for each in submitted if each.contenders)])
    assert [name for name, text in known.items() if text not in pages] == []


def test_the_bundles_give_published_rows_again(results):
    methods = "token_prob,cocoa,entropy,p_true"
    found = harness.verify(results, ROOT / "bundles", methods=methods, tasks="speed_signs,funsd")
    outcomes = {(each.outcome, "fitted on" in each.table or "5 folds" not in each.table) for each in found}
    assert outcomes == {("same", False), ("not covered", True)}  # transfer, and fine-tuning's single split


def test_the_way_to_a_row_in_contributing_md(cli, tmp_path, monkeypatch):
    guide = (ROOT / "CONTRIBUTING.md").read_text("utf-8").partition("### Play fair")[0]
    for folder in ("results", "bundles"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    Path("mine").mkdir()
    Path("mine/majority.py").write_text(re.search("(?s)```python\n(.*?)```", guide)[1])
    printed = []
    for command in re.findall("(?m)^harness (.*)", guide):
        done = cli(*shlex.split(command))
        assert done.status == 0, done.err
        printed.append(done.out)
    assert all(re.search(rf"(?m)^{name} ", printed[1]) for name in ("majority", "grounded"))
    assert "7 the same, 0 different, 0 not covered" in printed[-1]


def readable(path):
    if path.suffix == ".xz":
        return lzma.decompress(path.read_bytes()).decode()
    if path.suffix != ".zip":
        return path.read_text("utf-8")
    with zipfile.ZipFile(path) as archive:
        columns = (pq.read_schema(pa.BufferReader(archive.read(name))) for name in archive.namelist()[1:])
        assert not any(re.search("string|binary", str(field.type)) for schema in columns for field in schema)
        return archive.read("manifest.json").decode()


def test_they_hold_no_text_of_the_data(shared_data):
    def rows(name):
        return map(json.loads, (shared_data / name).read_text("utf-8").splitlines())

    texts = {text for row in rows("sroie/images/metadata.jsonl") for text in row["entities"].values() if text}
    for name in ("chartqa", "funsd", "wildreceipt", "speed_signs", "handwriting"):
        texts |= {text for row in rows(f"{name}/{name}.jsonl") for text in (row["question"], *row["answer"])}
    strings = {each for path in files() for each in re.split('["<>]', readable(path)) if " " in each}
    everything = "\n".join(strings).casefold()
    assert [text for text in texts if len(text) > 15 and " " in text and text.casefold() in everything] == []
