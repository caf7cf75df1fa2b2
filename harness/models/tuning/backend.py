"""The stage that holds adapters. It loads a model of its own, so no other evidence ever meets one."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.core.tuning import Adapter, FineTuneJob
from harness.models.base import Backend
from harness.models.hardware import release_memory
from harness.models.requests import ImageRequests, Outcome

if TYPE_CHECKING:
    from harness.models.hf.backend import HFBackend
    from harness.models.hf.encodings import Encodings
    from harness.models.tuning.student import Student


class Tuner(Backend):
    def __init__(self, base: "HFBackend", cache_dir: Path) -> None:
        self.base, self.name, self.cache_dir = base, base.name, cache_dir

    def identity(self) -> dict[str, Any]:
        return self.base.identity()

    def fine_tune(self, course: FineTuneJob, folder: Path) -> Adapter:
        from harness.models.tuning.training import train

        return train(self.student, course, folder)

    def collect(self, visits: Iterable[ImageRequests]) -> Iterator[list[Outcome]]:
        from harness.models.tuning.scoring import collect

        return collect(self.student, visits)

    def close(self) -> None:
        if "encodings" in vars(self):
            vars(self).pop("encodings").close()
        if vars(self).pop("student", None):
            release_memory()

    @cached_property
    def encodings(self) -> "Encodings":
        from harness.models.hf.encodings import Encodings

        return Encodings(self.cache_dir)

    @cached_property
    def student(self) -> "Student":
        from harness.models.chat import Chat
        from harness.models.hf.loading import load_model
        from harness.models.tuning.student import Student

        return Student(load_model(self.base), Chat.load(self.base), self.encodings)
