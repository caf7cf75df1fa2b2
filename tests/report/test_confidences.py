import json

import pytest

from harness.metrics import Outcomes, estimate

CLEAN = "confidence,correct,group\n0.9,1,a\n0.57,0,a\n0.4,1,b\n0.125,0.25,c\n"


@pytest.fixture
def metrics(cli, tmp_path):
    def run(text, *flags, threshold=0.57):
        (tmp_path / "scores.csv").write_bytes(text.encode())
        return cli("metrics", tmp_path / "scores.csv", "--threshold", threshold, *flags)

    return run


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("1,a", "1,north").replace("0,a", "0,North").replace(",b", ",ob").replace(",c\n", ",P\n"),
        CLEAN.replace("1,a", "1,a z").replace("0,a", "0,a\xa0 z").replace("0.4", "０．４"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n,,,,\n\n"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        "Scores, by confidence\n\n" + CLEAN.replace("0.4", "confidence,correct,group\n0.4"),
        '"Group","Note","CORRECT","Confidence"\nc,"x,\ny","0,25",1.25E-1\nb,,TRUE,.4\na,,no,57%\na,,1,+0.90',
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(metrics, text):
    outcomes = Outcomes([0.9, 0.57, 0.4, 0.125], [1, 0, 1, 0.25], [True, True, False, False], list("aabc"))
    found = json.loads(metrics(text, "--json").out)
    assert found == {name: interval._asdict() for name, interval in estimate(outcomes).items()}
    assert found["a_acc"]["value"] == 1.75 / 4


def test_a_field_column_gives_the_auroc_within_fields(metrics):
    text = "confidence,correct,Field\n0.8,1,total\n0.9,0,Total\n0.7,1,date\n0.1,0,date\n0.2,0,date\n"
    assert json.loads(metrics(text, "--json").out)["auroc_within"]["value"] == pytest.approx(2 / 3)
    assert json.loads(metrics(CLEAN, "--json").out)["auroc_within"]["value"] is None
    assert "line 7: field is empty" in metrics(text + "0.3,1,\n").err


def test_without_groups_each_row_is_its_own_in_any_order(metrics):
    rows = [f"0.{number},{number % 3 % 2}\n" for number in range(10, 40)]
    forward, backward = (metrics("confidence,correct\n" + "".join(each)) for each in (rows, rows[::-1]))
    assert forward.out == backward.out
    assert "every row as independent" in forward.err
    table = {name: cells for name, *cells in map(str.split, forward.out.splitlines())}
    assert table["r_acc"] == ["n/a"] * 3
    assert table["accuracy"][1] < table["accuracy"][0] == "0.333"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("confidence,correct\n", "no rows"),
        ("score;correct\n0.5;1\n", "no column 'confidence'; its header must name confidence, correct"),
        ("confidence,correct,Correct\n0.5,1,0\n", "two columns are named 'correct'"),
        (CLEAN + "NaN,1,d\n", "line 6: confidence is 'NaN'"),
        (CLEAN + "\n85,1,d\n", "line 7: confidence is '85'"),
        (CLEAN + "true,1,d\n", "line 6: confidence is 'true'"),
        (CLEAN + "0.5,-1,d\n", "line 6: correct is '-1'"),
        (CLEAN + "0.5\n", "line 6: correct is empty"),
        (CLEAN + "0.5,1,\n", "line 6: group is empty"),
        (CLEAN + "0,1,1,d\n", "line 6: 4 cells under 3 headings"),
        (CLEAN + '0.5,1,"d\n0.6,0,e\n', "line 6: unexpected end of data"),
    ],
)
def test_a_mistake_is_one_line_that_says_where(metrics, text, message):
    finished = metrics(text)
    assert (finished.status, finished.out, finished.err.count("\n")) == (2, "", 1)
    assert message in finished.err


def test_thresholds_beyond_the_confidences(metrics):
    assert metrics(CLEAN, threshold="nan").status == 2
    finished = metrics(CLEAN, "--json", threshold=50)
    assert "outside [0, 1]" in finished.err
    assert json.loads(finished.out)["coverage"]["value"] == 0


def test_the_metrics_are_listed(cli):
    described = {row["name"]: row["description"] for row in json.loads(cli("ls", "metrics", "--json").out)}
    assert "calibration error" in described["ece"]
