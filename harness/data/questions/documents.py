"""JSON files that say what they are and which version of their format they follow."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from harness.core.errors import HarnessError
from harness.core.files import read_text
from harness.core.schema import Settings, explain

FORMAT_VERSION = 1
MAX_BYTES = 100_000_000


class _Header(BaseModel):
    format: object = None
    format_version: object = None


class Document(Settings):
    format: str
    """Each kind of document has its name as the default."""
    format_version: int = FORMAT_VERSION

    @classmethod
    def read(cls, path: Path) -> Self:
        if path.is_file() and path.stat().st_size > MAX_BYTES:
            raise HarnessError(f"{path} is over the limit of {MAX_BYTES:,} bytes")
        text, kind = read_text(path), cls.model_fields["format"].default
        try:
            header = _Header.model_validate_json(text)
            if header.format != kind:
                raise HarnessError(f"{path} is not a {kind!r} file; its format is {header.format!r:.40}")
            if header.format_version != FORMAT_VERSION:
                raise HarnessError(
                    f"{path} has format_version {header.format_version!r:.20}, and this version of the harness "
                    f"reads only {FORMAT_VERSION}"
                )
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise HarnessError(f"{path}: {explain(error, cls)}") from error
