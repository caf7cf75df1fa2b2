"""One question per field of a receipt, and where its answer is printed."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from datasets import Dataset, concatenate_datasets

from harness.core.errors import HarnessError
from harness.core.example import Box, Word
from harness.data.regions import find_regions

Doc = Mapping[str, Any]

QUESTIONS = {
    "company": "What is the name of the company that issued this receipt?",
    "date": "What is the date on this receipt?",
    "address": "What is the full address of the company on this receipt?",
    "total": "What is the total amount on this receipt?",
}

_AMOUNT = re.compile(r"\d[\d,]*(?:\.\d+)?")
_TOTAL_LABEL = re.compile(r"total|amount|\bamt\b|\bdue\b|\bnett?\b|payable", re.IGNORECASE)
_OTHER_LABEL = re.compile(r"sub\W*total|excl|paid|tender", re.IGNORECASE)


def one_row_per_field(receipts: Dataset) -> Dataset:
    """The four copies are views of one table, so no image is copied."""
    if not isinstance(receipts.features["entities"], Mapping):
        raise HarnessError(f"the column 'entities' must hold objects with the keys {', '.join(QUESTIONS)}")
    companies = [(entities or {}).get("company") for entities in receipts["entities"]]
    receipts = receipts.remove_columns([name for name in ("company", "field") if name in receipts.features])
    receipts = receipts.add_column("company", companies)
    return concatenate_datasets([receipts.add_column("field", [name] * len(receipts)) for name in QUESTIONS])


def question_id(doc: Doc) -> str:
    image = doc["image"]
    return f"{doc.get('key') or getattr(image, 'name', image)}-{doc['field']}"


def question(doc: Doc) -> str:
    return QUESTIONS[doc["field"]]


def answer(doc: Doc) -> Any:
    return (doc["entities"] or {}).get(doc["field"])


def words(doc: Doc) -> list[Word]:
    """SROIE's "words" are lines, or parts of lines. A local copy may leave them out."""
    if not doc.get("words"):
        return []
    size = [doc["image_size"][side] for side in ("width", "height")] * 2
    lines = zip(doc["words"], doc["bboxes"], strict=True)
    return [Word(text, _in_fractions(box, size)) for text, box in lines if text]


def region(doc: Doc) -> Box | None:
    printed, text = words(doc), str(answer(doc))
    if doc["field"] == "total":
        return _total_region(text, printed)
    return min(find_regions(text, printed), key=lambda box: box.top, default=None)


def _in_fractions(box: Sequence[float], size: Sequence[float]) -> Box:
    return Box.around([min(max(pixels / side, 0), 1) for pixels, side in zip(box, size, strict=True)])


def _total_region(total: str, printed: Sequence[Word]) -> Box | None:
    """The same amount is often a price and the cash paid too. Take the first that is labelled as a total."""
    if not (amount := _AMOUNT.search(total)):
        return None
    in_cents = f"{float(amount[0].replace(',', '')):.2f}"
    boxes = find_regions(amount[0], printed) or find_regions(in_cents, printed)
    boxes.sort(key=lambda box: box.top)
    return next((box for box in boxes if _is_labelled_total(box, printed)), boxes[-1] if boxes else None)


def _is_labelled_total(box: Box, printed: Sequence[Word]) -> bool:
    level = (word for word in printed if box.top <= (word.box.top + word.box.bottom) / 2 <= box.bottom)
    label = " ".join(word.text for word in level if word.box.left < box.left)
    return bool(_TOTAL_LABEL.search(label)) and not _OTHER_LABEL.search(label)
