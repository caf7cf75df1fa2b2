import json

import pytest

from harness.core.errors import HarnessError
from harness.scoring import grade

ROWS = [
    {"id": "007", "prediction": "opex", "answers": ["OPEN"], "note": {"text": "東京\u2028"}},
    {"prediction": "The word is go", "answers": ["go"]},
    {"prediction": "I don't know", "answers": "I don't snow"},
]
GRADED = [{**row, "correct": score} for row, score in zip(ROWS, (0.75, 0, 1 - 1 / 12), strict=True)]


def test_grade_applies_the_scorer_alone():
    assert grade(ROWS, "anls") == GRADED
    assert "correct" not in ROWS[0]
    with pytest.raises(HarnessError, match="row 2: the key 'prediction' is missing"):
        grade([ROWS[0], {}], "anls")


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n\r\n")])
def test_the_command_prints_rows_and_the_mean(cli, tmp_path, encoding, newline):
    path = tmp_path / "rows.jsonl"
    path.write_bytes(newline.join(json.dumps(row, ensure_ascii=False) for row in ROWS).encode(encoding))
    finished = cli("grade", path, "--scorer", "anls")
    assert finished.status == 0
    assert [json.loads(line) for line in finished.out.splitlines()] == GRADED
    assert finished.err == "anls: mean 0.555556, n = 3\n"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{", "not JSON"),
        ("[1]", "not an object"),
        ('{"prediction": "a", "answer": ["a"]}', "'answers' is missing"),
        ('{"prediction": null, "answers": ["a"]}', "'prediction' must be text"),
        ('{"prediction": "a", "answers": [7.00]}', "'answers' must be a list of texts"),
        ('{"prediction": "a", "answers": []}', "no gold answer"),
        ('{"prediction": "a", "prediction": "b", "answers": ["a"]}', "appears twice"),
    ],
)
def test_errors_name_the_line(cli, tmp_path, line, cause):
    path = tmp_path / "rows.jsonl"
    path.write_text(f"{json.dumps(ROWS[0])}\n\n{line}\n")
    finished = cli("grade", path, "--scorer", "exact")
    assert (finished.status, finished.out) == (2, "")
    assert "line 3: " in finished.err
    assert cause in finished.err
