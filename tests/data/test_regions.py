import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.example import Box, Word
from harness.data.regions import find_regions


def page(*lines):
    return [Word(text, Box(0, row / 10, 1, (row + 1) / 10)) for row, text in enumerate(lines)]


@pytest.mark.parametrize(
    ("answer", "lines", "boxes"),
    [
        ("4.20", ["14.20", "4.200", "42.0", "4 20", "USD 4.20"], [(0.5, 0.4, 1, 0.5)]),
        ("1234.50", ["1,234.50"], [(0, 0, 1, 0.1)]),
        ("3-11-31", ["3/11/31 08:15 "], [(0, 0, 0.5, 0.1)]),
        ("3-11-31", ["31/1/31"], []),
        ("8 Quince Row, Oxbury", ["Hello", "8 QUINCE ROW", "OX BURY", "Tel"], [(0, 0.1, 1, 0.3)]),
        ("8 Quince Row, Oxbury", ["Hello", "8 QUINSE ROW", "OXBURRY", "Tel"], [(0, 0.1, 1, 0.3)]),
        ("Marigold Bakery", ["Thank you", "Bakery"], []),
        ("Marigold Bakery", [], []),
        ("--", ["--"], []),
    ],
)
def test_worked_examples(answer, lines, boxes):
    assert find_regions(answer, page(*lines)) == [pytest.approx(box) for box in boxes]


@given(st.lists(st.text("ab1., ", max_size=12), max_size=6), st.from_regex(r"[a-z0-9]{1,9}", fullmatch=True))
def test_a_printed_line_is_always_found(lines, answer):
    words = page(*lines, answer)
    assert words[-1].box in find_regions(answer, words)
