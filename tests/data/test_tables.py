"""A user's own table as a task."""

import csv
import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from harness.core.errors import HarnessError
from harness.data import Selection, find_task, load_task
from harness.data.sheets import Unclear, displayed
from harness.data.tables import question_about, read_questions
from harness.scoring import find_scorer
from tests.pictures import sign

CLEAN = "image,lot code,price\nscans/a.png,007,4.50\nscans/b.png,NA,\n"
ROWS = list(csv.reader(CLEAN.splitlines()))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "scans").mkdir()
    for shade, name in enumerate("abc"):
        Image.new("L", (8, 8), shade).save(tmp_path / "scans" / f"{name}.png")
    return tmp_path


def write(folder, text, name="slips.csv"):
    (folder / name).write_bytes(text.encode())
    return folder / name


def workbook(folder, rows, edit=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    edit(book.active)
    book.save(folder / "slips.xlsx")
    return folder / "slips.xlsx"


def parquet(folder, columns):
    pyarrow.parquet.write_table(pa.table(columns), folder / "slips.parquet")
    return folder / "slips.parquet"


def answers(path):
    return [question.answers for question in read_questions(path).rows if question.answers]


def load(path, **selection):
    return load_task(find_task(path), Selection(**selection))


def by_id(examples):
    return {example.id: example for example in examples}


def test_one_column_per_field(folder):
    data = load(write(folder, CLEAN, "My slips.CSV"))
    assert {example.id: example.answers for example in data.examples} == {
        "scans/a.png-lot_code": ("007",),
        "scans/a.png-price": ("4.50",),
        "scans/b.png-lot_code": ("NA",),
    }
    price = next(example for example in data.examples if example.tags == {"field": "price"})
    assert price.question == "What is the price in this image?\nAnswer with only the text as it is printed."
    assert (data.name, data.scorer, data.unlabelled, data.public) == ("My_slips", "field", 1, False)
    assert (data.group_by, data.report_by) == (None, ("field",))


def test_blank_cells_are_kept_apart(folder):
    data = load(write(folder, CLEAN + "scans/c.png,,\n,,\nscans/a.png,007,\n"))
    assert data.by_field
    assert sorted((one.id, one.answers, one.tags["field"]) for one in data.blanks) == [
        ("scans/b.png-price", (), "price"),
        ("scans/c.png-lot_code", (), "lot_code"),
        ("scans/c.png-price", (), "price"),
    ]
    assert len({one.group for one in (*data.examples, *data.blanks)}) == 3


def test_blank_rows_join_their_groups(folder):
    rows = ["scans/a.png,Who?,Ann,x", "scans/a.png,When?,,", "scans/b.png,Who?,,X", "scans/c.png,,,x"]
    data = load(write(folder, "\n".join(["image,question,answer,group", *rows])))
    assert not data.by_field
    assert sorted((one.media.name, one.group) for one in data.blanks) == [("scans/a.png", "x"), ("scans/b.png", "x")]


def test_a_limit_keeps_blank_documents_in_proportion(folder):
    for shade in range(30):
        Image.new("L", (8, 8), shade).save(folder / f"{shade}.png")
    data = load(write(folder, "image,a,b\n" + "".join(f"{n}.png,{'x' * (n < 20)},\n" for n in range(30))), limit=10)
    groups = {one.group for one in data.examples}
    assert (len(data.examples), sum(one.group in groups for one in data.blanks)) == (10, 10)
    assert len({one.group for one in data.blanks} - groups) == 5


def test_one_row_per_question(folder):
    text = "id,image,question,answer,group\n1,scans/a.png,{{ x }}?,9.00,Kiosk\n2,scans/b.png,Who?,None,KIOSK\n"
    data = load(write(folder, text + "3,scans/c.png,When?,,\n"), scorer="exact")
    assert sorted((one.id, one.question.split("\n")[0], one.answers, one.group) for one in data.examples) == [
        ("1", "{{ x }}?", ("9.00",), "kiosk"),
        ("2", "Who?", ("None",), "kiosk"),
    ]
    assert (data.scorer, data.group_by, data.unlabelled, data.report_by) == ("exact", "group", 1, ())


def test_a_field_can_group(folder):
    data = load(write(folder, "image,Shop Name\nscans/a.png,Kiosk\nscans/b.png,kiosk\n"), group_by="Shop name")
    assert ([example.group for example in data.examples], data.group_by) == (["kiosk"] * 2, "shop_name")
    with pytest.raises(HarnessError, match="did you mean 'shop_name'"):
        load(folder / "slips.csv", group_by="shop")


def test_bookkeeping_columns_are_not_fields(folder, cli):
    header = ",Unnamed: 0,#,ID,image,image id,group,split,Notes,_checked,price"
    finished = cli("show", "-t", write(folder, f"{header}\n0,0,1,k,scans/a.png,a,g,test,torn,yes,3\n"), "--json")
    assert json.loads(finished.out)["id"] == "k-price"
    assert "asking for 'price'; 'split' counts only with --own_splits; not using 'unnamed:_0', '#'" in finished.err
    assert "'image_id', 'notes', '_checked'" in finished.err


@pytest.mark.parametrize(
    ("field", "question"),
    [
        ("invoice_no.", "What is the invoice number in this image?"),
        ("order#", "What is the order number in this image?"),
        ("due_date:", "What is the due date in this image?"),
        ("who_signed_it?", "Who signed it?"),
    ],
)
def test_a_heading_becomes_a_question(field, question):
    assert question_about(field) == question


SAVED = {
    "byte-order mark": lambda folder: write(folder, "\ufeff" + CLEAN),
    "semicolons": lambda folder: write(folder, "sep=;\n" + CLEAN.replace(",", ";")),
    "CRLF": lambda folder: write(folder, CLEAN.replace("\n", "\r\n")),
    "header": lambda folder: write(folder, CLEAN.replace("image,lot code,price", " Image , LOT_CODE,Price ")),
    "empty rows": lambda folder: write(folder, "\n" + CLEAN.replace("\n", "\n,,\n\n")),
    "title": lambda folder: write(folder, "Slips, March\nImage\n\n" + CLEAN.replace(",", ";")),
    "backslashes": lambda folder: write(folder, CLEAN.replace("scans/", ".\\scans\\")),
    "absolute paths": lambda folder: write(folder, CLEAN.replace("scans/", f"{folder}/scans/")),
    "repeated row": lambda folder: write(folder, CLEAN + CLEAN),
    "tsv": lambda folder: write(folder, CLEAN.replace(",", "\t"), "slips.tsv"),
    "xlsx": lambda folder: workbook(folder, [["Slips"], [], *([None, *row] for row in ROWS)]),
    "parquet": lambda folder: parquet(folder, {name: cells for name, *cells in zip(*ROWS, strict=True)}),
    "jsonl": lambda folder: write(
        folder,
        '{"Image": "scans/a.png", "lot code": "007", "price": 4.50}\n\n{"lot_code": "NA", "image": "scans/b.png"}',
        "slips.jsonl",
    ),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_shows_the_same_however_it_was_saved(folder, cli, way):
    clean = cli("show", "--tasks", write(folder, CLEAN), "--json")
    saved = cli("show", "--tasks", SAVED[way](folder), "--json")
    assert (saved.status, saved.out, clean.out.count("\n")) == (0, clean.out, 3)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "", "is empty"),
        ("t.csv", "image,price\n", "has no rows"),
        ("t.csv", "photo,price\na.png,1", "no column 'image'"),
        ("t.csv", "image\na.png", "nothing to ask"),
        ("t.csv", "image,id\na.png,1", "nothing to ask"),
        ("t.csv", "image,question,label\na.png,Who?,x", "no column 'answer'"),
        ("t.csv", "image,price,Price\na.png,1,2", "two columns are named 'price'"),
        ("t.csv", "image,price\na.png,1,50", "line 2: 3 cells under 2 headings"),
        ("t.csv", "image,price\na.png,1\n,2", "line 3: the row has an answer but no image"),
        ("t.csv", "image,question,answer\na.png,,1", "line 2: the row has an answer but no question"),
        ("t.csv", "image,price\na.png,1\n./a.png,2", "line 3: line 2 has this image and question too"),
        ("t.csv", "image,price\na.png,", "every cell under price is empty"),
        ("t.csv", "image,price\nhttps://example.org/a.png,1", "is a URL"),
        ("t.jsonl", '[{"image": "a.png"}]', "line 1: not an object"),
        ("t.jsonl", '{"image": "a.png", "price": 1, "price": 2}', "'price' appears twice"),
        ("t.jsonl", '{"image": "a.png", "price": {"net": 1}}', "column 'price' holds an object"),
        ("t.jsonl", '{"image": "a.png", "price": "\\ud83d"}', "surrogate"),
        pytest.param("t.jsonl", "[" * 100_000, "line 1", id="deep"),
        ("t.xlsx", CLEAN, "as XLSX"),
        ("t.parquet", CLEAN, "as Parquet"),
        ("t.xls", CLEAN, "save it as one of .csv"),
    ],
)
def test_a_mistake_is_one_line(folder, cli, name, text, message):
    finished = cli("show", "--tasks", write(folder, text, name))
    assert (finished.status, finished.out) == (2, "")
    assert message in finished.err.splitlines()[-1]


@pytest.mark.parametrize("way", ["CRLF", "xlsx", "parquet", "jsonl"])
@pytest.mark.parametrize("limit", ["harness.core.tables.MAX_CELLS", "harness.data.sheets.MAX_BYTES"])
def test_size_limits(folder, monkeypatch, way, limit):
    monkeypatch.setattr(limit, 5)
    with pytest.raises(HarnessError, match="over the limit of 5 "):
        read_questions(SAVED[way](folder))


def test_typed_values_read_as_they_were_typed(folder):
    line = '{"image": "a", "question": "Q", "answers": [9.00, 1e3, 0, true, null, NaN], "extra": {}}'
    assert answers(write(folder, line, "slips.jsonl")) == [["9.00", "1e3", "0", "true"]]
    columns = {
        "image": ["a"],
        "small": pa.array([60.3], pa.float32()),
        "whole": [12345678901234.0],
        "missing": [float("nan")],
        "money": [Decimal("9.00")],
        "day": [datetime(2031, 2, 3)],
        "__index_level_0__": [5],
    }
    assert answers(parquet(folder, columns)) == [["60.3"], ["12345678901234"], ["9.00"], ["2031-02-03"]]
    with pytest.raises(HarnessError, match="each image as a path"):
        answers(parquet(folder, {"image": [{"bytes": b"x", "path": "a"}], "price": ["1"]}))


@given(st.text(st.characters(exclude_categories=["C"]), min_size=1).filter(str.strip), st.sampled_from(",;\t"))
def test_any_text_survives_a_csv_file(tmp_path_factory, text, delimiter):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([["image", "price"], ["a.png", text]])
    assert answers(path) == [[text.strip()]]


def test_a_workbook_reads_as_displayed(folder, cli):
    def edit(sheet):
        sheet["B2"].number_format, sheet["C2"].number_format, sheet["D2"].number_format = "000", "0.00", "mm-dd-yy"
        sheet.merge_cells("A2:A3")
        sheet.parent.create_sheet("Read me").append(["Checked twice"])

    rows = [["image", "lot", "price", "day", "notes"], ["scans/a.png", 7, 9, date(2031, 2, 3), "=1+1"]]
    path = workbook(folder, [*rows, [None, None, None, None, "torn"]], edit)
    assert answers(path) == [["007"], ["9.00"], ["2031-02-03"]]
    assert {question.image for question in read_questions(path).rows} == {"scans/a.png"}
    assert "no row shows the order of the dates of 'day'" in cli("show", "-t", path).err


@pytest.mark.parametrize(
    ("value", "edit", "message"),
    [
        ("=1+1", lambda sheet: None, "row 2: column 'price' holds a formula with no stored value"),
        ("#DIV/0!", lambda sheet: None, "holds the error #DIV/0!"),
        (4111111111111111, lambda sheet: None, "over 15 digits"),
        (1, lambda sheet: sheet.parent.copy_worksheet(sheet), "the sheets 'Sheet', 'Sheet Copy' each have"),
    ],
)
def test_an_unclear_workbook_is_refused(folder, value, edit, message):
    with pytest.raises(HarnessError, match=message):
        read_questions(workbook(folder, [["image", "price"], ["a.png", value]], edit))


def scores(path, predictions, **selection):
    """Against the gold of a.png."""
    [example] = (one for one in load(path, **selection).examples if one.media.name == "scans/a.png")
    return [find_scorer("field").score(text, example.answers, example.columns) for text in predictions]


@pytest.mark.parametrize(
    ("value", "number_format", "right", "wrong"),
    [
        (date(2031, 2, 3), "mm/dd/yyyy", ["3 Feb 2031", "02/03/2031"], ["2 Mar 2031", "03/02/2031"]),
        (date(2031, 2, 3), "dd.mm.yy", ["3 Feb 2031", "03/02/2031"], ["2 Mar 2031", "02/03/2031"]),
        (date(2031, 2, 3), "hh:mm mm/dd/yyyy", ["02/03/2031"], ["03/02/2031"]),
        (date(2031, 2, 3), "d-mmm", ["3 Feb", "Feb 3"], ["2 Mar"]),
        (date(2024, 3, 15), "yy/mm/dd", ["15 March 2024", "24/03/15"], ["2015-03-24"]),
        (datetime(2031, 2, 3), "YYYY-MM-DD HH:MM:SS", ["3 Feb 2031", "03/02/2031"], ["2 Mar 2031"]),
        (-1240, "#,##0_);(#,##0)", ["-1240", "(1,240)"], ["1,240"]),
        (-7.25, "0.00;[Red]0.00", ["-7.25"], ["7.25"]),
        ("Unit 4_x000D_\nQuay St", "General", ["Unit 4 Quay St"], ["Unit 4 x000D Quay St"]),
    ],
)
def test_a_workbook_cell_is_scored_by_its_value(folder, value, number_format, right, wrong):
    rows = [["image", "value"], ["scans/a.png", value]]
    path = workbook(folder, rows, lambda sheet: setattr(sheet["B2"], "number_format", number_format))
    assert scores(path, right + wrong) == [1] * len(right) + [0] * len(wrong)


def test_rows_beyond_the_limit_settle_the_date_order(folder):
    path = write(folder, "image,due\nscans/a.png,02/03/2031\nscans/b.png,11/23/2031\n")
    for seed in range(4):
        assert [one.columns for one in load(path, limit=1, seed=seed).examples] == [{"date_order": "mdy"}]
    assert scores(path, ["3 Feb 2031", "2 Mar 2031"]) == [1, 0]
    assert scores(path, ["3 Feb 2031", "2 Mar 2031"], date_order="dmy") == [0, 1]


def test_a_task_file_declares_its_date_order_and_has_its_golds_checked(folder):
    keys = "task: t\ndataset_path: scans\ndoc_to_visual: image\ndoc_to_text: When?\ndoc_to_target: Due Day\n"
    task = write(folder, keys + "scorer: field\ndate_order: MDY\n", "t.yaml")
    write(folder, "file_name;Due Day\na.png;02/03/2031\n", "scans/metadata.csv")
    assert [one.columns for one in load(task).examples] == [{"date_order": "mdy"}]
    write(folder, "file_name;Due Day\na.png;#N/A\n", "scans/metadata.csv")
    with pytest.raises(HarnessError, match="row 1: '#N/A' is a spreadsheet's error"):
        load(task)


def one_cell(folder, heading, cell):
    quoted = cell.replace('"', '""')
    return write(folder, f'image,{heading}\nscans/a.png,"{quoted}"\n')


@pytest.mark.parametrize(
    ("cell", "meant"),
    [
        ('="00417"', ["00417"]),
        ('="#N/A"', ["#N/A"]),
        ("['Quay Cafe', \"Bo's\"]", ["Quay Cafe", "Bo's"]),
        ("['a' 'b']", ["a", "b"]),
        ('["9.00"]', ["9.00"]),
        ("-86.09999999999999", ["-86.1"]),
        ("0.30000000000000004", ["0.3"]),
        ("a_x000D_\nb", ["a\nb"]),
        ("a_x000D__x000A_b_x0009_c", ["a\nb\tc"]),
        ("[np.str_('a'), np.str_('b')]", ["a", "b"]),
        ('="12"" pizza"', ['12" pizza']),
        *((text, [text]) for text in ("47882", "#12", "#SALE", "[1]", "1.5E+03", "1.0000001", "N/A")),
    ],
)
def test_a_gold_is_read_as_it_was_meant(folder, cell, meant):
    assert [list(one.answers) for one in load(one_cell(folder, "total", cell)).examples] == [meant]


def test_a_gold_with_a_replacement_character_loads_since_a_model_can_write_one(folder):
    assert [list(one.answers) for one in load(one_cell(folder, "total", "Caf\ufffd")).examples] == [["Caf\ufffd"]]


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("#N/A", "a spreadsheet's error"),
        ("#WERT!", "a spreadsheet's error"),
        *((error, "a spreadsheet's error") for error in ("#ДЕЛ/0!", "#DEEL/0!", "#VÄRDEFEL!", "#N/D!", "#YOK")),
        *((formula, "a formula") for formula in ("=SUM(A1:A3)*2", "=_xlfn.XLOOKUP(A1,B:B,C:C)", "='Q 1'!B2")),
        *((zero, "an empty date") for zero in ("00/01/1900", "1/0/1900", "1900-01-00", "1899-12-30")),
        ("########", "too narrow"),
        ("4.00638E+12", "last digits"),
        ("=SUM(A1:A3)", "a formula"),
        ("NaT", "a missing value"),
        ("47882", "serial number for a date, probably 2031-02-03"),
    ],
)
def test_a_gold_that_nothing_can_match_is_refused(folder, cell, cause):
    with pytest.raises(HarnessError, match=f"line 2, column 'due_date': .* {cause}"):
        load(one_cell(folder, "due date", cell))


def test_an_infinite_number_is_refused_and_the_word_is_not(folder):
    line = '{"image": "scans/a.png", "price": %s}'
    for path in (write(folder, line % "Infinity", "t.jsonl"), parquet(folder, {"image": ["a"], "price": [-1e999]})):
        with pytest.raises(HarnessError, match="inf' is a program's word"):
            load(path)
    assert load(write(folder, line % '"Infinity"', "t.jsonl")).examples[0].answers == ("Infinity",)


ACCOUNTING = '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)'
MOMENT = datetime(2031, 2, 3, 16, 5, 9)


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (0.1 + 0.2, "General", "0.3"),
        (123456789012345, "General", "123456789012345"),
        (-0.00001, "General", "-0.00001"),
        (12, "@", "12"),
        (0, "0.00", "0.00"),
        (2.675, "0.00", "2.68"),
        (0.5, "#.0#", ".5"),
        (0.5, ".00", ".50"),
        (-1234567.5, "#,##0.00", "-1,234,567.50"),
        (0.125, "0.0%", "12.5%"),
        (-3, '"kr"\\ 0.00;[Red]\\("kr"\\ 0.00\\)', "-kr 3.00"),
        (3, "#,##0.00\\ [$€-407]", "3.00 €"),
        (1200, ACCOUNTING, "$ 1,200.00"),
        (0, ACCOUNTING, "$ 0.00"),
        (0, "#,###", "0"),
        (-7.25, "0.00;[Red]0.00", "-7.25"),
        (5550100, "\\(000\\)\\ 000\\-0000", "(000) 555-0100"),
        (42, '"K-"0000', "K-0042"),
        (-5, "+0.0;-0.0", "-5.0"),
        (-1e-17, "#,##0.00", "0.00"),
        (5, '0.00" DR";0.00" CR"', "5.00 DR"),
        (1234.5, "#\\ ##0.00", "1 234.50"),
        (34.5, "#'##0.00", "34.50"),
        (True, "General", "TRUE"),
        (MOMENT, "dd/mm/yyyy;@", "2031-02-03"),
        (MOMENT, "DD.MM.YY", "2031-02-03"),
        (MOMENT, "[$-409]ddd\\,\\ d\\-mmm\\-yy", "2031-02-03"),
        (MOMENT, "[$-407]d. mmmm yyyy", "2031-02-03"),
        (MOMENT, "mmm-yy", "February 2031"),
        (MOMENT, "m/d/yyyy h:mm:ss AM/PM", "2031-02-03 16:05:09"),
        (MOMENT, "yyyy", "2031"),
        (MOMENT, "mmmm", "February"),
        (MOMENT, "d-mmm", "3 February"),
        (MOMENT, '[$-411]ggge"年"m"月"d"日"', "2031-02-03"),
        (MOMENT, "h:mm", "16:05"),
        (MOMENT, "[$-F400]h:mm:ss\\ AM/PM", "4:05:09 PM"),
        (time(0, 5, 9), "mm:ss", "05:09"),
        (time(16, 5), "h:mm AM/PM", "4:05 PM"),
        (time(7, 30), "hh:mm", "07:30"),
    ],
)
def test_number_formats(value, number_format, text):
    assert displayed(value, number_format) == text


@pytest.mark.parametrize(
    ("value", "number_format"),
    [
        (1.5, "# ?/?"),
        (1500, "0.00E+00"),
        (1500, '#,##0,"k"'),
        (5, "[<10]0;0.0"),
        (timedelta(hours=30), "[h]:mm"),
        (-5, '0.00" DR";0.00" CR"'),
        (time(0, 5, 9, 300_000), "mm:ss.0"),
        (time(0), "dd/mm/yyyy"),
    ],
)
def test_an_unusual_format_is_not_guessed_at(value, number_format):
    assert isinstance(displayed(value, number_format), Unclear)


@given(st.integers(-(10**9), 10**9), st.sampled_from(["0.00", "#,##0.00", "+0.00;-0.00", "#\\ ##0.00;(0.00)", "#.##"]))
def test_a_format_keeps_the_amount(cents, number_format):
    assert Decimal(displayed(cents / 100, number_format).replace(",", "").replace(" ", "")) * 100 == cents


def test_a_closing_total_row_fails_alone(folder):
    data = load(write(folder, CLEAN + "Total,,4.50\n"))
    assert [(one.id, one.cause) for one in data.failures] == [("Total-price", "Total: No such file or directory")]
    clean = load(write(folder, CLEAN))
    assert (by_id(data.examples), data.blanks) == (by_id(clean.examples), clean.blanks)


def test_real_receipts(shared_data):
    path = shared_data / "sroie" / "receipts.csv"
    with path.open(newline="", encoding="utf-8") as file:
        typed = {f"{row['image']}-{key}": row[key].strip() for row in csv.DictReader(file) for key in list(row)[1:]}
    data = load(path, group_by="company")
    assert {one.id: one.answers[0] for one in data.examples} == {key: text for key, text in typed.items() if text}
    assert len(data.examples) + data.unlabelled == 4 * 502
    assert len({example.group for example in data.examples}) < 502


def test_a_question_is_the_same_however_its_accents_are_stored(cli, tmp_path):
    sign("9").save(tmp_path / "a.png")
    shown = []
    for question in ("Caf\u00e9?", "Cafe\u0301?"):
        (tmp_path / "asked.csv").write_text(f"image,question,answer\na.png,{question},9\n", encoding="utf-8")
        shown.append(cli("show", "--tasks", tmp_path / "asked.csv", "--json").out)
    assert shown[0] == shown[1] != ""
