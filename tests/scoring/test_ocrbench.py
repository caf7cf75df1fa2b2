"""Each metric's rules, on cases small enough to work out on paper."""

import json
import marshal
import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.core.errors import QuestionError
from harness.scoring import find_scorer
from harness.scoring.ocrbench import METRICS

SCORER = find_scorer("ocrbench_v2")
TABLE = "<table><tr><td>Pier</td><td>Tide</td></tr><tr><td>West</td><td>4.25</td></tr></table>"
MARKDOWN = "| Pier | Tide |\n|--|--|\n| West | 4.25 |"
SIGNS = {
    "bbox_list": [[10, 10, 110, 12, 110, 50, 10, 48], [200, 10, 300, 50], [400, 400, 500, 500]],
    "content": ["Ferry", '"Dock!', "###"],
}


def score(kind, prediction, answers, **columns):
    return SCORER.score(prediction, answers, {"type": kind, **columns})


def test_every_official_score_is_matched(cli, shared_data):
    finished = cli("grade", shared_data / "ocrbench_v2" / "scorer_vectors.jsonl", "--scorer", "ocrbench_v2")
    assert finished.status == 0
    rows = [json.loads(line) for line in finished.out.splitlines()]
    assert {row["type"] for row in rows} == set(METRICS)
    scored = [row for row in rows if row["score"] is not None]
    assert [row["correct"] for row in scored] == pytest.approx([row["score"] for row in scored], abs=1e-6)


@pytest.mark.parametrize(
    ("prediction", "answers", "mode", "expected"),
    [
        ("It is the WEST\npier.", ["north", "West Pier"], "None", 1),
        ("westward", ["west"], None, 1),
        ("anything", [" ", "west"], None, 0),
        ("a b c d x", ["a b c d e"], None, 8 / 9),
        ("a b c d ee", ["a b c d e"], None, 0.9),
        ("a b cxxxxx", ["a b c d ee"], None, 0.5),
        ("it plainly reads a b c d e", ["a b c d e"], None, 0),
        ("west", ["West"], "case sensitive", 0),
        ("Go West", ["West"], "case sensitive", 1),
        ("[D] 12", ["D"], "multiple choice", 1),
        ("d", ["D"], "multiple choice", 0),
        ("选D", ["D"], "multiple choice", 0),
    ],
)
def test_vqa(prediction, answers, mode, expected):
    assert score("diagram QA en", prediction, answers, eval=mode) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("kind", "prediction", "gold", "columns", "expected"),
    [
        ("reasoning VQA cn", "在 西 码头", "西码头", {}, 1),
        ("reasoning VQA cn", "春,夏,秋,雪", "春,夏,秋,冬", {}, 6 / 7),
        ("reasoning VQA cn", "春，夏，秋，雪", "春，夏，秋，冬", {}, 0),
        ("text counting en", "Seven", "Seven", {"eval": "exact match"}, 0),
        ("text counting en", "17 words", "7", {"eval": "exact match"}, 1),
        ("text counting en", "about 6, or 8", "8", {"eval": "regression"}, 0.75),
        ("text counting en", "12", "8", {"eval": "regression"}, 0),
        ("text counting en", "0", "0", {"eval": "regression"}, 0),
        ("formula recognition en", "$$p _ 1\n+ q$$", "p_1 + q", {}, 1),
        ("formula recognition en", "P_1+q", "p_1 + q", {}, 0),
        ("formula recognition cn", r"v=\text{路程}/t", r"\text{v} = 路程/t", {}, 1),
        ("formula recognition cn", "NaN", "a", {}, 0),
        ("handwritten answer extraction cn", "选 A; C", "AC", {"question": "第3题"}, 1),
        ("handwritten answer extraction cn", "C、A", "AC", {"question": "第3题"}, 0),
        ("handwritten answer extraction cn", "AC", "AC", {"question": "简答"}, 0.625),
    ],
)
def test_other_short_answers(kind, prediction, gold, columns, expected):
    assert score(kind, prediction, [gold], **columns) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("prediction", "gold", "expected"),
    [
        ("Ferry", "Ferry", (0 + 0.5 + 1 + 1) / 4),
        ("boats", "boat", (0 + 0.5 + 0 + 0.8) / 4),
        ("car", "automobile", 0),  # synonyms in WordNet
        ("we sail at dawn", "we sail at dawn", (1 + (1 - 0.5 / 4**3) + 1 + 1) / 4),
        ("我们明天坐船出发", "我们明天坐船出发", (1 + (1 - 0.5 / 4**3) + 1 + 1) / 4),
        (" ", "we sail", 1 / 7 / 4),
        ("", "we sail", 0),
    ],
)
@pytest.mark.filterwarnings("error")
def test_pages(prediction, gold, expected):
    assert score("text translation cn", prediction, [gold, prediction]) == pytest.approx(expected)


def test_libraries_load_late_and_jieba_is_quiet_and_ignores_the_temp_folder(tmp_path):
    (tmp_path / "jieba.cache").write_bytes(marshal.dumps(({"我": 0, "我们": 0, "我们明": 9}, 9)))
    program = (
        "import sys; from harness.scoring import ocrbench;"
        "assert not {'jieba', 'lxml', 'nltk'} & set(sys.modules);"
        "assert ocrbench._chinese_words('我们明天出发') == ['我们', '明天', '出发']"
    )
    environment = os.environ | {"TMPDIR": str(tmp_path), "PYTHONPATH": str(Path(__file__).parents[2])}
    finished = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert (finished.returncode, finished.stdout, finished.stderr) == (0, "", "")
    assert [path.name for path in tmp_path.iterdir()] == ["jieba.cache"]


@pytest.mark.parametrize(
    ("prediction", "expected"),
    [
        ('{"pier": "WESTEND", "fare": "4.50"}', 1),
        ("Here:\n```Python\n{'pier': 'w', 'fare': '4.50'}  # done\n```\n```\n{}\n```", 1),
        ('{"pier": "w", "fare": 4.50}', 1 / 2),
        ('{"pier": "w", "Fare": "4.50", "toll": null}', 1 / 4),
        ('pier = w, "fare": "4.50"', 1),
        ('{"pier": "w", "fare": "4.50", "ga', 1),
        ("{'pier': 'w', 3: 'x'}", 0),
        ('["pier: w"]', 0),
        ("{[]: 1, 'pier': 'w'}", 1 / 2),
        ("", 0),
    ],
)
@pytest.mark.parametrize("write", [repr, json.dumps, lambda gold: repr(json.dumps(gold))])
def test_key_values(prediction, expected, write):
    gold = write({"pier": ["West End", "W"], "fare": "4.50"})
    assert score("key information extraction en", prediction, [gold]) == pytest.approx(expected)


def test_gold_values_need_not_be_text():
    gold = '{"seats": 12, "deck": null}'
    assert score("key information mapping en", "seats: 12", [gold]) == 1
    assert score("key information mapping en", "seats: 12, deck: None", [gold]) == 0.5


@pytest.mark.parametrize(
    ("prediction", "frame", "expected"),
    [
        ("(0, 0, 9, 9) or [500,500,700,900]", None, 0.5),
        ("[500, 500, 900, 900] [0, 0, 5, 1001]", None, 1),
        ("[900, 900, 500, 500]", None, 0),
        ("[500.0, 500, 900, 900]", None, 0),
        ("[1000, 250, 1800, 450]", None, 0),
        ('```json\n[{"bbox_2d": [1000, 250, 1800, 450], "label": "Ferry"}]\n```', [2000, 500], 1),
        ("[1000, 250, 1800, 450] [0, 0, 900, 900]", [2000, 500], 1),
    ],
)
def test_grounding(prediction, frame, expected):
    assert score("text grounding en", prediction, ["500", "500", "900", "900"], box_frame=frame) == expected


@pytest.mark.parametrize(
    ("prediction", "frame", "expected"),
    [
        ('{"answer": "the ferry", "bbox": [500.9, 500, 900, 900]}', None, 1),
        ('{"answer": "bus", "bbox": "(500, 500, 700, 900)"}', None, 0.25),
        ('{"answer": "ferry", "bbox": [500, 500, 1e999, 900]}', None, 0.5),
        ('{"answer": "ferry", "bbox": [500, 500]}', None, 0.5),
        ('{"bbox": [1000, 250, 1800, 450]}', [2000, 500], 0.5),
    ],
)
def test_answers_with_a_position(prediction, frame, expected):
    assert score("VQA with position en", prediction, ["Ferry"], bbox=[500, 500, 900, 900], box_frame=frame) == expected


@pytest.mark.parametrize(
    ("prediction", "frame", "expected"),
    [
        ("[(10, 10, 110, 50, 'FERRY'), (200, 10, 300, 50, 'dock')]", None, 1),
        ("Found: (10, 10, 110, 50, ferry), (200, 10, 300, 50, Dock!), (410, 410, 490, 490, x), (7,", None, 1),
        ("[(10, 10, 110, 50, 'Ferry'), (10, 10, 110, 50, 'Ferry'), (9, 9, 9, 20, 'x')]", None, 2 / 3),
        ("[(10, 10, 110, 50, 'Fairy'), (10, 10, 110, 50, 'Ferry')]", None, 0),
        ("[(10, 10, 60, 50, 'Ferry')]", None, 0),
        ("[(10.0, 10, 110, 50, 'Ferry')]", None, 0),
        ("[(10, 10, 110, 50, 'Ferry!')]", None, 0),
        ("[(50, 20, 550, 100, 'Ferry'), (1000, 20, 1500, 100, 'Dock')]", [5000, 2000], 1),
    ],
)
def test_spotting(prediction, frame, expected):
    assert score("text spotting en", prediction, ["-"], **SIGNS, box_frame=frame) == pytest.approx(expected)


def test_only_three_types_read_boxes():
    with_boxes = {kind for kind in METRICS if SCORER.reads_boxes({"type": kind})}
    assert with_boxes == {"text grounding en", "VQA with position en", "text spotting en"}
    assert not SCORER.reads_boxes({})
    assert not find_scorer("anls").reads_boxes({"type": "text grounding en"})


@pytest.mark.parametrize(
    ("prediction", "gold", "expected"),
    [
        (f"Sure:\n```html\n{TABLE}\n```", TABLE, 1),
        (TABLE, TABLE.removeprefix("<table>").removesuffix("</table>"), 1),
        (TABLE.replace("4.25", "4.<!-- or 3 -->26"), TABLE, 1 - 0.25 / 6),
        (TABLE.replace("West", "<i>West</i>"), TABLE, 1 - (2 / 6) / 7),
        (TABLE.replace("<td>West", "<td rowspan=2>West"), TABLE, 1 - 1 / 6),
        (TABLE.replace("<td>West", "<td rowspan=two>West"), TABLE, 0),
        (TABLE.replace("<table>", "<table><tbody>"), TABLE, 1 - 1 / 7),
        ("<table><tr><th>a</th></tr>", "<tr><th>b</th></tr>", 1),
        ("<body><div><table><tr><td>a", TABLE, 0),
        ("<table>" + "<div>" * 6, TABLE, 1 - 10 / 6),
        ("Pier, Tide", TABLE, 0),
        (f"```markdown\n{MARKDOWN}\n```", MARKDOWN, 1),
        (MARKDOWN.replace("|--|--|\n", ""), MARKDOWN, 1 - 3 / 6),
        ("| a |   |", "| a ||", 1 - 1 / 3),
    ],
)
def test_tables(prediction, gold, expected):
    question = "Write it in Markdown." if "|" in gold else "Write it in HTML, not Markdown."
    assert score("table parsing en", prediction, [gold], question=question) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("prediction", "expected"),
    [
        ("```\n{}\n```\n```python\ntides = {'name': 'Bay',  # top\n 'rows': {'May': 3}};\n```", 1),
        ("{'name': 'Bar', 'rows': {'May': 3}}", 1 - (1 / 5) / 6),
        ("{'name': 'Bay'}", 1 - 3 / 6),
        ('{"name": "Bay", "rows": null}', 0),
        ("{'name': 'Bay #1'}", 0),
        ("{}", 0),
    ],
)
def test_charts(prediction, expected):
    assert score("chart parsing en", prediction, ['{"name": "Bay", "rows": {"May": 3}}']) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("prediction", "gold", "expected"),
    [
        ("# Red\nfox\nowl", "# Tides\nhigh\nlow", 1),
        ("# Tides\nhigh", "# Tides\nhigh\nlow", 1 - 1 / 5),
        ("# Tides\n***\nlow", "# Tides\nhigh\nlow", 1 - 1 / 5),
        ("# Tides\n\nlow", "# Tides\n\nlow", 1 - 1 / 5),
        ("# A\nx\n# A\ny", "# A\nx\ny\n# B", 1),
        ("#\nx", "x\n# B", 1 - 1 / 4),
        ("<pad> ##x", "x", 1),
    ],
)
def test_documents(prediction, gold, expected):
    assert score("document parsing en", prediction, [gold]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("kind", "answers", "columns", "cause"),
    [
        (None, ["a"], {}, "'type' is missing"),
        (["math QA en"], ["a"], {}, "'type' must hold text"),
        ("math QA", ["a"], {}, "did you mean 'math QA en'"),
        ("math QA en", [" "], {}, "'answers' is blank"),
        ("math QA en", ["a"], {"eval": "regression"}, "'eval' must hold"),
        ("text translation cn", [""], {}, "'answers' is blank"),
        ("text counting en", ["4"], {}, "'eval' is missing"),
        ("text counting en", ["4"], {"eval": "None"}, "'eval' must hold"),
        ("text counting en", ["four"], {"eval": "regression"}, "'answers' must hold a whole number"),
        ("handwritten answer extraction cn", ["A"], {}, "'question' is missing"),
        ("key information mapping en", ["pier: west"], {}, "'answers' must hold a dictionary"),
        ("key information mapping en", ["{'pier': []}"], {}, "'answers' must hold at least one"),
        ("chart parsing en", ["{}"], {}, "'answers' must hold a dictionary"),
        ("text grounding en", ["1", "2", "3"], {}, "'answers' must hold a box"),
        ("text grounding en", ["1", "2", "3", "4"], {"box_frame": [0, 9]}, "'box_frame' must hold"),
        ("VQA with position en", ["a"], {"bbox": None}, "'bbox' is missing"),
        ("VQA with position en", ["a"], {"bbox": "1234"}, "'bbox' must hold a box"),
        ("text spotting en", ["-"], {"bbox_list": SIGNS["bbox_list"]}, "'content' is missing"),
        ("text spotting en", ["-"], SIGNS | {"content": ["a"]}, "'content' must hold"),
        ("text spotting en", ["-"], SIGNS | {"bbox_list": [[1, 2, 3]]}, "'bbox_list' must hold"),
        ("table parsing en", [TABLE], {"question": "Parse it."}, "'question' must hold"),
        ("table parsing en", [TABLE], {"question": "markdown"}, "'answers' must hold a Markdown table"),
        ("table parsing cn", ["no rows"], {}, "'answers' must hold a table"),
        ("document parsing cn", ["\n"], {}, "'answers' is blank"),
    ],
)
def test_a_bad_row_is_an_error_even_when_the_reply_is_empty(kind, answers, columns, cause):
    with pytest.raises(QuestionError, match=cause):
        score(kind, "", answers, **columns)
