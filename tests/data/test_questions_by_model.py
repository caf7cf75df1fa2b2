import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.data.questions import Rejection, WriterSettings
from harness.tasks.hiertext.dataset import MAX_OFFERED, ModelQuestion, brief
from tests.data.test_questions import ANNOTATION, line, page, paragraph

NOTICE = paragraph(line("Pond closed", 100, 100), line("until dusk", 100, 130))


def offered(prompt):
    return [json.loads(text) for text in prompt.splitlines() if text.startswith("{")]


def good_reply(prompt):
    entry = offered(prompt)[0]
    texts = {"question": "What is on the gate?", "twin": "What is on the kite?"}
    return texts | {"answer": entry["text"], "region": entry["region"]}


def brief_of(*paragraphs, **settings):
    return brief(ANNOTATION.validate_python(page(*paragraphs)), WriterSettings(**settings))


def words(*texts):
    return [paragraph(line(text, 100, 100 + 50 * place)) for place, text in enumerate(texts)]


def test_the_seed_spreads_the_levels():
    briefs = [brief_of(NOTICE, seed=seed) for seed in range(60)]
    assert min(Counter(one.level for one in briefs)[level] for level in ("word", "line", "paragraph")) >= 10
    assert {(one.level, entry["text"]) for one in briefs for entry in offered(one.prompt)} == {
        *(("word", text) for text in ("Pond", "closed", "until", "dusk")),
        ("line", "Pond closed"),
        ("line", "until dusk"),
        ("paragraph", "Pond closed until dusk"),
    }


def test_only_possible_answers_are_offered():
    job = brief_of(*words("Pond", "?", "x", "brief", "Overlong"), max_answer_bytes=6, instruction="Be brief.")
    assert offered(job.prompt) == [{"text": "Pond", "region": [100, 100, 148, 120]}]
    assert brief_of(*words("?", "x")) is None
    assert brief_of() is None
    crowded = [paragraph(line(f"w{n}", 10 * n, 10 * n, height=5)) for n in range(90)]
    assert len(offered(brief_of(*crowded).prompt)) == MAX_OFFERED


GOOD = {"question": "What is on the gate?", "answer": "Pond", "region": [100, 100, 148, 120], "twin": "On the kite?"}


def test_a_kept_question_has_the_annotation_s_own_text_and_region():
    kept = brief_of(*words("Pond", "Pond")).check(
        ModelQuestion(**GOOD | {"answer": " Pond\n", "region": [101, 150, 149, 171]})
    )
    assert (kept.answer, kept.region, kept.level) == ("Pond", (0.1, 0.15, 0.148, 0.17), "word")


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"question": " ? "}, Rejection.NO_QUESTION),
        ({"answer": "pond"}, Rejection.UNKNOWN_ANSWER),
        ({"answer": "", "region": [100, 150, 136, 170]}, Rejection.UNKNOWN_ANSWER),
        ({"region": [100, 200, 196, 220]}, Rejection.WRONG_REGION),
        ({"region": [0, 0, 1000, 1000]}, Rejection.WRONG_REGION),
        ({"region": [148, 120, 100, 100]}, Rejection.WRONG_REGION),
        ({"answer": "Overlong", "region": [100, 200, 196, 220]}, Rejection.TOO_LONG),
        ({"question": "Does it say P-O-N-D?"}, Rejection.GIVEN_AWAY),
        ({"twin": ""}, Rejection.NO_TWIN),
        ({"twin": "what is on the gate"}, Rejection.NO_TWIN),
    ],
)
def test_a_wrong_reply_is_rejected_for_its_cause(change, expected):
    assert (
        brief_of(*words("Pond", "?", "Overlong"), max_answer_bytes=6).check(ModelQuestion(**GOOD | change)) is expected
    )


def test_text_that_is_marked_twice_is_ambiguous():
    assert brief_of(*words("Pond"), *words("Pond")).check(ModelQuestion(**GOOD)) is Rejection.AMBIGUOUS


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False) | st.integers(95, 150), min_size=4, max_size=4))
def test_any_region_is_rejected_or_near_the_annotation(region):
    outcome = brief_of(*words("Pond")).check(ModelQuestion(**GOOD | {"region": region}))
    assert outcome is Rejection.WRONG_REGION or region == pytest.approx(GOOD["region"], abs=13)
