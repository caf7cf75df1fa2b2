"""Settles which model runs where. Nothing is loaded until evidence is found missing."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from harness.core.errors import HarnessError
from harness.core.progress import log
from harness.core.schema import Settings
from harness.models.base import Outcome, Visit
from harness.models.checkpoint import resolve_checkpoint
from harness.models.choice import ModelChoice
from harness.models.hardware import choose_device, default_checkpoint
from harness.models.hf.families import FAMILIES

if TYPE_CHECKING:
    from harness.models.hf.engine import Engine

TILED_LONGEST_EDGE = 1024


class HFArguments(Settings):
    pretrained: str | None = None
    revision: str | None = None
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    longest_edge: int | None = Field(None, ge=16)


class HFBackend:
    def __init__(self, choice: ModelChoice, cache_dir: Path) -> None:
        given = HFArguments.parse(choice.model_args, "--model_args")
        self.device = choose_device(choice.device)
        self.batch_size = choice.batch_size
        self.checkpoint = resolve_checkpoint(
            given.pretrained or default_checkpoint(self.device), given.revision, cache_dir
        )
        if self.checkpoint.model_type not in FAMILIES:
            raise HarnessError(f"models of type {self.checkpoint.model_type!r} are not supported")
        self.family = FAMILIES[self.checkpoint.model_type]
        auto_dtype = "bfloat16" if self.device.startswith("cuda") else "float32"
        self.dtype = auto_dtype if given.dtype == "auto" else given.dtype
        self.longest_edge = given.longest_edge or (TILED_LONGEST_EDGE if self.family.tiled else None)
        log.info(
            "Model: %s (%s on %s, longest_edge=%s)", self.name, self.dtype, self.device, self.longest_edge
        )

    @property
    def name(self) -> str:
        return self.checkpoint.name

    def settings(self) -> dict[str, Any]:
        return {
            "backend": "hf",
            "revision": self.checkpoint.revision,
            "dtype": self.dtype,
            "longest_edge": self.longest_edge,
        }

    def arguments(self) -> dict[str, Any]:
        return HFArguments(
            pretrained=self.name,
            revision=self.checkpoint.hub_revision,
            dtype=self.dtype,
            longest_edge=self.longest_edge,
        ).model_dump(exclude_none=True)

    def collect(self, visits: Iterable[Visit]) -> Iterator[list[Outcome]]:
        return self.engine.collect(visits, self.batch_size)

    @cached_property
    def engine(self) -> "Engine":
        from harness.models.hf.loading import load_engine

        log.info("Loading %s", self.name)
        return load_engine(self)
