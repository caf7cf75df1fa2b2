"""Content-addressed evidence on disk. Each value is one file: a checksum line, then safetensors."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from harness.core.errors import HarnessError
from harness.core.files import write_atomic
from harness.core.needs import Tensors

ENTRY_FORMAT = 1
NO_MODEL = "no model"
_MADE_BY = "made_by"


class EntrySource(NamedTuple):
    """What `harness cache` knows an entry by."""

    model: str
    kind: str


class Store:
    """Writes are atomic and idempotent, so runs may share a store and be killed at any moment."""

    def __init__(self, cache_dir: Path) -> None:
        self.folder = cache_dir / "evidence" / f"v{ENTRY_FORMAT}"
        self._training = cache_dir / "training"
        self.damaged: set[str] = set()
        self.used: set[str] | None = None
        """If it is a set, the key of every entry that is read or written goes in it."""

    def path(self, key: str) -> Path:
        return self.folder / key[:2] / key[2:]

    def training_folder(self, key: str) -> Path:
        """For the checkpoints of the adapter that will be stored under this key."""
        return self._training / key

    def get(self, key: str) -> Tensors | None:
        """Read-only arrays, or `None` if the entry is absent or damaged."""
        try:
            header, _, body = self.read_bytes(key).partition(b"\n")
        except FileNotFoundError:
            return None
        except OSError as error:
            raise HarnessError(f"cannot read the store {self.folder}: {error.strerror}; check --cache_dir") from error
        if header != _header(key, body):
            self.damaged.add(key)
            return None
        tensors = safetensors.numpy.load(body)
        for tensor in tensors.values():
            tensor.flags.writeable = False
        self._note(key)
        return tensors

    def put(self, key: str, tensors: Tensors, source: EntrySource | None = None) -> None:
        arrays = {name: np.asarray(each, order="C") for name, each in tensors.items()}
        body = safetensors.numpy.save(arrays, source and {_MADE_BY: json.dumps(source)})
        self.write_bytes(key, _header(key, body) + b"\n" + body)
        self.damaged.discard(key)
        self._note(key)

    def read_bytes(self, key: str) -> bytes:
        return self.path(key).read_bytes()

    def write_bytes(self, key: str, content: bytes) -> None:
        write_atomic(self.path(key), content)

    def _note(self, key: str) -> None:
        if self.used is not None:
            self.used.add(key)


class MemoryStore(Store):
    """It leaves nothing behind."""

    def __init__(self) -> None:
        super().__init__(Path())
        self._entries: dict[str, bytes] = {}

    def read_bytes(self, key: str) -> bytes:
        if key not in self._entries:
            raise FileNotFoundError(key)
        return self._entries[key]

    def write_bytes(self, key: str, content: bytes) -> None:
        self._entries[key] = content


def source_of(path: Path) -> EntrySource | None:
    """`None` if the entry is damaged, or from a release that did not say."""
    with suppress(ValueError, KeyError, TypeError), path.open("rb") as file:
        file.readline(200)
        header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), 2**24)))
        return EntrySource(*json.loads(header["__metadata__"][_MADE_BY]))
    return None


def _header(key: str, body: bytes) -> bytes:
    """The checksum covers the key, so a sound entry under the wrong name is damaged too."""
    checksum = hashlib.sha256(key.encode())
    checksum.update(body)
    return f"harness-evidence {ENTRY_FORMAT} {checksum.hexdigest()}".encode()
