"""Unpacks archives, and lets no member out of its folder."""

import gzip
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path

from harness.core.errors import HarnessError, one_line
from harness.core.progress import progress_bar

MAX_UNZIPPED_BYTES = 20_000_000_000


class WrongContentError(HarnessError):
    """A file is not what it should be. The message says how, and the caller says which file."""


def unpack_tgz(archive: Path, folder: Path) -> None:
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


def unpack_zip(archive: Path, folder: Path) -> None:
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
