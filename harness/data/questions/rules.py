"""The rule-based writer: it points at one piece of text, by size, position or neighbour, so no other could be meant."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from random import Random
from typing import NamedTuple

from pydantic import Field
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import extractOne

from harness.core.hashing import derive_seed
from harness.data.questions.annotations import Annotation, ImageText, Level, Piece, bare
from harness.data.questions.question_file import WriterSettings, WrittenQuestion

SIZE_MARGIN = 1.25
BLOCK_MARGIN = 1.5
MAX_GAP_IN_LETTER_HEIGHTS = 1.5
MAX_ANCHOR_LENGTH = 40
MAX_ANCHORS_TRIED = 20  # each is compared with the whole page, so this keeps the time linear
MAX_LIKENESS = 0.6
MAX_WORDS = 3


class Match(NamedTuple):
    target: Piece
    anchor: str = ""
    """The text that the question quotes, if any."""


@dataclass(frozen=True)
class Rule:
    name: str
    level: Level
    wording: str
    """`{}` stands for the quoted anchor, or for where to look."""
    find: Callable[[ImageText, Level, Random], Iterator[Match]]


def _largest_letters(page: ImageText, level: Level, rng: Random) -> Iterator[Match]:
    """Both the tallest letters and the most area, since "largest" can mean either."""
    target = max(page.pieces[level], key=lambda piece: piece.shape.area)
    height = min(word.shape.thickness for word in target.parts or (target,))
    if all(height >= SIZE_MARGIN * other.letter_height for other in _others(page, level, target)):
        yield Match(target)


def _largest_block(page: ImageText, level: Level, rng: Random) -> Iterator[Match]:
    """Both the most area and the most words."""
    target = max(page.pieces[level], key=lambda piece: piece.shape.area)
    if all(
        target.shape.area >= BLOCK_MARGIN * other.shape.area and _word_count(target) > _word_count(other)
        for other in _others(page, level, target)
    ):
        yield Match(target)


def _outermost(side: str, page: ImageText, level: Level, rng: Random) -> Iterator[Match]:
    target = min(page.pieces[level], key=lambda piece: piece.shape.seen_from(side).start)
    span = target.shape.seen_from(side)
    rivals = (other.shape.seen_from(side) for other in _others(page, level, target))
    if all(span.leads(rival) and rival.start - span.start >= target.shape.thickness / 2 for rival in rivals):
        yield Match(target)


def _next_in_line(step: int, page: ImageText, level: Level, rng: Random) -> Iterator[Match]:
    """The word after (`step` 1) or before (-1) an anchor, in reading order whichever way the line runs."""
    lines = page.pieces["line"]
    pairs = [pair for line in lines for pair in pairwise(line.parts[::step]) if pair[0].text and pair[1].text]
    for anchor, target in rng.sample(pairs, min(len(pairs), MAX_ANCHORS_TRIED)):
        if _can_anchor(page, anchor) and _are_close(anchor, target):
            yield Match(target, anchor.text)


def _next_in_column(side: str, page: ImageText, level: Level, rng: Random) -> Iterator[Match]:
    """What follows an anchor, going down from the top or up from the bottom."""
    anchors = [piece for piece in page.pieces[level] if piece.text and piece.upright]
    for anchor in rng.sample(anchors, min(len(anchors), MAX_ANCHORS_TRIED)):
        if _can_anchor(page, anchor) and (target := _sole_follower(anchor, page.pieces[level], side)):
            yield Match(target, anchor.text)


def _sole_follower(anchor: Piece, pieces: list[Piece], side: str) -> Piece | None:
    span, column = anchor.shape.seen_from(side), anchor.shape.x
    beyond = [
        piece
        for piece in pieces
        if piece.shape.x.overlap(column) > 0 and piece.shape.seen_from(side).middle > span.middle
    ]
    if not beyond:
        return None
    target = min(beyond, key=lambda piece: piece.shape.seen_from(side).start)
    reach = target.shape.seen_from(side)
    aligned = target.shape.x.overlap(column) >= min(column.length, target.shape.x.length) / 2
    alone = all(reach.leads(piece.shape.seen_from(side)) for piece in beyond if piece is not target)
    clear = target.upright and span.leads(reach) and aligned and alone
    return target if clear and _are_close(anchor, target) else None


def _others(page: ImageText, level: Level, target: Piece) -> Iterator[Piece]:
    return (piece for piece in page.pieces[level] if piece is not target)


def _word_count(paragraph: Piece) -> int:
    return sum(len(line.parts) for line in paragraph.parts)


def _can_anchor(page: ImageText, piece: Piece) -> bool:
    quotable = len(bare(piece.text)) >= 3 and len(piece.text) <= MAX_ANCHOR_LENGTH and '"' not in piece.text
    return quotable and page.shows_once(piece.text)


def _are_close(a: Piece, b: Piece) -> bool:
    return a.shape.gap(b.shape) <= MAX_GAP_IN_LETTER_HEIGHTS * max(a.letter_height, b.letter_height)


_top, _bottom = partial(_outermost, "top"), partial(_outermost, "bottom")
_below, _above = partial(_next_in_column, "top"), partial(_next_in_column, "bottom")

RULES = (
    Rule("largest_word", "word", "What is the largest word {}?", _largest_letters),
    Rule("top_word", "word", "What is the topmost word {}?", _top),
    Rule("bottom_word", "word", "What is the bottommost word {}?", _bottom),
    Rule("left_word", "word", "What is the leftmost word {}?", partial(_outermost, "left")),
    Rule("right_word", "word", "What is the rightmost word {}?", partial(_outermost, "right")),
    Rule("word_after", "word", "What word comes right after {}?", partial(_next_in_line, 1)),
    Rule("word_before", "word", "What word comes right before {}?", partial(_next_in_line, -1)),
    Rule("largest_line", "line", "What does the largest line of text {} say?", _largest_letters),
    Rule("top_line", "line", "What does the topmost line of text {} say?", _top),
    Rule("bottom_line", "line", "What does the bottommost line of text {} say?", _bottom),
    Rule("line_below", "line", "What is written on the line just below {}?", _below),
    Rule("line_above", "line", "What is written on the line just above {}?", _above),
    Rule("largest_paragraph", "paragraph", "What does the largest block of text {} say?", _largest_block),
    Rule("top_paragraph", "paragraph", "What does the topmost block of text {} say?", _top),
    Rule("bottom_paragraph", "paragraph", "What does the bottommost block of text {} say?", _bottom),
    Rule("paragraph_below", "paragraph", "What does the block of text just below {} say?", _below),
    Rule("paragraph_above", "paragraph", "What does the block of text just above {} say?", _above),
)


WORDS = (
    "almond", "autumn", "bakery", "bicycle", "blossom", "canyon", "chimney", "compass", "copper", "cottage",
    "dolphin", "falcon", "ferry", "glacier", "granite", "harvest", "juniper", "kettle", "lantern", "laundry",
    "lighthouse", "magnolia", "meadow", "nursery", "orbit", "pebble", "pottery", "pumpkin", "quarry",
    "saddle", "saffron", "timber", "trumpet", "tulip", "velvet", "vineyard", "walnut", "willow", "workshop",
)  # fmt: skip


def _decoy(page: ImageText, like: str, rng: Random) -> str | None:
    """For a twin to quote: words like none on the page, in the case and number of `like`. None if too few."""
    count = min(len(like.split()), MAX_WORDS)
    chosen: list[str] = []
    for word in rng.sample(WORDS, len(WORDS)):
        if not page.shows(word) and not _has_lookalike(page, word):
            chosen.append(word)
        if len(chosen) == count:
            return _in_case_of(like, " ".join(chosen))
    return None


def _has_lookalike(page: ImageText, word: str) -> bool:
    scorer = Levenshtein.normalized_similarity
    return extractOne(word, page.vocabulary, scorer=scorer, score_cutoff=MAX_LIKENESS) is not None


def _in_case_of(model: str, text: str) -> str:
    if model.isupper():
        return text.upper()
    return text if model.islower() else text.title()


class RuleWriter(WriterSettings):
    questions_per_image: int = Field(4, ge=1)

    def write(self, annotation: Annotation) -> list[WrittenQuestion]:
        """Questions spread over the levels. They depend on these settings and this image alone."""
        if not annotation.paragraphs:
            return []
        page, rng = ImageText(annotation), Random(derive_seed(self.seed, annotation.image_id))
        untried = rng.sample(RULES, len(RULES))
        questions: list[WrittenQuestion] = []
        while untried and len(questions) < self.questions_per_image:
            asked = Counter(question.level for question in questions)
            rule = min(untried, key=lambda rule: asked[rule.level])
            untried.remove(rule)
            if question := self._apply(rule, page, rng, {bare(question.answer) for question in questions}):
                questions.append(question)
        return questions

    def _apply(self, rule: Rule, page: ImageText, rng: Random, taken: set[str]) -> WrittenQuestion | None:
        for match in rule.find(page, rule.level, rng):
            answer, region = match.target.text, page.region(match.target)
            text = rule.wording.format(f'"{match.anchor}"' if match.anchor else "in the image")
            fresh = bare(answer) not in taken and not self.gives_away(text, answer)
            if not (region and fresh and self._can_answer(rule, match)):
                continue
            if absent := _decoy(page, match.anchor or answer.split()[0], rng):
                twin = rule.wording.format(f'"{absent}"' if match.anchor else f'on the "{absent}" sign')
                return WrittenQuestion(text, answer, region, twin, rule.level, rule.name)
        return None

    def _can_answer(self, rule: Rule, match: Match) -> bool:
        answer = match.target.text
        # A lone word makes a line only where a neighbour points at it, and a lone line is no block.
        whole = rule.level == "word" or len(match.target.parts) > 1 or (rule.level == "line" and match.anchor)
        return bool(whole) and len(bare(answer)) >= 2 and self.fits(answer)
