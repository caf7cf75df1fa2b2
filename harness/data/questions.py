"""Questions about an image's text, written by rule from OCR annotations in HierText's format."""

import math
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from itertools import pairwise
from random import Random
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, FiniteFloat, PositiveInt
from pydantic.dataclasses import dataclass as validated
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import extractOne

from harness.core.example import Box
from harness.core.hashing import derive_seed
from harness.core.schema import Settings

MAX_TILT_DEGREES = 20
SIZE_MARGIN = 1.25
BLOCK_MARGIN = 1.5
MAX_GAP_IN_LETTER_HEIGHTS = 1.5
MAX_ANCHOR_LENGTH = 40
MAX_ANCHORS_TRIED = 20  # each is compared with the whole page, so this keeps the time linear
MAX_SIMILARITY = 0.6
MAX_WORDS = 3


ImageId = Annotated[str, Field(pattern=r"^[^/\\\x00]+$")]
"""A file name without its suffix, which cannot lead out of the folder of images."""

Vertices = Annotated[tuple[tuple[FiniteFloat, FiniteFloat], ...], Field(min_length=3)]
"""A polygon in pixels, clockwise from the text's own top left."""

WORDS = (
    "almond", "autumn", "bakery", "bicycle", "blossom", "canyon", "chimney", "compass", "copper", "cottage",
    "dolphin", "falcon", "ferry", "glacier", "granite", "harvest", "juniper", "kettle", "lantern", "laundry",
    "lighthouse", "magnolia", "meadow", "nursery", "orbit", "pebble", "pottery", "pumpkin", "quarry",
    "saddle", "saffron", "timber", "trumpet", "tulip", "velvet", "vineyard", "walnut", "willow", "workshop",
)  # fmt: skip


@validated(frozen=True, slots=True)
class MarkedWord:
    vertices: Vertices
    text: str
    legible: bool
    vertical: bool


@validated(frozen=True, slots=True)
class MarkedLine:
    vertices: Vertices
    legible: bool
    vertical: bool
    words: tuple[MarkedWord, ...]
    """In reading order."""


@validated(frozen=True, slots=True)
class MarkedParagraph:
    vertices: Vertices
    legible: bool
    lines: tuple[MarkedLine, ...]
    """In no particular order."""


@validated(frozen=True, slots=True)
class Annotation:
    """Other keys are ignored."""

    image_id: ImageId
    image_width: PositiveInt
    image_height: PositiveInt
    paragraphs: tuple[MarkedParagraph, ...]


class Span(NamedTuple):
    """An interval along one axis."""

    start: float
    end: float

    @property
    def length(self) -> float:
        return self.end - self.start

    @property
    def middle(self) -> float:
        return (self.start + self.end) / 2

    def mirrored(self) -> "Span":
        return Span(-self.end, -self.start)

    def overlap(self, other: "Span") -> float:
        """The shared length, or minus the gap."""
        return min(self.end, other.end) - max(self.start, other.start)

    def leads(self, other: "Span") -> bool:
        """Whether this clearly comes first: neither reaches the other's middle."""
        return self.end < other.middle and self.middle < other.start


class Shape(NamedTuple):
    """Measures of the polygon around a piece of text, in pixels."""

    x: Span
    y: Span
    area: float
    thickness: float
    """The short side of the rectangle with this area and perimeter, so the same however the text turns."""
    level: bool
    """Whether the top edge runs from left to right, give or take a slight tilt."""

    @classmethod
    def of(cls, vertices: Vertices) -> "Shape":
        xs, ys = zip(*vertices, strict=True)
        edges = list(zip(vertices, (*vertices[1:], vertices[0]), strict=True))
        area = abs(sum(a[0] * b[1] - b[0] * a[1] for a, b in edges)) / 2
        mean_side = sum(math.dist(a, b) for a, b in edges) / 4
        thickness = mean_side - math.sqrt(max(mean_side * mean_side - area, 0))
        tilt = math.degrees(math.atan2(ys[1] - ys[0], xs[1] - xs[0]))
        x, y = Span(min(xs), max(xs)), Span(min(ys), max(ys))
        return cls(x, y, area, thickness, abs(tilt) <= MAX_TILT_DEGREES)

    def seen_from(self, side: str) -> Span:
        """The extent along the axis that runs inwards from the top, bottom, left or right."""
        span = self.y if side in ("top", "bottom") else self.x
        return span if side in ("top", "left") else span.mirrored()

    def gap(self, other: "Shape") -> float:
        """The distance between the two bounding boxes."""
        return math.hypot(min(self.x.overlap(other.x), 0), min(self.y.overlap(other.y), 0))


Level = Literal["word", "line", "paragraph"]


def bare(text: str) -> str:
    """Letters and digits alone, without case or accents: texts that agree in this read alike."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))


@dataclass(frozen=True, eq=False, slots=True)
class Piece:
    """A word, line or paragraph."""

    text: str
    """Empty if any of it is illegible, or its reading order is in doubt. It then only competes."""
    shape: Shape
    upright: bool
    letter_height: float
    parts: tuple["Piece", ...] = ()
    """A line's words or a paragraph's lines."""


class ImageText:
    def __init__(self, annotation: Annotation) -> None:
        self.width, self.height = annotation.image_width, annotation.image_height
        paragraphs = [_paragraph(paragraph) for paragraph in annotation.paragraphs]
        lines = [line for paragraph in paragraphs for line in paragraph.parts]
        words = [word for line in lines for word in line.parts]
        self.pieces: dict[Level, list[Piece]] = {"word": words, "line": lines, "paragraph": paragraphs}
        self.vocabulary = [bare(word.text) for word in words]
        self._all_text = "".join(self.vocabulary)

    def shows(self, text: str) -> bool:
        """Whether `text` can be read anywhere, even inside a word or across two."""
        return bare(text) in self._all_text

    def shows_once(self, text: str) -> bool:
        key = bare(text)
        return self._all_text.find(key) == self._all_text.rfind(key) != -1

    def region(self, piece: Piece) -> Box | None:
        """Where `piece` is, or None if it is outside the image."""
        left, right = (min(max(x / self.width, 0.0), 1.0) for x in piece.shape.x)
        top, bottom = (min(max(y / self.height, 0.0), 1.0) for y in piece.shape.y)
        return Box(left, top, right, bottom) if left < right and top < bottom else None


def _word(word: MarkedWord) -> Piece:
    shape = Shape.of(word.vertices)
    text = " ".join(word.text.split()) if word.legible else ""
    if len(text) < 3:  # may well be taller than it is long
        return Piece(text, shape, shape.level and not word.vertical, max(shape.thickness, shape.y.length))
    upright = shape.level and not word.vertical and shape.x.length > shape.y.length
    return Piece(text, shape, upright, shape.thickness)


def _line(line: MarkedLine) -> Piece:
    shape = Shape.of(line.vertices)
    words = tuple(map(_word, line.words)) or (_unread(line.vertices),)
    rightwards = all(a.shape.x.middle < b.shape.x.middle for a, b in pairwise(words))
    upright = shape.level and not line.vertical and rightwards and all(word.upright for word in words)
    text = _joined(words) if line.legible else ""
    return Piece(text, shape, upright, max(word.letter_height for word in words), words)


def _paragraph(paragraph: MarkedParagraph) -> Piece:
    given = paragraph.lines or (MarkedLine(paragraph.vertices, legible=False, vertical=False, words=()),)
    lines = tuple(sorted(map(_line, given), key=lambda line: line.shape.y.middle))
    upright = all(line.upright for line in lines)
    stacked = all(a.shape.y.leads(b.shape.y) and a.shape.x.overlap(b.shape.x) > 0 for a, b in pairwise(lines))
    text = _joined(lines) if paragraph.legible and upright and stacked else ""
    height = max(line.letter_height for line in lines)
    return Piece(text, Shape.of(paragraph.vertices), upright, height, lines)


def _unread(vertices: Vertices) -> Piece:
    """Stands for the words of an area that was marked as text and not divided further."""
    return _word(MarkedWord(vertices, text="", legible=False, vertical=False))


def _joined(parts: Sequence[Piece]) -> str:
    return " ".join(part.text for part in parts) if all(part.text for part in parts) else ""


@dataclass(frozen=True)
class WrittenQuestion:
    text: str
    answer: str
    region: Box
    twin: str
    """A like question about text that is not in the image."""
    level: Level
    rule: str
    """How the question points at its answer, or `gemini`. An image uses a rule at most once."""

    def record(self, image_id: str) -> dict[str, Any]:
        """As a task's rows and a question file hold it."""
        texts = {"id": f"{image_id}/{self.rule}", "question": self.text, "answer": self.answer, "twin": self.twin}
        return texts | {"region": list(self.region), "level": self.level, "rule": self.rule}


class Rejection(StrEnum):
    NO_QUESTION = "the question is empty"
    NO_ANSWER = "the answer has no letter or digit"
    UNKNOWN_ANSWER = "the answer is no legible annotation"
    WRONG_REGION = "the region is not the answer's"
    AMBIGUOUS = "several annotations match"
    TOO_LONG = "the answer is too long"
    GIVEN_AWAY = "the answer is given away"
    NO_TWIN = "the twin is empty or repeats the question"


class WriterSettings(Settings):
    seed: int = 0
    max_answer_bytes: int = Field(60, ge=1)
    """In UTF-8. A token holds at least a byte, so a `max_new_tokens` above this fits every answer."""
    instruction: str = ""
    """What will follow each question. Like the question, it must not hold the answer."""

    def fits(self, answer: str) -> bool:
        return len(answer.encode()) <= self.max_answer_bytes

    def gives_away(self, question: str, answer: str) -> bool:
        return bare(answer) in bare(question + self.instruction)

    def fault(self, question: str, answer: str, twin: str) -> Rejection | None:
        """The checks on a model's texts and a reviewer's alike. The review page repeats them, to warn as one types."""
        faults = {
            Rejection.NO_QUESTION: not bare(question),
            Rejection.NO_ANSWER: not bare(answer),
            Rejection.TOO_LONG: not self.fits(answer),
            Rejection.GIVEN_AWAY: self.gives_away(question, answer),
            Rejection.NO_TWIN: twin and bare(twin) in ("", bare(question)),
        }
        return next((fault for fault, found in faults.items() if found), None)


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
    return extractOne(word, page.vocabulary, scorer=scorer, score_cutoff=MAX_SIMILARITY) is not None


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
