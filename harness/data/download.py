"""Downloads and unpacks into the cache. What lies at a final path is complete and has passed its check."""

import gzip
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx2
from filelock import FileLock, Timeout

from harness.core.errors import HarnessError, one_line
from harness.core.hashing import digest
from harness.core.media import file_hash
from harness.core.progress import log, progress_bar

STALL_SECONDS = 60.0
MAX_UNZIPPED_BYTES = 20_000_000_000
_HUB_CONNECTIONS = 8

Check = Callable[[Path], object]
"""Raises `WrongContentError` unless the file or folder holds what the task needs."""


class WrongContentError(HarnessError):
    """A file is not what it should be. The message says how, and the caller says which file."""


def download_file(url: str, cache_dir: Path, check: Check) -> Path:
    """The cached copy of the file at `url`."""

    def fetch(staging: Path) -> None:
        _receive(url, staging)
        check(staging)

    return _made_once(_folder_for(url, cache_dir) / "file", fetch, url)


def download_archive(url: str, cache_dir: Path, check: Check) -> Path:
    """The cached folder that holds the files of the gzipped tar archive at `url`."""

    def fetch(staging: Path) -> None:
        _receive(url, archive := staging.with_stem("archive"))
        _unpack_tgz(archive, staging)
        check(staging)

    return _made_once(_folder_for(url, cache_dir) / "unpacked", fetch, url)


def unzip(archive: Path, cache_dir: Path) -> Path:
    """The cached folder that holds the files of a local zip archive."""
    target = _folder_for(file_hash(archive), cache_dir) / "unpacked"
    return _made_once(target, partial(_unpack_zip, archive), archive.name)


def download_hub_files(repository: str, names: Sequence[str], revision: str | None = None) -> list[Path]:
    """Single files of a dataset repository, in the Hub's own cache. One that is there costs no request."""
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.utils.tqdm import disable_progress_bars

    cached = {name: try_to_load_from_cache(repository, name, revision=revision, repo_type="dataset") for name in names}
    paths = {name: Path(path) for name, path in cached.items() if isinstance(path, str)}
    if missing := [name for name in cached if name not in paths]:
        log.info("Downloading %d files from %s", len(missing), repository)
        with (
            disable_progress_bars(),
            progress_bar("Downloading", len(missing), "file") as bar,
            ThreadPoolExecutor(_HUB_CONNECTIONS) as pool,
        ):
            for name, path in zip(missing, pool.map(partial(_hub_file, repository, revision), missing), strict=True):
                paths[name] = path
                bar.update()
    return [paths[name] for name in names]


def _hub_file(repository: str, revision: str | None, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, name, repo_type="dataset", revision=revision))
    except Exception as error:  # the library raises many kinds
        raise HarnessError(
            f"cannot download {name} from {repository}: {one_line(error):.300}; "
            "run the command again, or point --data_dir at a local copy"
        ) from error


def _folder_for(url: str, cache_dir: Path) -> Path:
    return cache_dir / "downloads" / digest(url)[:16]


def _made_once(target: Path, make: Callable[[Path], None], url: str) -> Path:
    """`make` fills a path that then becomes `target`. Other runs wait, and a failure names `url`."""
    if target.exists():
        return target
    folder, staging = target.parent, target.with_suffix(".partial")
    try:
        with _locked(folder, url):
            if not target.exists():
                make(staging)
                staging.replace(target)
        return target
    except (httpx2.HTTPError, httpx2.InvalidURL, WrongContentError) as error:
        raise HarnessError(
            f"cannot download {url}: {_cause(error)}; run the command again, or point --data_dir at a local copy"
        ) from error
    except OSError as error:
        raise HarnessError(
            f"cannot write to {folder}: {error.strerror or one_line(error)}; free some space or choose "
            "another --cache_dir, then run the command again"
        ) from error


@contextmanager
def _locked(folder: Path, url: str) -> Iterator[None]:
    """Keeps other runs out of `folder`, and leaves no partial file in it."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "lock")
    try:
        held = lock.acquire(timeout=0)
    except Timeout:
        log.info("Waiting for another run to download %s", url)
        held = lock.acquire()
    with held:
        _remove_partials(folder)  # a killed run had no chance to
        try:
            yield
        finally:
            _remove_partials(folder)


def _remove_partials(folder: Path) -> None:
    for path in list(folder.glob("*.partial")):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def _cause(error: Exception) -> str:
    if isinstance(error, httpx2.HTTPStatusError):
        return f"the server answered {error.response.status_code} {error.response.reason_phrase}"
    if isinstance(error, httpx2.TimeoutException):
        return f"the server sent nothing for {STALL_SECONDS:g} seconds"
    return one_line(error)


def _receive(url: str, path: Path) -> None:
    log.info("Downloading %s", url)
    # Some servers label a .gz file as gzip-encoded, so ask for the bytes as they are and decode nothing.
    headers = {"Accept-Encoding": "identity"}
    with httpx2.stream("GET", url, headers=headers, follow_redirects=True, timeout=STALL_SECONDS) as response:
        response.raise_for_status()
        size = int(response.headers.get("Content-Length", 0)) or None
        with path.open("wb") as file, progress_bar("Downloading", size, "B") as bar:
            for chunk in response.iter_raw():
                bar.update(file.write(chunk))
            file.flush()
            os.fsync(file.fileno())


def _unpack_tgz(archive: Path, folder: Path) -> None:
    folder.mkdir()
    try:
        with (
            archive.open("rb") as packed,
            gzip.open(packed) as stream,
            tarfile.open(fileobj=stream, mode="r|") as members,
            progress_bar("Unpacking", archive.stat().st_size, "B") as bar,
        ):
            for member in members:
                if not member.isdir():
                    _extract(members, member, folder)
                bar.update(packed.tell() - bar.n)
            while stream.read(1 << 20):  # gzip's checksum comes after tar's end mark
                pass
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise WrongContentError(f"not a whole .tgz archive ({one_line(error)})") from error


def _extract(members: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    path = (folder / member.name).resolve()
    inside = folder.resolve() in path.parents
    content = members.extractfile(member) if member.isfile() and inside else None
    if content is None:
        raise WrongContentError(f"the archive's {member.name!r} is not a plain file inside its folder")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        shutil.copyfileobj(content, file)


def _unpack_zip(archive: Path, folder: Path) -> None:
    """`zipfile` keeps every member inside `folder`, writes no links, and stops at a member's stated size."""
    folder.mkdir()
    try:
        with zipfile.ZipFile(archive) as members:
            size = sum(member.file_size for member in members.infolist())
            if size > MAX_UNZIPPED_BYTES:
                raise HarnessError(f"{archive} unpacks to over {MAX_UNZIPPED_BYTES:,} bytes; unpack it yourself")
            with progress_bar("Unpacking", size, "B") as bar:
                for member in members.infolist():
                    members.extract(member, folder)
                    bar.update(member.file_size)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise HarnessError(f"{archive} is not a whole zip archive ({one_line(error)}); get the file again") from error
