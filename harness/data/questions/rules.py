"""Ways to point at one piece of text, by size, position or neighbour, so that no other could be meant."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from random import Random
from typing import NamedTuple

from harness.data.questions.page import Level, Page, Piece, bare

SIZE_MARGIN = 1.25
BLOCK_MARGIN = 1.5
MAX_GAP_IN_LETTER_HEIGHTS = 1.5
MAX_ANCHOR_LENGTH = 40
MAX_ANCHORS_TRIED = 20  # each is compared with the whole page, so this keeps the time linear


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
    find: Callable[[Page, Level, Random], Iterator[Match]]


def _largest_letters(page: Page, level: Level, rng: Random) -> Iterator[Match]:
    """Both the tallest letters and the most area, since "largest" can mean either."""
    target = max(page.pieces[level], key=lambda piece: piece.shape.area)
    height = min(word.shape.thickness for word in target.parts or (target,))
    if all(height >= SIZE_MARGIN * other.letter_height for other in _others(page, level, target)):
        yield Match(target)


def _largest_block(page: Page, level: Level, rng: Random) -> Iterator[Match]:
    """Both the most area and the most words."""
    target = max(page.pieces[level], key=lambda piece: piece.shape.area)
    if all(
        target.shape.area >= BLOCK_MARGIN * other.shape.area and _word_count(target) > _word_count(other)
        for other in _others(page, level, target)
    ):
        yield Match(target)


def _outermost(side: str, page: Page, level: Level, rng: Random) -> Iterator[Match]:
    target = min(page.pieces[level], key=lambda piece: piece.shape.seen_from(side).start)
    span = target.shape.seen_from(side)
    rivals = (other.shape.seen_from(side) for other in _others(page, level, target))
    if all(span.leads(rival) and rival.start - span.start >= target.shape.thickness / 2 for rival in rivals):
        yield Match(target)


def _next_in_line(step: int, page: Page, level: Level, rng: Random) -> Iterator[Match]:
    """The word after (`step` 1) or before (-1) an anchor, in reading order whichever way the line runs."""
    lines = page.pieces["line"]
    pairs = [pair for line in lines for pair in pairwise(line.parts[::step]) if pair[0].text and pair[1].text]
    for anchor, target in rng.sample(pairs, min(len(pairs), MAX_ANCHORS_TRIED)):
        if _can_anchor(page, anchor) and _are_close(anchor, target):
            yield Match(target, anchor.text)


def _next_in_column(side: str, page: Page, level: Level, rng: Random) -> Iterator[Match]:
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


def _others(page: Page, level: Level, target: Piece) -> Iterator[Piece]:
    return (piece for piece in page.pieces[level] if piece is not target)


def _word_count(paragraph: Piece) -> int:
    return sum(len(line.parts) for line in paragraph.parts)


def _can_anchor(page: Page, piece: Piece) -> bool:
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
