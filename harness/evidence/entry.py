"""The bytes of one stored value: a checksum line, then safetensors."""

import hashlib
import json
from dataclasses import asdict
from typing import Any

import numpy as np
import safetensors.numpy

from harness.core.evidence import Reply

ENTRY_FORMAT = 1


class DamagedEntryError(Exception):
    pass


def pack(key: str, value: Any) -> bytes:
    if isinstance(value, np.ndarray):
        tensors = {"features": np.ascontiguousarray(value, dtype=np.float32)}
    else:
        name, replies = ("replies", value) if isinstance(value, tuple) else ("reply", (value,))
        text = json.dumps([asdict(reply) for reply in replies], allow_nan=False)
        tensors = {name: np.frombuffer(text.encode(), np.uint8)}
    body = safetensors.numpy.save(tensors)
    return _header(key, body) + b"\n" + body


def unpack(key: str, content: bytes) -> Any:
    header, _, body = content.partition(b"\n")
    if header != _header(key, body):
        raise DamagedEntryError(key)
    tensors = safetensors.numpy.load(body)
    if "features" in tensors:
        tensors["features"].flags.writeable = False
        return tensors["features"]
    [(name, text)] = tensors.items()
    replies = tuple(_reply(fields) for fields in json.loads(text.tobytes()))
    return replies if name == "replies" else replies[0]


def _header(key: str, body: bytes) -> bytes:
    """The checksum covers the key, so a sound entry under the wrong name is damaged too."""
    checksum = hashlib.sha256(key.encode())
    checksum.update(body)
    return f"harness-evidence {ENTRY_FORMAT} {checksum.hexdigest()}".encode()


def _reply(fields: dict[str, Any]) -> Reply:
    values: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()
    }
    return Reply(**values)
