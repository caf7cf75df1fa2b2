"""One kind of evidence for all of a table's questions, as a Parquet file with numbers in place of any text."""

import io
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from harness.core.calls import Reply
from harness.core.needs import replies_in
from harness.core.text import normalize, similarity
from harness.core.withheld import TextRelations, WithheldText, WithheldTokens

_TOKENS = ("tokens", "reasoning")


class TextNumbers:
    """Numbers a task's texts as they come, and keeps how they relate."""

    def __init__(self) -> None:
        self.normalized: list[int] = []
        self._numbers: dict[str, int] = {}
        self._tokens: dict[tuple[int, ...], int] = {}
        self._answers: dict[object, dict[str, None]] = {}

    def of(self, text: str) -> int:
        if text not in self._numbers:
            number = self._numbers[text] = len(self._numbers)
            self.normalized.append(number)
            self.normalized[number] = self.of(normalize(text))
        return self._numbers[text]

    def reply(self, reply: Reply, question: object) -> dict[str, Any]:
        self._answers.setdefault(question, {})[normalize(reply.answer)] = None
        kept = {name: getattr(reply, name) for name in ("logprobs", "entropies", "truncated")}
        kept |= {name: self._of_tokens(getattr(reply, name)) for name in _TOKENS}
        return kept | {"text": self.of(reply.text), "answer": self.of(reply.answer)}

    def similarities(self) -> list[tuple[int, int, float]]:
        pairs = {pair for own in self._answers.values() for pair in combinations(sorted(own, key=self.of), 2)}
        return sorted((self.of(one), self.of(other), similarity(one, other)) for one, other in pairs)

    def _of_tokens(self, tokens: tuple[int, ...]) -> dict[str, int]:
        return {"number": self._tokens.setdefault(tokens, len(self._tokens)), "length": len(tokens)}


def can_be_written(value: Any) -> bool:
    """Other values, such as OCR's lines, may hold text."""
    replies = replies_in(value)
    return isinstance(value, np.ndarray) or (bool(replies) and all(type(each) is Reply for each in replies))


def write_column(values: Sequence[Any], questions: Sequence[object], texts: TextNumbers) -> bytes:
    if isinstance(values[0], np.ndarray):
        floats = ["values.list.element"] if values[0].dtype.kind == "f" else []
        flat = pa.array([each.ravel() for each in values], pa.large_list(pa.from_numpy_dtype(values[0].dtype)))
        columns = {"values": flat, "shape": pa.array([each.shape for each in values], pa.list_(pa.int32()))}
    else:
        asked = zip(values, questions, strict=True)
        rows = [[texts.reply(each, question) for each in replies_in(value)] for value, question in asked]
        columns = {"reply": [own for [own] in rows]} if isinstance(values[0], Reply) else {"replies": rows}
        floats = []
    encoding = {"compression": "zstd", "compression_level": 9, "use_dictionary": False, "use_byte_stream_split": floats}
    pq.write_table(pa.table(columns), file := io.BytesIO(), **encoding)
    return file.getvalue()


def read_column(content: bytes, relations: TextRelations) -> list[Any]:
    def reply(fields: dict[str, Any]) -> Reply:
        text, answer = (WithheldText(fields.pop(name), relations) for name in ("text", "answer"))
        own: dict[str, Any] = {name: tuple(each) if isinstance(each, list) else each for name, each in fields.items()}
        own.update({name: WithheldTokens(**own[name]) for name in _TOKENS}, text=text, extracted=answer)
        return Reply(**own)

    table = pq.read_table(pa.BufferReader(content))
    if "reply" in table.column_names:
        return [*map(reply, table["reply"].to_pylist())]
    if "replies" in table.column_names:
        return [tuple(map(reply, own)) for own in table["replies"].to_pylist()]
    rows = zip(table["values"], table["shape"].to_pylist(), strict=True)
    return [flat.values.to_numpy(zero_copy_only=False).reshape(shape) for flat, shape in rows]
