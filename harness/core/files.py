"""Where the harness keeps files, and writes that are never seen half done."""

import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from harness.core.errors import HarnessError


def default_cache_dir() -> Path:
    """$HARNESS_CACHE, else `abstention-harness` in the user's cache folder."""
    if chosen := os.environ.get("HARNESS_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "abstention-harness"


@contextmanager
def atomic_writer(path: Path) -> Iterator[BinaryIO]:
    """A file that appears at `path` only if the block ends without an error."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise HarnessError(
            f"cannot write {path}: {error.strerror or error}; free some space or choose another folder, "
            "then run the command again"
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_atomic(path: Path, content: bytes) -> None:
    with atomic_writer(path) as file:
        file.write(content)


def check_writable(folder: Path) -> None:
    """Fail now, rather than after hours of work."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise HarnessError(f"cannot write in {folder}: {error.strerror}; choose another folder") from error


def shareable_path(path: Path | str) -> str:
    """For files that get published: an absolute path is cut to the working folder, or else to its last part."""
    if not Path(path).is_absolute():
        return str(path)
    inside = Path(path).is_relative_to(Path.cwd())
    return "./" + (Path(path).relative_to(Path.cwd()).as_posix() if inside else Path(path).name)


def as_paths(given: Iterable[Path | str] | Path | str) -> list[Path]:
    """One path may stand for a list, and is never taken apart letter by letter."""
    return [Path(each).expanduser() for each in ([given] if isinstance(given, Path | str) else given)]


def read_text(path: Path) -> str:
    """A UTF-8 file that a user wrote, with or without a byte-order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise HarnessError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise HarnessError(f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8") from error
