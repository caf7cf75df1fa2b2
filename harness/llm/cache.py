"""Every reply that was paid for, one file each."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from harness.core.errors import HarnessError, QuestionError
from harness.core.files import write_atomic

CACHE_FORMAT = 1
"""Raise it when entries change shape, or the same call would now be sent differently."""

Shape = TypeVar("Shape", bound=BaseModel)


class GeminiReply(BaseModel, frozen=True, extra="forbid", defer_build=True):
    version: str
    """The model that answered, in the service's words."""
    text: str
    fault: str | None
    """Why the reply is not whole, if it is not."""

    def read(self, schema: type[Shape]) -> Shape | QuestionError:
        if self.fault:
            return QuestionError(self.fault)
        try:
            return schema.model_validate_json(self.text)
        except ValidationError:  # its message quotes the reply
            return QuestionError("Gemini's reply is not in the shape that was asked for")


class ReplyCache:
    """Unusable replies have a folder of their own, so that deleting it asks those calls again and no others."""

    def __init__(self, cache_dir: Path) -> None:
        self.folder = cache_dir / "gemini" / f"v{CACHE_FORMAT}"
        self.usable, self.unusable = self.folder / "replies", self.folder / "unusable"

    def get(self, key: str) -> GeminiReply | None:
        """The reply, or `None` if it is absent or damaged."""
        for folder in (self.usable, self.unusable):
            try:
                return GeminiReply.model_validate(json.loads(_path(folder, key).read_bytes()))
            except (FileNotFoundError, ValueError):
                continue
            except OSError as error:
                raise HarnessError(f"cannot read {self.folder}: {error.strerror}; check --cache_dir") from error
        return None

    def put(self, key: str, reply: GeminiReply, *, usable: bool) -> None:
        write_atomic(_path(self.usable if usable else self.unusable, key), json.dumps(reply.model_dump()).encode())


def _path(folder: Path, key: str) -> Path:
    return folder / key[:2] / f"{key[2:]}.json"
