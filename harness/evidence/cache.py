"""`harness cache`: what the cache folder holds, by model, kind and age."""

import re
import shutil
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from harness.core.errors import HarnessError, unknown_name
from harness.evidence.store import NO_MODEL, EntrySource, source_of

UNKNOWN = EntrySource("unknown", "unknown")
"""Evidence that an earlier release stored does not say what it is."""
FOLDERS = {
    "datasets": r"[0-9a-f]{16}|.+___.+",
    "downloads": r"[0-9a-f]{16}",
    "task_images": r"[0-9a-f]{64}\.png",
    "ocr": r"[0-9a-f]{64}\.json",
    "training": r"[0-9a-f]{64}",
    "gemini": r"v\d+",
}
"""Each is a kind of its own, with the names that the harness writes in it. Any other file there is the user's."""
PAID = "gemini"
"""It is removed only by name."""


class CacheEntry(NamedTuple):
    source: EntrySource
    path: Path
    size: int
    written: float


def find_entries(
    folder: Path, models: Sequence[str] = (), kinds: Sequence[str] = (), older_than: float | None = None
) -> list[CacheEntry]:
    """A model goes by its whole name or by its last part. `older_than` is in seconds."""
    entries = list(_entries(folder))
    names = {own: {own, own.rpartition("/")[2]} for own in {each.source.model for each in entries}}
    present = {
        "model": (models, set[str]().union(*names.values())),
        "kind": (kinds, {each.source.kind for each in entries}),
    }
    for what, (asked, known) in present.items():
        if stray := [name for name in asked if name not in known]:
            raise unknown_name(what, stray[0], known)
    newest = time.time() - older_than if older_than is not None else float("inf")
    return [
        each
        for each in entries
        if (not models or names[each.source.model] & {*models})
        and (not kinds or each.source.kind in kinds)
        and each.written <= newest
    ]


def summarise(entries: Iterable[CacheEntry]) -> list[dict[str, Any]]:
    grouped = defaultdict(list)
    for each in entries:
        grouped[each.source].append(each)
    return [
        source._asdict()
        | {"entries": len(own), "bytes": sum(each.size for each in own)}
        | {
            name: f"{datetime.fromtimestamp(pick(each.written for each in own)):%Y-%m-%d}"
            for name, pick in (("oldest", min), ("newest", max))
        }
        for source, own in sorted(grouped.items())
    ]


def remove(entries: Iterable[CacheEntry]) -> None:
    """A dataset or a training that loses some of its files loses them all, so that it is made again."""
    for each in entries:
        try:
            shutil.rmtree(each.path) if each.path.is_dir() and not each.path.is_symlink() else each.path.unlink(True)
        except OSError as error:
            raise HarnessError(f"cannot remove {each.path}: {error.strerror}") from error


def _entries(folder: Path) -> Iterator[CacheEntry]:
    for pattern in ("evidence/v*/??/" + "?" * 62, "gates/*/evidence/v*/??/" + "?" * 62):
        for path in folder.glob(pattern):
            with suppress(FileNotFoundError):
                yield CacheEntry(source_of(path) or UNKNOWN, path, (status := path.stat()).st_size, status.st_mtime)
    for path in (path for kind in FOLDERS for path in folder.glob(f"{kind}/*")):
        if re.fullmatch(FOLDERS[path.parent.name], path.name):
            files = [own.lstat() for own in (path, *path.rglob("*")) if not own.is_dir()] or [path.lstat()]
            size, written = sum(own.st_size for own in files), max(own.st_mtime for own in files)
            yield CacheEntry(EntrySource(NO_MODEL, path.parent.name), path, size, written)
