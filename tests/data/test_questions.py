import gzip
import json
import math
import re
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from harness.data.questions import RULES, WORDS, Annotation, RuleWriter

SIDE = 1000
EVERY_RULE = RuleWriter(questions_per_image=len(RULES))


def corners(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def bounds(*items):
    xs, ys = zip(*(point for item in items for point in item["vertices"]), strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def line(text, left, top, height=20):
    """A level line. The word `?` is illegible."""
    words = []
    for token in text.split():
        right = left + 0.6 * height * max(len(token), 3)
        shape = {"vertices": corners(left, top, right, top + height), "vertical": False}
        words.append(shape | {"text": token.replace("?", ""), "legible": token != "?"})
        left = right + 0.4 * height
    legible = all(word["legible"] for word in words)
    return {"vertices": corners(*bounds(*words)), "legible": legible, "vertical": False, "words": words}


def turned(item, degrees):
    """A line turned clockwise about its first corner."""
    (x0, y0), cos, sin = item["vertices"][0], math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    for part in (item, *item["words"]):
        offsets = [(x - x0, y - y0) for x, y in part["vertices"]]
        part["vertices"] = [[x0 + x * cos - y * sin, y0 + x * sin + y * cos] for x, y in offsets]
    return item


def paragraph(*lines):
    legible = all(item["legible"] for item in lines)
    return {"vertices": corners(*bounds(*lines)), "legible": legible, "lines": list(lines)}


def page(*paragraphs, image_id="00ff"):
    return {"image_id": image_id, "image_width": SIDE, "image_height": SIDE, "paragraphs": list(paragraphs)}


ANNOTATION = TypeAdapter(Annotation)


def ask(record, writer=EVERY_RULE):
    return writer.write(ANNOTATION.validate_python(record))


def ever_asked(*paragraphs):
    """Every (rule, answer) over many seeds."""
    writers = [EVERY_RULE.model_copy(update={"seed": seed}) for seed in range(30)]
    return {(q.rule, q.answer) for writer in writers for q in ask(page(*paragraphs), writer)}


def random_page(seed):
    rng, paragraphs = Random(seed), []
    for _ in range(rng.randint(1, 5)):
        left, top, lines = rng.randint(250, 400), rng.randint(20, 600), []
        for _ in range(rng.randint(1, 3)):
            fresh = ["".join(rng.choices("bdkmpuz", k=rng.randint(2, 5))) for _ in range(15)]
            text = " ".join(rng.choices([*fresh, "?", "Mud", "MUD!", "Tulip"], k=rng.randint(1, 3)))
            height = rng.choice([10, 12, 14, 20, 40])
            tilt = rng.choice([0] * 12 + [8, 45, 90, 180])
            lines.append(turned(line(text, left + rng.randint(-20, 20), top, height), tilt))
            top += height * rng.choice([0.3, 1.2, 1.2, 1.2])
        paragraphs.append(paragraph(*rng.sample(lines, len(lines))))
        if rng.random() < 0.3:
            paragraphs.append(paragraph(line("zum kub", left, top + 5), line("dub", left, top + 30)))
    return page(*paragraphs)


# An independent reader. It sees the question's words and the raw annotation, and tries each fair reading.


def plain(text):
    return re.sub(r"[\W_]", "", text.lower())


def words_of(item):
    if "lines" in item:
        return [word for part in sorted(item["lines"], key=lambda x: centre(x)[1]) for word in part["words"]]
    return item.get("words", [item])


def text_of(item):
    return " ".join(word["text"] if word["legible"] else "?" for word in words_of(item))


def centre(item):
    left, top, right, bottom = bounds(item)
    return (left + right) / 2, (top + bottom) / 2


def area(item):
    a, b, c, d = item["vertices"]
    return abs((c[0] - a[0]) * (d[1] - b[1]) - (d[0] - b[0]) * (c[1] - a[1]))


def letter_height(item):
    return max(math.dist(word["vertices"][0], word["vertices"][3]) for word in words_of(item))


def readings(question, record):
    lines = [item for block in record["paragraphs"] for item in block["lines"]]
    words = [word for item in lines for word in item["words"]]
    wording, *quoted = question.split('"')
    pool = record["paragraphs"] if "block" in wording else lines if "line" in wording else words
    if quoted:
        [anchor] = [item for item in pool if plain(text_of(item)) == plain(quoted[0])]
        return neighbours(wording.split()[-1], anchor, pool, lines)
    if "largest" in wording:
        other = (lambda item: len(words_of(item))) if "block" in wording else letter_height
        return [max(pool, key=area), max(pool, key=other)]
    side = re.search(r"(\w+)most", wording)[1]
    axis, pick = int(side in ("top", "bottom")), min if side in ("top", "left") else max
    measures = (lambda x: bounds(x)[axis], lambda x: bounds(x)[axis + 2], lambda x: centre(x)[axis])
    return [pick(pool, key=measure) for measure in measures]


def neighbours(relation, anchor, pool, lines):
    if relation in ("after", "before"):
        [words] = [item["words"] for item in lines if anchor in item["words"]]
        return [dict(enumerate(words))[words.index(anchor) + (1 if relation == "after" else -1)]]
    sign = 1 if relation == "below" else -1
    left, _, right, _ = bounds(anchor)
    column = [item for item in pool if bounds(item)[0] < right and bounds(item)[2] > left]
    beyond = [item for item in column if sign * centre(item)[1] > sign * centre(anchor)[1]]
    return [min(beyond, key=lambda item: sign * bounds(item)[edge]) for edge in (1, 3)]


def check_fair(record, questions):
    shown = " ".join(plain(text_of(block)) for block in record["paragraphs"])
    size = (record["image_width"], record["image_height"]) * 2
    assert len({plain(question.answer) for question in questions}) == len(questions)
    for question in questions:
        for item in readings(question.text, record):
            assert text_of(item) == question.answer
            box = [min(max(value / side, 0), 1) for value, side in zip(bounds(item), size, strict=True)]
            assert question.region == pytest.approx(box)
        assert plain(question.answer) not in plain(question.text)
        assert not any(plain(word) in shown for word in question.twin.split('"')[1].split())
        assert question.twin.split()[:4] == question.text.split()[:4]


@settings(max_examples=200)
@given(st.integers(0, 10**6))
def test_every_fair_reading_gives_the_answer(seed):
    record = random_page(seed)
    check_fair(record, ask(record))


def test_the_random_pages_reach_every_rule():
    assert {q.rule for seed in range(300) for q in ask(random_page(seed))} == {rule.name for rule in RULES}


def test_questions_on_real_photos_are_fair(shared_data):
    with gzip.open(shared_data / "icdar15" / "test.jsonl.gz") as file:
        records = json.load(file)["annotations"]
    for record in records:
        check_fair(record, ask(record))
    assert sum(len(ask(record, RuleWriter())) for record in records) > 300


def test_a_paragraph_is_read_downwards_whatever_the_order_of_its_lines():
    block = paragraph(line("until dusk", 100, 130), line("Pond closed", 100, 100))
    assert ("largest_paragraph", "Pond closed until dusk") in ever_asked(block)


def test_a_paragraph_of_no_clear_order_is_not_asked_for():
    beside = paragraph(line("Pond", 100, 100), line("closed", 300, 104))
    upside_down = paragraph(turned(line("Pond shut", 500, 500), 180), turned(line("at dusk", 500, 470), 180))
    assert not [rule for rule, _ in ever_asked(beside) | ever_asked(upside_down) if "paragraph" in rule]


@pytest.mark.parametrize("rival", ["word", "line", "paragraph"])
def test_illegible_text_competes(rival):
    legible, blur = paragraph(line("Kayaks", 100, 300, 40)), paragraph(line("?", 100, 100, 60))
    if rival == "line":
        blur["lines"][0]["words"] = []
    if rival == "paragraph":
        blur["lines"] = []
    assert {"top_word", "largest_word"} <= {rule for rule, _ in ever_asked(legible)}
    assert not {"top_word", "largest_word"} & {rule for rule, _ in ever_asked(legible, blur)}


def test_a_near_tie_is_not_asked():
    asked = ever_asked(paragraph(line("Kayaks", 100, 100, 44)), paragraph(line("Canoes", 500, 108, 40)))
    assert asked == {("left_word", "Kayaks"), ("right_word", "Canoes")}


def test_turning_a_word_does_not_make_its_letters_larger():
    tall = paragraph(turned(line("Boathouse", 900, 100, 20), 90))
    largest = {a for rule, a in ever_asked(tall, paragraph(line("Oars", 100, 500, 50))) if "largest" in rule}
    assert largest == {"Oars"}


@pytest.mark.parametrize("repeat", ["boat", "BOAT!", "Boathouse"])
def test_repeated_text_is_no_anchor(repeat):
    first = paragraph(line("Boat hire", 100, 100))
    assert ("word_after", "hire") in ever_asked(first)
    assert ("word_after", "hire") not in ever_asked(first, paragraph(line(repeat, 600, 600)))


def test_an_answer_is_never_in_the_instruction_or_too_long():
    record = page(paragraph(line("Briefly", 100, 100)))
    assert ask(record)
    assert not ask(record, RuleWriter(instruction="Answer briefly."))
    assert not ask(page(paragraph(line("ééééé", 100, 100))), RuleWriter(max_answer_bytes=9))


def test_a_twin_quotes_nothing_like_a_word_in_the_image():
    lookalikes = [paragraph(line(f"{word[:-1]}0", 100, 20 * row, 8)) for row, word in enumerate(WORDS[1:])]
    assert {question.twin.split('"')[1] for question in ask(page(*lookalikes))} == {WORDS[0]}


def test_a_crowded_page_gets_questions_of_each_level_and_the_seed_picks_them():
    blocks = [
        paragraph(*(line(f"a{x}x{y}x{row}a b{x}x{y}x{row}b", x, y + 6 * row, 5) for row in range(2)))
        for x in range(0, 960, 80)
        for y in range(0, 990, 16)
    ]
    questions = ask(page(*blocks), RuleWriter())
    assert len(questions) == 4
    assert {question.level for question in questions} == {"word", "line", "paragraph"}
    assert questions == ask(page(*blocks), RuleWriter()) != ask(page(*blocks), RuleWriter(seed=1))


def test_no_text_and_text_outside_the_image_give_no_question():
    assert ask(page()) == ask(page(paragraph(line("Kayaks", 1200, 100)))) == []
