"""Finding result files, and checking that each agrees with itself."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from harness.core.errors import HarnessError
from harness.core.result import Estimate, Result
from harness.metrics import METRICS, Outcomes, estimate


def load_results(folder: Path | str) -> list[Result]:
    """Every `*.json` under `folder`, or that one file. A file that is not a sound result is an error."""
    folder = Path(folder).expanduser()
    paths = [folder] if folder.is_file() else sorted(_json_files(folder))
    if not paths:
        raise HarnessError(f"{folder} holds no result files; write some with `harness run`")
    return [_read(path) for path in paths]


def outcomes_of(result: Result) -> Outcomes:
    """The result's test rows, which are what its metrics are over."""
    questions = result.questions
    rows = [row for row, split in enumerate(questions.split) if split == "test"]
    return Outcomes(
        [questions.confidence[row] for row in rows],
        [questions.label[row] for row in rows],
        [questions.answered[row] for row in rows],
        [questions.group[row] for row in rows],
        [questions.fold[row] for row in rows],
        None if questions.field is None else [questions.field[row] for row in rows],
    )


def _json_files(folder: Path) -> Iterator[Path]:
    """Hidden names belong to editors and file managers, as in `.ipynb_checkpoints` or `._a.json`."""

    def refuse(error: OSError) -> NoReturn:
        raise HarnessError(
            f"cannot read {error.filename}: {error.strerror}; name a folder that `harness run` wrote to"
        ) from error

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(parent, name) for name in names if name.endswith(".json") and name[0] != ".")


def _read(path: Path) -> Result:
    result = Result.read(path)
    if fault := _fault(result):
        raise HarnessError(f"{path} is a damaged result file: {fault}; remove it, or run it again")
    missing = [name for name in METRICS if name not in result.metrics]
    added = estimate(outcomes_of(result), result.identity.seed, missing) if missing else {}
    metrics = result.metrics | {name: Estimate(**interval._asdict()) for name, interval in added.items()}
    return result.model_copy(update={"metrics": metrics})


def _fault(result: Result) -> str | None:
    questions = result.questions
    columns = (*dict(questions).values(), *result.details.values())
    if len({len(column) for column in columns if column is not None}) > 1:
        return "the columns of its questions differ in length"
    if not all(0 <= value <= 1 for value in (*questions.confidence, *questions.label)):
        return "a confidence or label is outside [0, 1]"
    if result.n != (tested := questions.split.count("test")):
        return f"n is {result.n}, but it holds {tested} test questions"
    return None
