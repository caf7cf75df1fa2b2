"""Content-addressed evidence on disk, one file per value."""

from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError
from harness.core.files import write_atomic
from harness.evidence.entry import ENTRY_FORMAT, DamagedEntryError, pack, unpack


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

    def get(self, key: str) -> Any | None:
        """The value, or `None` if it is absent or damaged."""
        try:
            value = unpack(key, self.read_bytes(key))
        except FileNotFoundError:
            return None
        except DamagedEntryError:
            self.damaged.add(key)
            return None
        except OSError as error:
            raise HarnessError(f"cannot read the store {self.folder}: {error.strerror}; check --cache_dir") from error
        self._note(key)
        return value

    def read_bytes(self, key: str) -> bytes:
        return self.path(key).read_bytes()

    def put(self, key: str, value: Any) -> None:
        write_atomic(self.path(key), pack(key, value))
        self.damaged.discard(key)
        self._note(key)

    def _note(self, key: str) -> None:
        if self.used is not None:
            self.used.add(key)
