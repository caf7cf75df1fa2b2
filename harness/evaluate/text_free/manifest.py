"""What a bundle with no text says about its model, tasks and tables."""

from typing import Any, Literal

from pydantic import Field, model_validator

from harness.core.example import Failure, Split
from harness.core.files import default_cache_dir, shareable_path
from harness.core.schema import Settings
from harness.evaluate.bundle import DescribedModel
from harness.evaluate.bundle_file import BUNDLE_FORMAT, BundleFile, bundles_in
from harness.evaluate.dataset import TableFacts


class TextFreeQuestion(Settings):
    id: str
    group: str = Field(pattern="^[0-9a-f]+$")
    """These two are hashed as in results."""
    text: int
    tags: dict[str, str]
    label: float


class TextFreeTable(Settings):
    """A task's clean questions, or those under one perturbation."""

    perturbation: str | None
    left_out: int
    facts: TableFacts
    failures: list[Failure]
    questions: list[TextFreeQuestion]
    costs: dict[str, list[Any]]
    """The measurements of each kind of evidence that it holds, by `need_key`."""


class TextFreeTask(Settings):
    about: dict[str, Any]
    splits: list[dict[str, Split]]
    tables: list[TextFreeTable]

    @model_validator(mode="after")
    def _has_each_split(self) -> "TextFreeTask":
        groups = {each.group for table in self.tables for each in table.questions}
        if not (self.tables and self.splits and all(groups <= own.keys() for own in self.splits)):
            raise ValueError("a question has no split")
        return self


class TextFreeManifest(Settings):
    format: int = BUNDLE_FORMAT
    text: Literal[False] = False
    config: dict[str, Any]
    model: DescribedModel
    served_as: dict[str, str]
    """By `need_key`, the kinds whose values are another's."""
    tasks: dict[str, TextFreeTask]
    normalized: list[int]
    similarities: list[tuple[int, int, float]]
    """These two are the `TextRelations`."""


def read_manifest(file: BundleFile) -> TextFreeManifest:
    return TextFreeManifest.parse(file.manifest, f"the bundle {file.path} is damaged")


def tables_in(name: str) -> dict[str, str]:
    """The path of each table's bundle, by the fingerprint of its answers. `name` may be a folder of bundles."""
    files = [*map(BundleFile, bundles_in(name, default_cache_dir()))]
    return {
        table.facts.fingerprints.answers: shareable_path(file.path)
        for file in files
        if not file.has_text
        for task in read_manifest(file).tasks.values()
        for table in task.tables
    }
