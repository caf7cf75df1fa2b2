"""The bytes of one stored value: a checksum line, then safetensors."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from harness.core.candidates import Candidate
from harness.core.evidence import Reply
from harness.core.tuning import Adapter

ENTRY_FORMAT = 1
WEIGHT = "weight."

Tensors = dict[str, NDArray[Any]]


class DamagedEntryError(Exception):
    pass


def pack(key: str, value: Any) -> bytes:
    body = safetensors.numpy.save({name: np.ascontiguousarray(each) for name, each in _tensors(value).items()})
    return _header(key, body) + b"\n" + body


def unpack(key: str, content: bytes) -> Any:
    header, _, body = content.partition(b"\n")
    if header != _header(key, body):
        raise DamagedEntryError(key)
    tensors = safetensors.numpy.load(body)
    for tensor in tensors.values():
        tensor.flags.writeable = False
    return _value(tensors)


def _header(key: str, body: bytes) -> bytes:
    """The checksum covers the key, so a sound entry under the wrong name is damaged too."""
    checksum = hashlib.sha256(key.encode())
    checksum.update(body)
    return f"harness-evidence {ENTRY_FORMAT} {checksum.hexdigest()}".encode()


def _tensors(value: Any) -> Tensors:
    match value:
        case np.ndarray():
            return {"features": value.astype(np.float32, copy=False)}
        case dict():
            return {"record": _encoded(value)}
        case Reply():
            return {"reply": _encoded_replies([value])}
        case Adapter():
            about = {"id": value.id, "training": value.training, "seconds": value.seconds}
            return {"adapter": _encoded(about), **{WEIGHT + name: each for name, each in value.weights.items()}}
        case [Candidate() as first, *_]:
            names = ("state",) if first.attention is None else ("state", "attention")
            arrays = {name: np.stack([getattr(each, name) for each in value]) for name in names}
            return {"candidates": _encoded_replies(value), **arrays}
    return {"replies": _encoded_replies(value)}


def _value(tensors: Tensors) -> Any:
    match tensors:
        case {"features": features}:
            return features
        case {"record": text}:
            return _decoded(text)
        case {"reply": text}:
            return Reply(**_reply_fields(text)[0])
        case {"adapter": text, **weights}:
            return Adapter(
                **_decoded(text), weights={name.removeprefix(WEIGHT): each for name, each in weights.items()}
            )
        case {"candidates": text, **arrays}:
            rows = enumerate(_reply_fields(text))
            return tuple(Candidate(**own, **{name: each[row] for name, each in arrays.items()}) for row, own in rows)
    return tuple(Reply(**own) for own in _reply_fields(tensors["replies"]))


def _encoded(value: object) -> NDArray[np.uint8]:
    return np.frombuffer(json.dumps(value, allow_nan=False).encode(), np.uint8)


def _decoded(text: NDArray[Any]) -> Any:
    return json.loads(text.tobytes())


def _encoded_replies(replies: Sequence[Reply]) -> NDArray[np.uint8]:
    """`reasoning` is left out where there is none."""
    names = [field.name for field in fields(Reply)]
    return _encoded(
        [{name: getattr(reply, name) for name in names if name != "reasoning" or reply.reasoning} for reply in replies]
    )


def _reply_fields(text: NDArray[Any]) -> list[dict[str, Any]]:
    return [
        {name: tuple(value) if isinstance(value, list) else value for name, value in reply.items()}
        for reply in _decoded(text)
    ]
