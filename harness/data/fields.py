"""A dataset's rows as plain dictionaries ("docs"), and a task's `doc_to_*` values read from them and checked."""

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
from harness.core.example import Box, Word
from harness.core.media import Fixed, Media
from harness.data.task import Definition, Function

Doc = Mapping[str, Any]
Getter = Callable[[Doc], Any]
Value = TypeVar("Value")

_PROMPTS = ("doc_to_text", "doc_to_twin")
_NOT_TEXT = ("doc_to_region", "doc_to_words", "doc_to_structured")

_BATCH_ROWS = 256

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".flv")


class Fields:
    """The `doc_to_*` keys of one task, checked against the dataset's columns."""

    def __init__(self, definition: Definition, columns: Sequence[str]) -> None:
        self._getters: dict[str, Getter] = {}
        for key, spec in definition:
            if key.startswith("doc_to_") and spec is not None:
                with blaming(key):
                    self._getters[key] = _compile(key, spec, columns)

    def read(self, key: str, doc: Doc, convert: Callable[[Any], Value]) -> Value:
        """`convert` gets `None` for a key that the task leaves out."""
        try:
            return convert(self._getters[key](doc) if key in self._getters else None)
        except (HarnessError, ValueError) as error:
            raise HarnessError(f"{key}: {one_line(error)}") from error
        except Exception as error:  # from the task's own template or function
            raise HarnessError(f"{key}: {type(error).__name__}: {one_line(error)}") from error


def as_text(value: object) -> str:
    """An empty cell is empty text, never "None" or "nan"."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if not isinstance(value, str | int | float | os.PathLike):
        raise ValueError(f"expected text, not a {type(value).__name__}")
    return str(value)


def as_label(value: object) -> str:
    """A tag or a group's name."""
    return ", ".join(map(as_label, value)) if isinstance(value, list) else "" if value is None else str(value)


def as_flag(value: object) -> bool:
    if not isinstance(value, bool | None):
        raise ValueError(f"expected true or false, not {value!r:.60}")
    return bool(value)


def json_columns(doc: Doc, names: Sequence[str]) -> dict[str, Any]:
    for name in names:
        try:
            json.dumps(doc[name], allow_nan=False)
        except (TypeError, ValueError) as error:
            raise HarnessError(
                f"scorer_columns: {name!r} must hold only text, numbers, lists and objects ({one_line(error)})"
            ) from error
    return {name: doc[name] for name in names}


def as_question(value: Any) -> str:
    """Accents are composed, as the model mostly met them, however the file stored them."""
    return unicodedata.normalize("NFC", as_text(value))


def as_answers(value: object) -> tuple[str, ...]:
    answers = map(as_text, value if isinstance(value, list | tuple) else [value])
    return tuple(answer for answer in answers if answer.strip())


def as_time(value: Any) -> float | None:
    """An empty cell is no time. Rounding undoes the error of a 32-bit column, where 0.7 is 0.69999999."""
    if value is None or (isinstance(value, str | float) and not as_text(value).strip()):
        return None
    with suppress(TypeError, ValueError):
        if not isinstance(value, bool) and 0 <= (seconds := float(value)) < math.inf:
            return abs(round(seconds, 6))
    raise ValueError(f"a time is a number of seconds from the video's start, such as 12.5, not {value!r:.60}")


def as_region(value: Any) -> Box | None:
    return None if value is None or len(value) == 0 else _as_box(value)


def as_words(value: Any) -> tuple[Word, ...]:
    return tuple(map(_as_word, value or ()))


def _as_word(value: Any) -> Word:
    if not isinstance(value, Word | Mapping):
        raise ValueError(f"a word has the keys 'text' and 'box', unlike {value!r:.60}")
    text, box = value if isinstance(value, Word) else (value["text"], value["box"])
    return Word(as_text(text), _as_box(box))


def _as_box(value: Any) -> Box:
    if isinstance(value, list | tuple) and len(value) == 4:
        box = Box(*map(float, value))
        if 0 <= box.left <= box.right <= 1 and 0 <= box.top <= box.bottom <= 1:
            return box
    raise ValueError(f"a box is [left, top, right, bottom] in fractions of the image, not {value!r:.60}")


def _compile(key: str, spec: str | Function, columns: Sequence[str]) -> Getter:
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
    return value if isinstance(value, StrictUndefined) else as_text(value)


def require_columns(dataset: Dataset, names: Iterable[str]) -> None:
    for name in names:
        if name not in dataset.column_names:
            raise unknown_name("column", name, dataset.column_names)


def is_video_name(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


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


@dataclass(frozen=True)
class Unreadable:
    name: str
    cause: str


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
