"""Decisions are written unchanged, and a file of them can be resumed."""

import csv
import io
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.errors import HarnessError
from harness.gate import Decision
from harness.gate.output import DecisionFile, as_written, encode, header
from tests.gate.conftest import said
from tests.models.openai_server import HANG, refuses
from tests.pictures import sign

FORMATS = pytest.mark.parametrize("format", ["jsonl", "csv"])


def decision(answer, file="a.png"):
    return Decision(file, None, "total", answer, 0.5, True, True, None, "Total?", sha256="0f", gate="gate")


def rows_of(content, format="csv"):
    text = io.StringIO(content.decode(), newline="")
    return list(csv.DictReader(text) if format == "csv" else map(json.loads, text))


def through_csv(answer):
    [row] = rows_of(header("csv") + encode(as_written(decision(answer), "csv"), "csv"))
    return row["answer"], row["accepted"]


@given(st.text(min_size=1))
def test_an_accepted_answer_is_never_altered(answer):
    assert through_csv(answer) in ((answer, "true"), ("'" + answer, "false"))
    assert json.loads(encode(as_written(decision(answer), "jsonl"), "jsonl"))["answer"] == answer


def test_signed_numbers_stay_and_a_formula_goes_to_review_as_text():
    for answer in ("-5.00", "-RM 5.00", "-RM5.00", "-$5", "-10\xa0000,50 €", "-5,00 EUR", "+44 (20) 7946-0958", "a\rb"):
        assert through_csv(answer) == (answer, "true")
    for answer in ("=1+1", "-1+A1", "-A1", "@SUM(1)", "-ABS(1)", "\t=1", "+cmd|' /C calc'!A0"):
        assert through_csv(answer) == ("'" + answer, "false")


@FORMATS
def test_a_file_that_is_torn_at_any_byte_keeps_its_whole_rows(tmp_path, format):
    decisions = [decision('two\n"lines", é', "=a.png"), decision("", "b\udcff.png")]
    parts, path = [header(format), *(encode(each, format) for each in decisions)], tmp_path / "answers"
    for cut in range(len(whole := b"".join(parts)) + 1):
        path.write_bytes(whole[:cut])
        file = DecisionFile(path, format, "gate")
        with file.open() as stream:
            stream.writelines(encode(each, format) for each in decisions if not file.has(each))
        assert path.read_bytes() == whole
        assert file.skipped == (cut >= len(whole) - len(parts[2])) + (cut == len(whole))


def test_csv_is_utf_8_whatever_the_terminal(desk):
    desk.fit(field_types={"total": "text"})
    answers = ["10\xa0000,50", "می\u200cخواهم"]
    desk.reply = lambda number, _: said(answers[number])
    command = [sys.executable, "-m", "harness", *desk.command(desk.scan(0), desk.scan(1), "--format=csv")]
    done = subprocess.run(command, capture_output=True, check=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert [(row["answer"], row["accepted"]) for row in rows_of(done.stdout)] == [(each, "true") for each in answers]


@pytest.mark.parametrize(("format", "stop"), [("csv", signal.SIGINT), ("jsonl", signal.SIGKILL)])
def test_after_an_interruption_nothing_is_asked_twice_or_lost(desk, cli, format, stop):
    desk.fit()
    paths, path = [desk.scan(number) for number in range(10)], Path(f"answers.{format}")
    desk.reply = lambda number, _: said(str(number)) if number < 4 else HANG
    command = desk.command(*paths, "-o", str(path))
    with subprocess.Popen([sys.executable, "-m", "harness", *command], stderr=subprocess.PIPE) as process:
        while process.poll() is None and (not path.exists() or path.read_text().count("true") < 8):
            time.sleep(0.05)
        assert "another `apply`" in cli(*command).err
        process.send_signal(stop)
    asked = []
    desk.reply = lambda number, _: asked.append(number) or said(str(number))
    assert cli(*command).status == cli(*command).status == 0
    assert sorted(asked) == [*range(4, 10)]
    assert [row["answer"] for row in rows_of(path.read_bytes(), format)] == [*map(str, range(10))]


def test_an_interrupted_stream_does_not_advise_a_command_that_would_wipe_it(desk):
    desk.fit()
    asked = threading.Event()
    desk.reply = lambda *_: asked.set() or HANG
    command = [sys.executable, "-m", "harness", *desk.command(desk.scan(1))]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert asked.wait(120)
        process.send_signal(signal.SIGINT)
        assert "--output_path FILE can be resumed" in process.stderr.read()
    assert process.returncode == 130


@FORMATS
def test_changed_files_and_failures_are_asked_again(desk, cli, format):
    desk.fit()
    path = Path(f"answers.{format}")
    desk.reply = lambda number, _: refuses(400) if number == 2 else said(str(number or 0))
    sign("1").save("long.tif", save_all=True, append_images=[sign("2")])
    Path("torn.png").write_bytes(b"torn")
    command = desk.command(desk.scan(1), desk.scan(2), desk.scan(3), "long.tif", "torn.png", "-o", path)
    assert cli(*command).status == 3
    asked = []
    desk.reply = lambda number, _: asked.append(number) or said(str(number))
    for number, name in ((4, "scans/3.png"), (5, "long.tif"), (6, "torn.png")):
        desk.scan(number, name=name)
    assert (cli(*command).status, sorted(asked)) == (0, [2, 4, 5, 6])
    assert [row["answer"] for row in rows_of(path.read_bytes(), format)] == [*"12456"]
    assert [row["answer"] for row in rows_of(Path(f"answers.replaced.{format}").read_bytes(), format)] == [*"30"]


def test_another_gates_rows_and_other_files_are_left_alone(desk, cli):
    desk.fit()
    assert cli(*desk.command(desk.scan(1), "-o", "answers.csv")).status == 0
    desk.fit(seed=1)
    for name, message in (("answers.csv", "another gate"), ("table.csv", "something else"), ("scans/1.png", "else")):
        before, done = Path(name).read_bytes(), cli(*desk.command("scans/100.png", "-o", name))
        assert (done.status, message in done.err, Path(name).read_bytes()) == (2, True, before)


@FORMATS
def test_each_bad_row_of_a_table_is_kept_with_its_cause(desk, cli, format):
    desk.fit()
    Path("asked.csv").write_text("image,question\n,Who?\n,Why?\n")
    for _ in range(2):
        assert cli(*desk.command("asked.csv", "-o", f"answers.{format}")).status == 3
        causes = [row["cause"] for row in rows_of(Path(f"answers.{format}").read_bytes(), format)]
        assert len(causes) == len(set(causes)) == 2


def test_a_stray_quote_in_an_edited_csv_loses_no_rows(tmp_path):
    rows = b"".join(encode(decision("5 inch", f"{number}.png"), "csv") for number in range(3))
    (path := tmp_path / "answers.csv").write_bytes(edited := header("csv") + rows.replace(b" inch", b'"', 1))
    with pytest.raises(HarnessError, match="something else"), DecisionFile(path, "csv", "gate").open():
        pass
    assert path.read_bytes() == edited
