"""One split of a Hub repository, downloaded or from a local copy."""

from pathlib import Path

from datasets import Dataset

from harness.core.errors import HarnessError
from harness.core.schema import Settings
from harness.data import Task, Where
from harness.data.sources import load_rows, metadata_files
from harness.data.task import Definition


class Hub(Settings):
    """The `dataset_kwargs` of a benchmark that also reads its authors' own files."""

    repository: str
    config: str | None = None
    split: str
    revision: str | None = None

    def rows(self, where: Where, own_files: str) -> Dataset:
        """`own_files` describes the other layout, for the error about a folder that is in neither."""
        if where.data_dir is None:
            pinned = {"revision": self.revision} if self.revision else {}
            return self._load(where, dataset_path=self.repository, dataset_name=self.config, dataset_kwargs=pinned)
        if shards := self._shards(where.data_dir):
            return self._load(where, dataset_path="parquet", dataset_kwargs={"data_files": {self.split: shards}})
        if metadata_files(where.data_dir):
            return self._load(where)
        raise HarnessError(
            f"--data_dir {where.data_dir} must hold {own_files}, "
            f"or the {self.split}-*.parquet files of the Hub's {self.repository}"
        )

    def _shards(self, folder: Path) -> str | None:
        """The pattern of this split's files alone: the repository's other parts are gigabytes."""
        patterns = (f"{inside}{self.split}-*.parquet" for inside in (f"{self.config or 'data'}/", "data/", ""))
        return next((pattern for pattern in patterns if any(folder.glob(pattern))), None)

    def _load(self, where: Where, **source: object) -> Dataset:
        """As for a task file that names this source. Its other keys play no part in loading."""
        unused = dict.fromkeys(("task", "doc_to_visual", "doc_to_text", "doc_to_target"), "rows")
        definition = Definition.parse({**unused, **source, "test_split": self.split}, "dataset_kwargs")
        return load_rows(Task(Path(__file__), definition), where)[0]
