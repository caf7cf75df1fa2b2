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
        self.damaged: set[str] = set()

    def path(self, key: str) -> Path:
        return self.folder / key[:2] / key[2:]

    def get(self, key: str) -> Any | None:
        """The value, or `None` if it is absent or damaged."""
        try:
            return unpack(key, self.path(key).read_bytes())
        except FileNotFoundError:
            return None
        except DamagedEntryError:
            self.damaged.add(key)
            return None
        except OSError as error:
            raise HarnessError(f"cannot read the store {self.folder}: {error.strerror}; check --cache_dir") from error

    def put(self, key: str, value: Any) -> None:
        write_atomic(self.path(key), pack(key, value))
        self.damaged.discard(key)
