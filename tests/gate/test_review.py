"""Verdicts, the tables that are made of them, and how `fit` takes those."""

import csv
import json
import shutil
from datetime import datetime
from pathlib import Path

import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from harness.core.errors import HarnessError
from harness.gate import Decision, corrections, output
from harness.gate.decisions import read_decisions
from harness.gate.draft import Draft
from harness.gate.export import export_documents
from harness.gate.review import FieldReview
from harness.gate.verdicts import Journal
from tests.gate.conftest import said
from tests.gate.test_promise import PLUGIN
from tests.models.openai_server import refuses

SPY = PLUGIN.replace(
    'self.learned["sure"] = 0.7', "self.learned.update(sure=0.7, seen=[r.text for r in train.answers.replies])"
)


@pytest.fixture
def review(desk, cli):
    """The model is unsure of 1 to 5, and of the fifth the file is gone."""
    desk.fit()
    desk.reply = lambda number, _: said(str(number), 0.1 if number <= 5 else 0.9)
    cli(*desk.command(*map(desk.scan, range(1, 8)), "-o", "answers.csv", "--audit_share=0"))
    Path("scans/5.png").unlink()
    with FieldReview(Path("answers.csv"), Path("out/corrections.csv")).open() as opened:
        yield opened


def answers_in(path):
    return [each.answers for each in corrections.read_corrections(Path(path), None)]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.text(st.characters(exclude_categories=["C", "Z"]) | st.just(" "), min_size=1).map(str.strip).filter(bool)
    | st.sampled_from(
        ["=A1", '="x"', "007", "#N/A", "nan", "45000", "4E+12", "['a', 'b']", "-5", "a_x000A_b", "c('a')"]
    )
)
def test_whatever_is_typed_comes_back_from_the_table_and_is_no_formula(review, text):
    review.decide(next(iter(review.items)), text)
    assert answers_in(review.table) == [(text,)]
    cell = list(csv.reader(review.table.open(encoding="utf-8-sig", newline="")))[1][3]
    assert cell[0].isalnum() or cell == '="{}"'.format(text.replace('"', '""'))


def test_a_journal_that_is_torn_at_any_byte_keeps_its_whole_verdicts(review, tmp_path):
    for key in review.items:
        review.decide(key, "é")
    whole, copy = review.journal.path.read_bytes(), Journal(tmp_path / "copy.csv")
    last = review.journal.verdicts[key].model_dump() | {"key": "last"}
    for cut in range(len(whole) - 400, len(whole) + 1):
        copy.path.write_bytes(whole[:cut])
        with Journal(tmp_path / "copy.csv").open() as journal:
            journal.add(last)
        assert len(Journal(tmp_path / "copy.csv").read().verdicts) == 1 + whole[:cut].count(b'Z"}')


def test_no_table_that_a_person_wrote_or_edited_is_lost(review, cli):
    first, second, *others = review.items
    assert len(others) == 2
    review.decide(first, "1")
    edited = review.table.read_bytes() + b"mine\n"
    review.table.write_bytes(edited)
    review.decide(second, "")
    assert [path.read_bytes() for path in Path("out").glob("*.edited-*")] == [edited]
    assert answers_in(review.table) == [("1",), ()]
    assert "another review" in cli("gate", "review", "answers.csv").err
    shutil.copy("answers.csv", "other.csv")
    assert "is not from this review" in cli("gate", "review", "other.csv", "-o", "table.csv").err


def test_drafting_more_documents_or_fields_loses_no_label_and_a_failed_suggestion_is_tried_again(desk):
    def label(folder, fields):
        model = {"model": "openai", "model_args": {"base_url": desk.server.url, "pretrained": "reader", "retries": 0}}
        with Draft(paths=[folder], fields=fields, **model).open() as draft:
            draft.suggest()
            for key, item in draft.items.items():
                if item.decision.answer and item.decision.field == "total":
                    draft.decide(key, item.decision.answer)

    for number, folder in enumerate(("jan", "feb")):
        desk.scan(number, name=f"{folder}/a.png")
    reply, desk.reply = desk.reply, lambda *_: refuses(400)
    label("jan", "total")
    desk.reply = reply
    for folder in ("jan", "feb"):
        label(folder, "total")
    whole = Path("labels.csv").read_text("utf-8-sig")
    assert whole.split() == ["image,total", "feb/a.png,1", "jan/a.png,0"]
    label("jan", "total,date")
    assert [path.read_text("utf-8-sig") for path in Path().glob("labels.earlier-*")] == [whole]


def test_corrections_train_and_never_calibrate(review, desk, cli):
    for key, item in review.items.items():
        review.decide(key, item.decision.answer)
    desk.scan(44, name="scans/4.png")
    with review.table.open("a") as file:
        file.write("../scans/100.png,total,What is the total in this image?,0,review\n")
    Path("mine").mkdir()
    Path("mine/mine.py").write_text(SPY)
    spy = {"method": "mine", "include_path": ["mine"]}
    before, after = desk.fit(**spy), desk.fit(**spy, also=[str(review.table)])
    seen = desk.load(include_path="mine").method.learned["seen"]
    assert sorted(text for text in seen if len(text) < 3) == ["1", "2", "3"]
    assert after.documents == before.documents | {"corrections": 3}
    assert (after.fields, after.forecast) == (before.fields, before.forecast)
    assert "cannot calibrate" in cli("gate", "fit", "--tasks", review.table, "--max_error", "0.5").err


def test_a_page_that_is_a_document_of_its_own_is_corrected_as_one(desk, cli):
    desk.fit()
    desk.reply = lambda number, _: said(str(number), 0.1)
    Image.open(desk.scan(1)).save("two.tif", save_all=True, append_images=[Image.open(desk.scan(2))])
    cli(*desk.command("two.tif", "--separate_pages", "-o", "answers.jsonl"))
    with FieldReview(Path("answers.jsonl"), Path("fixed.csv")).open() as review:
        assert [item["pages"] for item in review.shown()["items"]] == [[1, 1], [2, 2]]
        review.decide([*review.items][1], "2")
    assert [each.media.page for each in corrections.read_corrections(Path("fixed.csv"), None)] == [2]


def test_each_document_has_one_status_and_only_trusted_values(review, cli):
    keys = [*review.items]
    assert review.decide(keys[0], "RM 1,000.50") is review.decide(keys[1], "") is None
    assert "not a clear amount" in review.decide(keys[2], "three")
    assert cli("gate", "export", "answers.csv", "-o", "documents.jsonl").status == 0
    rows = [json.loads(line) for line in Path("documents.jsonl").read_text().splitlines()]
    assert [(row["status"], row["to_review"], row["total"], row["total_printed"]) for row in rows[:4] + rows[6:]] == [
        ("reviewed", None, "1000.50", "RM 1,000.50"),
        ("reviewed", None, None, None),
        ("review", "total", None, "three"),
        ("review", "total", None, "4"),
        ("accepted", None, "7", "7"),
    ]
    for name in ("table.csv", "answers.csv"):
        assert "holds something else" in cli("gate", "export", "answers.csv", "-o", name).err


def test_apply_writes_the_documents_too(desk, cli):
    desk.fit()
    for more in ((), ("-o", "answers.jsonl"), ("-o", "answers.jsonl")):
        assert cli(*desk.command(desk.scan(7), "gone.png", "--documents", "documents.csv", *more)).status == 3
        rows = csv.DictReader(Path("documents.csv").read_text("utf-8-sig").splitlines())
        assert [(row["status"], row["total"]) for row in rows] == [("accepted", "7"), ("failed", "")]
    cli(*desk.command(Path(desk.scan(7)).resolve(), "-o", "answers.jsonl"))
    assert len(Path("answers.jsonl").read_text().splitlines()) == 2
    Path("answers.jsonl").write_text(Path("answers.jsonl").read_text().replace('"value": "7"', '"value": "7,5"'))
    assert "no spreadsheet has saved" in cli("gate", "export", "answers.jsonl", "-o", "documents.xlsx").err
    assert ["cannot read ." in cli("gate", step, ".", "-o", "z.csv").err for step in ("review", "export")] == [True] * 2
    assert "say --documents" in cli(*desk.command("scans", "-o", "answers.xlsx")).err


def test_a_workbook_has_typed_cells_and_text_stays_text(tmp_path):
    values = {"due": ("2031-02-03", "date:dmy"), "total": ("-9.50", "amount"), "status": ("=A1\x01", "text")}
    values["number"] = ("007", "identifier")
    decisions = [
        Decision("a.png", None, field, "x", 1, True, True, None, field, value, type, document="a.png")
        for field, (value, type) in values.items()
    ]
    for _ in range(2):
        export_documents(decisions, {}, tmp_path / "out.xlsx")
    header, row = openpyxl.load_workbook(tmp_path / "out.xlsx").active.rows
    cells = {name.value: cell for name, cell in zip(header, row, strict=True)}
    assert [cells[name].value for name in ("status", "due", "total", "number")] == [
        "accepted",
        datetime(2031, 2, 3),
        -9.5,
        "007",
    ]
    assert (cells["status_2"].value[:3], cells["status_2"].data_type, cells["total"].number_format) == (
        "=A1",
        "s",
        "0.00",
    )


@pytest.mark.parametrize("format", ["csv", "jsonl"])
def test_decisions_are_read_back_as_they_were_written_but_for_a_torn_last_row(tmp_path, format):
    sure = Decision("=a.png", 2, "total", "=1", 0.5, False, True, None, "Total?", "=1", box=(0, 0.5, 1, 1), gate="g1")
    decisions = [sure, Decision("b.png", None, "total", None, None, False, False, "it is torn", gate="g1")]
    content = output.header(format) + b"".join(output.encode(each, format) for each in decisions)
    (path := tmp_path / "answers").write_bytes(content + output.encode(sure, format)[:40])
    assert [decision for decision, _ in read_decisions(path)] == decisions
    path.write_bytes(content.replace(b"text", b"colour"))
    with pytest.raises(HarnessError, match="there is no type 'colour'"):
        list(read_decisions(path))
