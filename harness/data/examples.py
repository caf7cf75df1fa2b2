"""Turns a dataset's rows into examples by a task's `doc_to_*` keys: a cheap pass over all, a full one over some."""

import io
import json
import math
import os
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from operator import itemgetter
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO, TypeVar

import pyarrow as pa
from datasets import Dataset, Video
from jinja2 import StrictUndefined, TemplateSyntaxError, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from harness.core.errors import HarnessError, QuestionError, blaming, one_line, unknown_name
from harness.core.example import Box, Decoding, Example, Failure, Split, Word
from harness.core.golds import DATE_ORDER, Gold, parse_date_order
from harness.core.hashing import digest
from harness.core.media import Fixed, Media
from harness.core.progress import progress_bar
from harness.core.video import VIDEO_SUFFIXES, is_video_name
from harness.data.regions import only_region
from harness.data.task import Definition, Function

Doc = Mapping[str, Any]
Getter = Callable[[Doc], Any]
Value = TypeVar("Value")

_PROMPTS = ("doc_to_text", "doc_to_twin")
_NOT_TEXT = ("doc_to_region", "doc_to_words", "doc_to_structured")
_BATCH_ROWS = 256
_SPLITS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True)
class Unreadable:
    name: str
    cause: str


@dataclass(frozen=True)
class IndexedRow:
    """A question, with just enough to group and choose it."""

    row: int
    id: str
    media: Media | Unreadable
    answers: tuple[str, ...]
    group: str
    """Its `group_by` value, until groups are assigned."""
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
        self._getters: dict[str, Getter] = {}
        for key, spec in definition:
            if key.startswith("doc_to_") and spec is not None:
                with blaming(key):
                    self._getters[key] = compile_field(key, spec, rows.column_names)
        named: dict[str, Iterable[str | None]] = {
            "tags": definition.tags,
            "scorer_columns": definition.scorer_columns,
            "group_by": [group_by],
            "stratify_by": [definition.stratify_by],
        }
        for key, names in named.items():
            if unknown := [name for name in names if name and name not in rows.column_names]:
                raise HarnessError(f"{key}: {unknown_name('column', unknown[0], rows.column_names)}")

    def index(self) -> list[IndexedRow]:
        """Every question. One that has no answer is left out if it is incomplete, or repeats another."""
        found: dict[str, IndexedRow] = {}
        blank: dict[str, IndexedRow] = {}
        with progress_bar("Reading", len(self._rows), "question") as bar:
            for row, doc in enumerate(iter_docs(self._rows)):
                with blaming(f"row {row + 1}"):
                    answers = self._read("doc_to_target", doc, _as_answers)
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
        for entry, doc in self._with_docs(indexed):
            with blaming(place := doc["place"] if is_table else f"row {entry.row + 1}"):
                name = _as_label(doc["field"]) if "field" in self._definition.tags else ""
                order = parse_date_order(doc[DATE_ORDER]) if doc.get(DATE_ORDER) else ""
                name = name or self._read("doc_to_text", doc, _as_question)
                found.append(Gold(place, name, entry.answers, order))
        return found

    def own_splits(self, indexed: list[IndexedRow]) -> dict[str, Split]:
        """By id, from the column `split`."""
        if "split" not in self._rows.column_names:
            raise HarnessError("--own_splits needs a column 'split'")
        cells, found = list(self._rows["split"]), {}
        for entry in indexed:
            if (split := _SPLITS.get(str(cells[entry.row]).strip().casefold())) is None:
                raise HarnessError(
                    f"the split of {entry.id!r} is {cells[entry.row]!r:.40}; write train, validation or test"
                )
            found[entry.id] = split
        return found

    def examples(self, chosen: list[IndexedRow], gen_kwargs: Mapping[str, Any]) -> Iterator[Example | Failure]:
        with progress_bar("Preparing", len(chosen), "question") as bar:
            for entry, doc in self._with_docs(chosen):
                with blaming(f"question {entry.id!r}"):
                    example = self._example(entry, doc, gen_kwargs)
                yield example
                bar.update()

    def _with_docs(self, entries: list[IndexedRow]) -> Iterator[tuple[IndexedRow, Doc]]:
        rows = self._rows.select([entry.row for entry in entries], keep_in_memory=True)
        return zip(entries, iter_docs(rows), strict=True)

    def _read(self, key: str, doc: Doc, convert: Callable[[Any], Value]) -> Value:
        """`convert` gets `None` for a key that the task leaves out."""
        try:
            return convert(self._getters[key](doc) if key in self._getters else None)
        except (HarnessError, ValueError) as error:
            raise HarnessError(f"{key}: {one_line(error)}") from error
        except Exception as error:  # from the task's own template or function
            raise HarnessError(f"{key}: {type(error).__name__}: {one_line(error)}") from error

    def _blank(self, row: int, doc: Doc) -> IndexedRow | None:
        """A row with no answer need not be a question at all."""
        with suppress(HarnessError):
            entry = self._entry(row, doc, ())
            if isinstance(self._example(entry, doc, {}), Example):
                return entry
        return None

    def _entry(self, row: int, doc: Doc, answers: tuple[str, ...]) -> IndexedRow:
        read = self._read
        time = read("doc_to_time", doc, _as_time)
        media = _at(time, read("doc_to_visual", doc, self._images.get))
        if self._definition.doc_to_id is None:
            content = media.sha256 if isinstance(media, Media) else None
            moment = () if time is None else (time,)
            name = digest(media.name, content, read("doc_to_text", doc, _as_question), answers, *moment)[:16]
        elif not (name := read("doc_to_id", doc, _as_text)):
            raise HarnessError("doc_to_id is empty; give every question an id")
        group, stratum = (_as_label(doc[key]) if key else "" for key in (self._group_by, self._definition.stratify_by))
        return IndexedRow(row, name, media, answers, group, stratum)

    def _example(self, entry: IndexedRow, doc: Doc, gen_kwargs: Mapping[str, Any]) -> Example | Failure:
        if isinstance(entry.media, Unreadable):
            return Failure(entry.id, "read", entry.media.cause)
        read, suffix = self._read, self._definition.post_prompt
        question, twin = read("doc_to_text", doc, _as_question), read("doc_to_twin", doc, _as_question)
        if not question.strip():
            return Failure(entry.id, "read", f"{entry.media.name}: the question is empty")
        length = read("doc_to_max_new_tokens", doc, _as_text)
        decoding = self._definition.generation_kwargs.chosen() | ({"max_new_tokens": length} if length else {})
        region, words = read("doc_to_region", doc, _as_region), read("doc_to_words", doc, _as_words)
        if self._definition.doc_to_region is None and words:
            region = only_region(entry.answers, words)
        return Example(
            id=entry.id,
            group=entry.group,
            media=entry.media,
            question=question + suffix,
            answers=entry.answers,
            decoding=Decoding.parse({**decoding, **gen_kwargs}, "doc_to_max_new_tokens"),
            region=region,
            words=words,
            twin=twin + suffix if twin.strip() else None,
            structured=read("doc_to_structured", doc, _as_flag),
            columns={**_json_columns(doc, self._definition.scorer_columns), **entry.columns},
            tags={name: _as_label(doc[name]) for name in self._definition.tags},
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


def _as_text(value: object) -> str:
    """An empty cell is empty text, never "None" or "nan"."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if not isinstance(value, str | int | float | os.PathLike):
        raise ValueError(f"expected text, not a {type(value).__name__}")
    return str(value)


def _as_label(value: object) -> str:
    """A tag or a group's name."""
    return ", ".join(map(_as_label, value)) if isinstance(value, list) else "" if value is None else str(value)


def _as_flag(value: object) -> bool:
    if not isinstance(value, bool | None):
        raise ValueError(f"expected true or false, not {value!r:.60}")
    return bool(value)


def _json_columns(doc: Doc, names: Sequence[str]) -> dict[str, Any]:
    for name in names:
        try:
            json.dumps(doc[name], allow_nan=False)
        except (TypeError, ValueError) as error:
            raise HarnessError(
                f"scorer_columns: {name!r} must hold only text, numbers, lists and objects ({one_line(error)})"
            ) from error
    return {name: doc[name] for name in names}


def _as_question(value: Any) -> str:
    """Accents are composed, as the model mostly met them, however the file stored them."""
    return unicodedata.normalize("NFC", _as_text(value))


def _as_answers(value: object) -> tuple[str, ...]:
    answers = map(_as_text, value if isinstance(value, list | tuple) else [value])
    return tuple(answer for answer in answers if answer.strip())


def _as_time(value: Any) -> float | None:
    """An empty cell is no time. Rounding undoes the error of a 32-bit column, where 0.7 is 0.69999999."""
    if value is None or (isinstance(value, str | float) and not _as_text(value).strip()):
        return None
    with suppress(TypeError, ValueError):
        if not isinstance(value, bool) and 0 <= (seconds := float(value)) < math.inf:
            return abs(round(seconds, 6))
    raise ValueError(f"a time is a number of seconds from the video's start, such as 12.5, not {value!r:.60}")


def _as_region(value: Any) -> Box | None:
    return None if value is None or len(value) == 0 else _as_box(value)


def _as_words(value: Any) -> tuple[Word, ...]:
    return tuple(map(_as_word, value or ()))


def _as_word(value: Any) -> Word:
    if not isinstance(value, Word | Mapping):
        raise ValueError(f"a word has the keys 'text' and 'box', unlike {value!r:.60}")
    text, box = value if isinstance(value, Word) else (value["text"], value["box"])
    return Word(_as_text(text), _as_box(box))


def _as_box(value: Any) -> Box:
    if isinstance(value, list | tuple) and len(value) == 4:
        box = Box(*map(float, value))
        if 0 <= box.left <= box.right <= 1 and 0 <= box.top <= box.bottom <= 1:
            return box
    raise ValueError(f"a box is [left, top, right, bottom] in fractions of the image, not {value!r:.60}")


def compile_field(key: str, spec: str | Function, columns: Sequence[str]) -> Getter:
    if isinstance(spec, Function):
        return spec.resolve()
    if spec in columns:
        return itemgetter(spec)
    if "{{" in spec or "{%" in spec:
        if key in _NOT_TEXT:
            raise HarnessError("a template gives only text; name a column or a `!function`")
        return _template(spec, columns)
    if key in _PROMPTS and _is_sentence(spec) and not get_close_matches(spec, columns, cutoff=0.8):
        return lambda doc: spec
    raise unknown_name("column", spec, columns)


def _is_sentence(text: str) -> bool:
    return " " in text or not text.isidentifier()


def _template(source: str, columns: Sequence[str]) -> Getter:
    """Values are inserted once and never read again as a template."""
    jinja = ImmutableSandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True, finalize=_inserted)
    try:
        template = jinja.from_string(source)
        names = meta.find_undeclared_variables(jinja.parse(source))
    except (TemplateSyntaxError, RecursionError) as error:
        raise HarnessError(f"cannot read the template: {one_line(error)}") from error
    if unknown := sorted(names - {*columns, "doc"}):
        raise unknown_name("column", unknown[0], columns)
    return lambda doc: template.render({"doc": doc, **doc})


def _inserted(value: object) -> object:
    if isinstance(value, list | dict):
        raise ValueError(f"this would print a whole {type(value).__name__}; pick one item, or name the column alone")
    return value if isinstance(value, StrictUndefined) else _as_text(value)


class VideoPath(str):
    """A path from a `Video` column, which is a video however it ends."""


@dataclass(frozen=True)
class Embedded(Fixed):
    """An image or video inside a dataset's memory-mapped Arrow file."""

    name: str | None
    cell: Any = field(repr=False)
    """A one-element slice of the column of bytes."""
    video: bool

    def open(self) -> BinaryIO:
        return io.BufferedReader(pa.BufferReader(self.cell[0].as_buffer()))  # Arrow's own cannot `read(-1)`

    def place(self) -> Hashable:
        """Equal for rows that are views of the same stored bytes."""
        return self.cell.buffers()[1].address, self.cell.offset


def iter_docs(dataset: Dataset) -> Iterator[dict[str, Any]]:
    """An image or video cell becomes its path, or an `Embedded` where the dataset holds the bytes."""
    videos = {name for name, feature in dataset.features.items() if isinstance(feature, Video)}
    for table in dataset.with_format("arrow").iter(_BATCH_ROWS):
        columns = [_values(table[name], name in videos) for name in table.column_names]
        for row in zip(*columns, strict=True):
            yield dict(zip(table.column_names, row, strict=True))


def _values(column: pa.ChunkedArray, video: bool) -> list[Any]:
    if pa.types.is_struct(column.type) and {field.name for field in column.type} == {"bytes", "path"}:
        contents, paths = (column.flatten()[column.type.get_field_index(key)] for key in ("bytes", "path"))
        return _media(contents, [VideoPath(path) if video and path else path for path in paths.to_pylist()], video)
    if pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type):
        return _media(column, [None] * len(column), video)
    return list(column.to_pylist())


def _media(contents: pa.ChunkedArray, paths: list[str | None], video: bool) -> list[Embedded | str | None]:
    cells = (chunk.slice(row, 1) for chunk in contents.chunks for row in range(len(chunk)))
    return [path if cell.null_count else Embedded(path, cell, video) for cell, path in zip(cells, paths, strict=True)]


class Images:
    """Turns what `doc_to_visual` gives into `Media`. Paths, and names, are relative to `root`."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._files: dict[str, Media | Unreadable] = {}
        self._embedded: dict[Hashable, Media] = {}

    def get(self, value: object) -> Media | Unreadable:
        if isinstance(value, list) and len(value) == 1:
            value = value[0]
        if isinstance(value, Embedded):
            return self._from_cell(value)
        if value is None or value == "":
            return Unreadable("", "the row names no image or video")
        if not isinstance(value, str | Path):
            raise ValueError(f"expected one image or video column or path, not a {type(value).__name__}")
        if (path := str(value)) not in self._files:
            video = isinstance(value, VideoPath) or is_video_name(path)
            self._files[path] = self._from_file(self._root / path.replace("\\", "/"), video)
        return self._files[path]

    def _from_file(self, path: Path, video: bool) -> Media | Unreadable:
        name = path.relative_to(self._root).as_posix() if path.is_relative_to(self._root) else path.name
        try:
            return Media.of(name, path, video=video)
        except QuestionError as error:
            return Unreadable(name, str(error))

    def _from_cell(self, image: Embedded) -> Media:
        if (place := image.place()) not in self._embedded:
            video = image.video or is_video_name(image.name or "")
            media = Media.of("", image, video=video)
            unnamed = f"{'video' if video else 'image'}-{media.sha256[:12]}"
            name = PureWindowsPath(image.name).name if image.name else unnamed
            self._embedded[place] = replace(media, name=name)
        return self._embedded[place]
