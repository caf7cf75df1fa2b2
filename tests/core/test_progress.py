"""Progress in a job's log."""

import logging
import queue
import re
import sys
import threading

import pytest

from harness.core import progress
from harness.core.progress import counted, heartbeat, log, progress_bar

PATIENCE = 60


@pytest.fixture
def lines(monkeypatch, caplog):
    """Those that are logged, when one is due every few milliseconds."""
    written, handler = queue.Queue(), logging.Handler()
    handler.emit = lambda record: written.put(record.getMessage())
    monkeypatch.setattr(log, "handlers", [handler])
    monkeypatch.setattr(progress, "FIRST_LINE", 0.005)
    monkeypatch.setattr(progress, "NEXT_LINE", 0.005)
    caplog.set_level(logging.INFO, log.name)
    return written


def wait_for(lines, pattern):
    seen = (lines.get(timeout=PATIENCE) for _ in range(1000))
    assert any(re.fullmatch(pattern, line) for line in seen)


def assert_no_writer_is_left():
    for thread in (each for each in threading.enumerate() if each.name == "harness-progress"):
        thread.join(PATIENCE)
        assert not thread.is_alive()


def test_a_log_gets_lines_even_while_nothing_finishes(lines, capsys):
    with progress_bar("Collecting", 2000, "question") as bar:
        wait_for(lines, r"Collecting: 0 of 2,000 questions in \d\d:\d\d")
        bar.set_postfix_str("signs", refresh=False)
        bar.update(500)
        bar.clear()
        wait_for(lines, r"Collecting: 500 of 2,000 questions in \d\d:\d\d, about \d\d:\d\d left \(signs\)")
        bar.update(1500)
    wait_for(lines, r"Collecting: 2,000 of 2,000 questions in \d\d:\d\d")
    assert capsys.readouterr().err == ""
    assert_no_writer_is_left()


@pytest.mark.parametrize(
    ("total", "unit", "count"), [(None, "answer", "1,500 answers"), (4e6, "B", "1.50k of 4.00M bytes")]
)
def test_a_line_counts_in_the_steps_unit(lines, total, unit, count):
    with progress_bar("Working", total, unit) as bar:
        bar.update(1500)
        wait_for(lines, rf"Working: {count} in .*")


def test_a_quick_step_writes_nothing(lines, monkeypatch, capsys):
    monkeypatch.setattr(progress, "FIRST_LINE", 3600)
    assert [*counted("abc", "Spelling", "letter")] == ["a", "b", "c"]
    assert (lines.empty(), capsys.readouterr().err) == (True, "")


def test_a_step_that_is_dropped_unclosed_ends(lines):
    progress_bar("Fine-tuning", 3, "step").update()
    assert_no_writer_is_left()


def test_work_that_no_step_counts_is_not_silent(lines):
    with heartbeat("harness grade"):
        wait_for(lines, r"harness grade: still working after \d\d:\d\d")
    assert_no_writer_is_left()


def test_a_terminal_gets_a_bar(lines, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with heartbeat("harness run"), progress_bar("Collecting", 4, "question") as bar:
        bar.refresh()
    assert capsys.readouterr().err.startswith("\rCollecting:   0%")
    assert lines.empty()
