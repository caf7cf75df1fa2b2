"""Whatever a model writes, every metric gives a number and runs none of it."""

import ast
import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.example import MAX_NEW_TOKENS
from harness.scoring import find_scorer
from harness.scoring.ocrbench import METRICS
from harness.scoring.ocrbench.values import MAX_DEPTH, NotLiteralError, json_or_python_literal, python_literal

COLUMNS = {"question": "In HTML", "bbox": [1, 2, 30, 40], "bbox_list": [[1, 2, 30, 40]], "content": ["a"]}
GOLDS = {
    "key information": ['{"a": ["1"]}'],
    "chart": ['{"a": 1}'],
    "table": ["<tr><td>a|b</td></tr>"],
    "text grounding": ["1", "2", "30", "40"],
    "text counting": ["12"],
}


def row(kind, **columns):
    answers = next((gold for start, gold in GOLDS.items() if kind.startswith(start)), ["a b c d e"])
    mode = "regression" if "counting" in kind else None
    return answers, {**COLUMNS, "type": kind, "eval": mode, **columns}


VARIANTS = [row("table parsing en", question="markdown"), row("text spotting en", box_frame=[7, 3_000])]
EVERY_TYPE = [*map(row, METRICS), *VARIANTS]
EVERY_METRIC = [*map(row, {metric: kind for kind, metric in METRICS.items()}.values()), *VARIANTS]

PIECES = [
    *"{}[]()'\",:=#|\n \\-.<>&\x00\ud800码²٣",
    *("```\n", "\n```", "'''", "'a'", '"bbox"', '"answer"', "1", "1e999", "0x", "NaN", "None", "...", "1,2,30,40"),
    *("<table>", "<tr>", "<td>", "<td colspan=", "</table>", "<body>", "<html>", "<!--", "<?", "<a:b>", "\\text{"),
]
LOOPS = ["(", "{", "[1,", "9", "-", "1-", " ", "\n", "a ", "y", "'", "'''\\", "a```\n", "|", "#\n", "<b>", "<td>", "龘"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


def assert_scored(reply, rows):
    for answers, columns in rows:
        score = find_scorer("ocrbench_v2").score(reply, answers, columns)
        assert type(score) is float
        assert math.isfinite(score)
        assert (-1 if "parsing" in columns["type"] else 0) <= score <= 1


@given(st.text() | st.lists(st.sampled_from(PIECES), min_size=5, max_size=40).map("".join))
def test_random_replies(reply):
    assert_scored(reply, EVERY_TYPE)
    assert_scored(f"<table><tr><td>{reply}", EVERY_METRIC)


@given(VALUES)
def test_well_formed_replies_of_the_wrong_shape(value):
    for reply in (value, {"a": value, "bbox": value, "answer": value}, [[1, 2, value, 40, value]]):
        assert_scored(repr(reply), EVERY_METRIC)


@pytest.mark.parametrize("loop", LOOPS, ids=ascii)
def test_looping_replies(loop):
    assert_scored(loop * MAX_NEW_TOKENS, EVERY_METRIC)
    assert_scored("{'a': " + loop * 2_000 + "}", EVERY_METRIC)
    assert_scored("<table><td>" + loop * 2_000, EVERY_METRIC)


@pytest.mark.parametrize("number", ["9" * 900, "9" * 5_000, "0x" + "f" * 5_000, "1e999", "9" * 900 + "+1j"], ids=len)
def test_huge_numbers(number):
    assert_scored(f"{{'a': {number}, 'bbox': [1, 2, {number}, {number}]}}", EVERY_METRIC)
    assert_scored(f"[(1, 2, {number}, 40, {number})]", EVERY_METRIC)


def test_no_reply_is_executed(tmp_path):
    call = f"open({str(tmp_path / 'written')!r}, 'w')"
    for reply in (call, f"[{call}]", f"{{'a': {call}}}", json.dumps({"bbox": call}), f'f"{{{call}}}"'):
        assert_scored(reply, EVERY_TYPE)
    assert not (tmp_path / "written").exists()


@given(VALUES)
def test_the_screen_passes_all_plain_data(value):
    assert python_literal(repr(value)) == value
    assert json_or_python_literal(json.dumps(value, indent=1)) == value


@pytest.mark.parametrize("text", ["'''it's'''", '"""a"b"""', "r'\\d' u'x'", "(1_0, .5, -1e-3, 0xF) # it's", "''"])
def test_other_spellings_of_literals(text):
    assert python_literal(text) == ast.literal_eval(text)


def test_nesting_is_limited():
    assert python_literal("(" * MAX_DEPTH + "1" + ")" * MAX_DEPTH) == 1
    with pytest.raises(NotLiteralError):
        python_literal("(" * (MAX_DEPTH + 1) + "1" + ")" * (MAX_DEPTH + 1))


def test_a_set_is_written_in_one_order():
    assert str(python_literal("[{'e', 'c', 'a', 'd', 'b'}]")) == "[{'a', 'b', 'c', 'd', 'e'}]"
