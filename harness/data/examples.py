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
from harness.data.docs import iter_docs, require_columns
from harness.data.fields import (
    Doc,
    Fields,
    as_answers,
    as_flag,
    as_label,
    as_question,
    as_region,
    as_text,
    as_time,
    as_words,
    json_columns,
)
from harness.data.images import VIDEO_SUFFIXES, Images, Unreadable
from harness.data.regions import only_region
from harness.data.splits import assign_groups, take_groups
from harness.data.task import Definition


@dataclass(frozen=True)
class Candidate:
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

    def candidates(self) -> list[Candidate]:
        """Every question. One that has no answer is left out if it is incomplete, or repeats another."""
        found: dict[str, Candidate] = {}
        blank: dict[str, Candidate] = {}
        with progress_bar("Reading", len(self._rows), "question") as bar:
            for row, doc in enumerate(iter_docs(self._rows)):
                with blaming(f"row {row + 1}"):
                    answers = self._fields.read("doc_to_target", doc, as_answers)
                    candidate = self._candidate(row, doc, answers) if answers else self._blank(row, doc)
                if candidate and not answers:
                    blank.setdefault(candidate.id, candidate)
                elif candidate and (other := found.setdefault(candidate.id, candidate)) is not candidate:
                    raise self._repeated(other, candidate)
                bar.update()
        return list((blank | found).values())

    def golds(self, candidates: list[Candidate], is_table: bool) -> list[Gold]:
        """A field is named by the tag `field`, or else by its question."""
        found = []
        docs = iter_docs(self._rows.select([candidate.row for candidate in candidates], keep_in_memory=True))
        for candidate, doc in zip(candidates, docs, strict=True):
            with blaming(place := doc["place"] if is_table else f"row {candidate.row + 1}"):
                name = as_label(doc["field"]) if "field" in self._definition.tags else ""
                order = parse_date_order(doc[DATE_ORDER]) if doc.get(DATE_ORDER) else ""
                name = name or self._fields.read("doc_to_text", doc, as_question)
                found.append(Gold(place, name, candidate.answers, order))
        return found

    def examples(
        self, chosen: list[tuple[str, Candidate]], gen_kwargs: Mapping[str, Any]
    ) -> Iterator[Example | Failure]:
        docs = iter_docs(self._rows.select([candidate.row for _, candidate in chosen], keep_in_memory=True))
        with progress_bar("Preparing", len(chosen), "question") as bar:
            for (group, candidate), doc in zip(chosen, docs, strict=True):
                with blaming(f"question {candidate.id!r}"):
                    example = self._example(candidate, group, doc, gen_kwargs)
                yield example
                bar.update()

    def _blank(self, row: int, doc: Doc) -> Candidate | None:
        """A row with no answer need not be a question at all."""
        with suppress(HarnessError):
            candidate = self._candidate(row, doc, ())
            if isinstance(self._example(candidate, "", doc, {}), Example):
                return candidate
        return None

    def _candidate(self, row: int, doc: Doc, answers: tuple[str, ...]) -> Candidate:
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
        return Candidate(row, name, media, answers, group, stratum)

    def _example(self, candidate: Candidate, group: str, doc: Doc, gen_kwargs: Mapping[str, Any]) -> Example | Failure:
        if isinstance(candidate.media, Unreadable):
            return Failure(candidate.id, "read", candidate.media.cause)
        read, suffix = self._fields.read, self._definition.post_prompt
        question, twin = read("doc_to_text", doc, as_question), read("doc_to_twin", doc, as_question)
        if not question.strip():
            return Failure(candidate.id, "read", f"{candidate.media.name}: the question is empty")
        length = read("doc_to_max_new_tokens", doc, as_text)
        decoding = self._definition.generation_kwargs.chosen() | ({"max_new_tokens": length} if length else {})
        region, words = read("doc_to_region", doc, as_region), read("doc_to_words", doc, as_words)
        if self._definition.doc_to_region is None and words:
            region = only_region(candidate.answers, words)
        return Example(
            id=candidate.id,
            group=group,
            media=candidate.media,
            question=question + suffix,
            answers=candidate.answers,
            decoding=Decoding.parse({**decoding, **gen_kwargs}, "doc_to_max_new_tokens"),
            region=region,
            words=words,
            twin=twin + suffix if twin.strip() else None,
            structured=read("doc_to_structured", doc, as_flag),
            columns={**json_columns(doc, self._definition.scorer_columns), **candidate.columns},
            tags={name: as_label(doc[name]) for name in self._definition.tags},
            instruction=suffix,
        )

    def _repeated(self, first: Candidate, second: Candidate) -> HarnessError:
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


def choose(candidates: list[Candidate], limit: int | None, seed: int) -> list[tuple[str, Candidate]]:
    """The questions that the limit keeps, each with its group. Those with no answer come last, and do not count."""
    labelled = [one for one in candidates if one.answers]
    groups = _groups(labelled)
    kept = _within_limit(labelled, groups, limit, seed)
    if len(labelled) == len(candidates):
        return kept
    group_of_image = {one.image_key: group for one, group in zip(labelled, groups, strict=True)}
    return kept + _blanks(candidates, group_of_image, {group for group, _ in kept}, seed)


def _groups(candidates: list[Candidate]) -> list[str]:
    return assign_groups([one.image_key for one in candidates], [one.group_value for one in candidates])


def _blanks(
    candidates: list[Candidate], group_of_image: Mapping[str, str], kept: set[str], seed: int
) -> list[tuple[str, Candidate]]:
    """Those of the `kept` groups, and of the same share of the groups that have no answer at all."""
    pairs = sorted(zip(_groups(candidates), candidates, strict=True), key=lambda pair: (pair[1].image_key, pair[1].id))
    renamed = {group: group_of_image[one.image_key] for group, one in pairs if one.answers}
    wholly_blank = sorted({group for group, _ in pairs} - renamed.keys(), key=lambda name: unit_hash(seed, name))
    share = len(kept) / len(set(group_of_image.values()))
    kept = kept.union(wholly_blank[: round(share * len(wholly_blank))])
    named = ((group_of_image.get(one.image_key) or renamed.get(group, group), one) for group, one in pairs)
    return [(group, one) for group, one in named if group in kept and not one.answers]


def _within_limit(
    candidates: list[Candidate], groups: list[str], limit: int | None, seed: int
) -> list[tuple[str, Candidate]]:
    """Those of one image are adjacent."""
    strata: dict[str, Counter[str]] = defaultdict(Counter)
    for group, candidate in zip(groups, candidates, strict=True):
        strata[candidate.stratum][group] += 1
    places = {group: place for place, group in enumerate(take_groups(Counter(groups), limit, seed, strata))}
    kept = (pair for pair in zip(groups, candidates, strict=True) if pair[0] in places)
    return sorted(kept, key=lambda pair: (places[pair[0]], pair[1].image_key, pair[1].id))
