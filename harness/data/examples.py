"""Turns a dataset's rows into examples: a cheap pass over all of them, then a full one over those chosen."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from datasets import Dataset

from harness.core.errors import HarnessError, blaming
from harness.core.example import Decoding, Example, Failure
from harness.core.golds import DATE_ORDER, Gold, parse_date_order
from harness.core.hashing import digest, unit_hash
from harness.core.media import Media
from harness.core.progress import progress_bar
from harness.data.fields import (
    VIDEO_SUFFIXES,
    Doc,
    Fields,
    Images,
    Unreadable,
    as_answers,
    as_flag,
    as_label,
    as_question,
    as_region,
    as_text,
    as_time,
    as_words,
    iter_docs,
    json_columns,
    require_columns,
)
from harness.data.regions import only_region
from harness.data.splits import assign_groups, take_groups
from harness.data.task import Definition


@dataclass(frozen=True)
class IndexedRow:
    """A question, with just enough to group and choose it."""

    row: int
    id: str
    media: Media | Unreadable
    answers: tuple[str, ...]
    group_value: str
    stratum: str
    columns: Mapping[str, str] = field(default_factory=dict)
    """For the scorer: the conventions of its field."""

    @property
    def image_key(self) -> str:
        """A video's is the same at any time. What cannot be read has one too, so that a limit can keep or drop it."""
        return self.media.sha256 if isinstance(self.media, Media) else digest(self.media.name or self.id)


class ExampleReader:
    def __init__(self, definition: Definition, rows: Dataset, root: Path, group_by: str | None) -> None:
        self._definition = definition
        self._rows = rows
        self._group_by = group_by
        self._images = Images(root)
        self._fields = Fields(definition, rows.column_names)
        named: dict[str, Iterable[str | None]] = {
            "tags": definition.tags,
            "scorer_columns": definition.scorer_columns,
            "group_by": [group_by],
            "stratify_by": [definition.stratify_by],
        }
        for key, names in named.items():
            with blaming(key):
                require_columns(rows, filter(None, names))

    def index(self) -> list[IndexedRow]:
        """Every question. One that has no answer is left out if it is incomplete, or repeats another."""
        found: dict[str, IndexedRow] = {}
        blank: dict[str, IndexedRow] = {}
        with progress_bar("Reading", len(self._rows), "question") as bar:
            for row, doc in enumerate(iter_docs(self._rows)):
                with blaming(f"row {row + 1}"):
                    answers = self._fields.read("doc_to_target", doc, as_answers)
                    entry = self._entry(row, doc, answers) if answers else self._blank(row, doc)
                if entry and not answers:
                    blank.setdefault(entry.id, entry)
                elif entry and (other := found.setdefault(entry.id, entry)) is not entry:
                    raise self._repeated(other, entry)
                bar.update()
        return list((blank | found).values())

    def golds(self, indexed: list[IndexedRow], is_table: bool) -> list[Gold]:
        """A field is named by the tag `field`, or else by its question."""
        found = []
        docs = iter_docs(self._rows.select([entry.row for entry in indexed], keep_in_memory=True))
        for entry, doc in zip(indexed, docs, strict=True):
            with blaming(place := doc["place"] if is_table else f"row {entry.row + 1}"):
                name = as_label(doc["field"]) if "field" in self._definition.tags else ""
                order = parse_date_order(doc[DATE_ORDER]) if doc.get(DATE_ORDER) else ""
                name = name or self._fields.read("doc_to_text", doc, as_question)
                found.append(Gold(place, name, entry.answers, order))
        return found

    def examples(
        self, chosen: list[tuple[str, IndexedRow]], gen_kwargs: Mapping[str, Any]
    ) -> Iterator[Example | Failure]:
        docs = iter_docs(self._rows.select([entry.row for _, entry in chosen], keep_in_memory=True))
        with progress_bar("Preparing", len(chosen), "question") as bar:
            for (group, entry), doc in zip(chosen, docs, strict=True):
                with blaming(f"question {entry.id!r}"):
                    example = self._example(entry, group, doc, gen_kwargs)
                yield example
                bar.update()

    def _blank(self, row: int, doc: Doc) -> IndexedRow | None:
        """A row with no answer need not be a question at all."""
        with suppress(HarnessError):
            entry = self._entry(row, doc, ())
            if isinstance(self._example(entry, "", doc, {}), Example):
                return entry
        return None

    def _entry(self, row: int, doc: Doc, answers: tuple[str, ...]) -> IndexedRow:
        read = self._fields.read
        time = read("doc_to_time", doc, as_time)
        media = _at(time, read("doc_to_visual", doc, self._images.get))
        if self._definition.doc_to_id is None:
            content = media.sha256 if isinstance(media, Media) else None
            moment = () if time is None else (time,)
            name = digest(media.name, content, read("doc_to_text", doc, as_question), answers, *moment)[:16]
        elif not (name := read("doc_to_id", doc, as_text)):
            raise HarnessError("doc_to_id is empty; give every question an id")
        group, stratum = (as_label(doc[key]) if key else "" for key in (self._group_by, self._definition.stratify_by))
        return IndexedRow(row, name, media, answers, group, stratum)

    def _example(self, entry: IndexedRow, group: str, doc: Doc, gen_kwargs: Mapping[str, Any]) -> Example | Failure:
        if isinstance(entry.media, Unreadable):
            return Failure(entry.id, "read", entry.media.cause)
        read, suffix = self._fields.read, self._definition.post_prompt
        question, twin = read("doc_to_text", doc, as_question), read("doc_to_twin", doc, as_question)
        if not question.strip():
            return Failure(entry.id, "read", f"{entry.media.name}: the question is empty")
        length = read("doc_to_max_new_tokens", doc, as_text)
        decoding = self._definition.generation_kwargs.chosen() | ({"max_new_tokens": length} if length else {})
        region, words = read("doc_to_region", doc, as_region), read("doc_to_words", doc, as_words)
        if self._definition.doc_to_region is None and words:
            region = only_region(entry.answers, words)
        return Example(
            id=entry.id,
            group=group,
            media=entry.media,
            question=question + suffix,
            answers=entry.answers,
            decoding=Decoding.parse({**decoding, **gen_kwargs}, "doc_to_max_new_tokens"),
            region=region,
            words=words,
            twin=twin + suffix if twin.strip() else None,
            structured=read("doc_to_structured", doc, as_flag),
            columns={**json_columns(doc, self._definition.scorer_columns), **entry.columns},
            tags={name: as_label(doc[name]) for name in self._definition.tags},
            instruction=suffix,
        )

    def _repeated(self, first: IndexedRow, second: IndexedRow) -> HarnessError:
        rows = f"rows {first.row + 1} and {second.row + 1}"
        if self._definition.doc_to_id is None:
            return HarnessError(f"{rows} repeat one question on one image; remove one, or set doc_to_id")
        return HarnessError(f"{rows} share the id {first.id!r}; doc_to_id must be unique to each question")


def _at(time: float | None, media: Media | Unreadable) -> Media | Unreadable:
    if time is None or isinstance(media, Unreadable):
        return media
    if not media.video:
        raise HarnessError(
            f"doc_to_time gives a time, but {media.name} is no video; leave the time empty, "
            f"or use a Video column or a file that ends in one of {' '.join(VIDEO_SUFFIXES)}"
        )
    return replace(media, until=time)


def choose(indexed: list[IndexedRow], limit: int | None, seed: int) -> list[tuple[str, IndexedRow]]:
    """The questions that the limit keeps, each with its group. Those with no answer come last, and do not count."""
    labelled = [one for one in indexed if one.answers]
    groups = _groups(labelled)
    kept = _within_limit(labelled, groups, limit, seed)
    if len(labelled) == len(indexed):
        return kept
    group_of_image = {one.image_key: group for one, group in zip(labelled, groups, strict=True)}
    return kept + _blanks(indexed, group_of_image, {group for group, _ in kept}, seed)


def _groups(indexed: list[IndexedRow]) -> list[str]:
    return assign_groups([one.image_key for one in indexed], [one.group_value for one in indexed])


def _blanks(
    indexed: list[IndexedRow], group_of_image: Mapping[str, str], kept: set[str], seed: int
) -> list[tuple[str, IndexedRow]]:
    """Those of the `kept` groups, and of the same share of the groups that have no answer at all."""
    pairs = sorted(zip(_groups(indexed), indexed, strict=True), key=lambda pair: (pair[1].image_key, pair[1].id))
    renamed = {group: group_of_image[one.image_key] for group, one in pairs if one.answers}
    wholly_blank = sorted({group for group, _ in pairs} - renamed.keys(), key=lambda name: unit_hash(seed, name))
    share = len(kept) / len(set(group_of_image.values()))
    kept = kept.union(wholly_blank[: round(share * len(wholly_blank))])
    named = ((group_of_image.get(one.image_key) or renamed.get(group, group), one) for group, one in pairs)
    return [(group, one) for group, one in named if group in kept and not one.answers]


def _within_limit(
    indexed: list[IndexedRow], groups: list[str], limit: int | None, seed: int
) -> list[tuple[str, IndexedRow]]:
    """Those of one image are adjacent."""
    strata: dict[str, Counter[str]] = defaultdict(Counter)
    for group, entry in zip(groups, indexed, strict=True):
        strata[entry.stratum][group] += 1
    places = {group: place for place, group in enumerate(take_groups(Counter(groups), limit, seed, strata))}
    kept = (pair for pair in zip(groups, indexed, strict=True) if pair[0] in places)
    return sorted(kept, key=lambda pair: (places[pair[0]], pair[1].image_key, pair[1].id))
