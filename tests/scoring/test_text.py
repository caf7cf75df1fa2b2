import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.text import normalize


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" Ｏpen\u00a0\n LATE ", "open late"),
        ("Cafe\u0301", "café"),
        ("STRAßE", "strasse"),
        ("Jo’s −5", "jo's -5"),
        ("1½", "1 1/2"),
        ("10²", "10 2"),
    ],
)
def test_normalize(text, expected):
    assert normalize(text) == expected


@given(st.text())
def test_normalizing_twice_changes_nothing(text):
    assert normalize(normalize(text)) == normalize(text)
