"""The result file: how one method did on one task with one model."""

import json
import re
from datetime import datetime
from operator import not_
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field, PlainSerializer, ValidationError
from pydantic_core import from_json

from harness.core.errors import HarnessError, one_line
from harness.core.example import Failure, Split
from harness.core.files import read_text, write_atomic
from harness.core.hashing import digest
from harness.core.schema import Settings, explain

RESULT_FORMAT = 4
TRAIN_SIZE, CHOSEN = "train_size", "chosen on validation"
"""Among a result's parameters: the key for `--train_size`, and the value of one that a sweep chose."""
UNNAMED_HARDWARE = "this machine"
"""For work that names no device, such as OCR."""


class Identity(Settings):
    """What was measured. Results that differ in any of this never overwrite each other."""

    model: str
    model_settings: dict[str, Any]
    """The backend, revision, dtype and image settings."""
    task: str
    """With the data folder's name for a local copy, as in `sroie@images`."""
    task_settings: dict[str, Any]
    """The task's version, scorer and decoding, and a digest of its definition."""
    fitted_on: str
    source_settings: dict[str, Any] | None = None
    """For a perturbed or another task: the settings of `fitted_on`, and the fingerprint of its examples."""
    perturbation: str | None = None
    method: str
    parameters: dict[str, Any]
    folds: int
    """1 for the single 6:2:2 split."""
    group_by: str | None
    seed: int
    limit: int | float | None
    seeds: list[int] | None = Field(None, exclude_if=not_)
    """Those of the splits and the fitting, if these were repeated. `seed` then decides only the evidence."""


class TaskDescription(Settings):
    """What a task file tells readers about its data."""

    title: str = ""
    description: str = ""
    license: str = ""
    citation: str = ""


class Fingerprints(Settings):
    examples: str
    """Of the examples and the scorer. Models are compared only when this matches."""
    answers: str
    """Of the shared answers, labels and splits. Methods are ranked together only when this matches."""


class Code(Settings):
    """Which code of the method made a result. That of extraction and scoring is in the task's settings."""

    version: int
    hash: str | None = None
    """Of a plugin's source."""


class Interval(NamedTuple):
    """A metric with its 95% bootstrap interval. All is `None` where it is undefined; the ends also with one group."""

    value: float | None
    low: float | None
    high: float | None


Estimates = dict[str, Annotated[Interval, PlainSerializer(Interval._asdict)]]


class Questions(Settings):
    """One column entry per question. With several folds, each is a test row of the fold that tested it."""

    id: list[str]
    """Hashed, as is `group`; for a user's own data, with a salt that only its images give."""
    group: list[str]
    field: list[str] | None = None
    """The field or kind of question. Format 1 did not record it."""
    split: list[Split]
    fold: list[int]
    label: list[float]
    confidence: list[float]
    answered: list[bool]
    seed: list[int] | None = Field(None, exclude_if=not_)
    """With `--seeds`, each question has a row for each, and the folds are numbered on from one to the next."""


class Fit(Settings):
    """What one fold's fitting saw and chose."""

    threshold: float
    train: int
    validation: int
    diagnostics: dict[str, Any] = {}


class Part(Settings):
    """The questions that share one value of a tag."""

    questions: int
    accuracy: float
    """Over all splits, since the answers were fitted on nothing. This is the benchmark's own score."""
    tested: int
    a_acc: float | None


class Cost(Settings):
    """Per question and beyond its greedy answer, unless said otherwise. `None` was not measured."""

    seconds: float | None
    seconds_spread: float | None
    """The standard deviation over the timed questions."""
    flops: float | None
    peak_bytes: int | None
    timed: int
    """Questions on which the model's part was timed."""
    hardware: str | None
    fit_seconds: float
    """For one fold, fine-tuning included."""
    labels: int
    """Labelled questions that one fold's fitting and threshold use."""

    @property
    def devices(self) -> list[str]:
        """Those that `hardware` names."""
        return [name for name in (self.hardware or "").split(" and ") if name not in ("", UNNAMED_HARDWARE)]


class _ReportedConfig(Settings, extra="ignore"):
    """The settings that reports take apart."""

    tasks: list[str] = []
    perturb: list[str] = []
    train_size: list[float] = []
    data_dir: str | dict[str, str] | None = None
    model_args: dict[str, Any] = {}
    method_args: dict[str, dict[str, Any]] = {}
    sweep: dict[str, dict[str, list[Any]]] = {}


def _readable(config: dict[str, Any]) -> dict[str, Any]:
    _ReportedConfig.model_validate(config)
    return config


class Result(Settings):
    format: int = RESULT_FORMAT
    created: datetime | None = None
    """In UTC. Format 1 recorded neither this nor `code`."""
    code: Code | None = None
    identity: Identity
    fingerprints: Fingerprints
    about: TaskDescription = TaskDescription()
    """Of the task that was tested. Formats 1 to 3 did not record it."""
    role: Literal["method", "control", "bound"]
    """A bound is a floor or the ceiling: shown apart and never ranked."""
    description: str | None = None
    """What the method does, in a plain line."""
    own_answers: bool = False
    """Whether the labels are of the method's own answers, which keeps it out of the ranking."""
    synthetic: bool = False
    n: int
    """Questions tested, counted once for each seed."""
    metrics: Estimates
    """With a perturbation, also `auroc_with_clean`."""
    left_out: int = 0
    """Test questions that lack what the perturbation needs, or whose image the source task was fitted on."""
    cost: Cost | None = None
    quality: dict[Literal["base", "calibrated"], Estimates] = {}
    """Of the answers themselves: the shared ones, and those that the method would rather give."""
    layers: list[float] = []
    """The test A-Acc of each layer's probe alone."""
    breakdown: dict[str, dict[str, Part]] = {}
    """By tag and value, for the task's `report_by` tags."""
    provenance: list[str] = []
    """Who wrote the questions, extracted the answers and judged them, in words."""
    fits: list[Fit]
    failures: list[Failure]
    source_failures: list[str] = []
    """For a perturbed or another task: the ids of the questions that failed on `fitted_on`, and so taught nothing."""
    truncated: int = 0
    """Shared replies, over all splits, that ran into `max_new_tokens`. They are scored as they stand."""
    config: Annotated[dict[str, Any], AfterValidator(_readable)]
    """The settings that repeat this result, as `--config` takes them."""
    versions: dict[str, str]
    questions: Questions
    details: dict[str, list[float]] = {}
    """The method's further columns for those questions."""

    @property
    def lost(self) -> list[str]:
        """The ids of all the questions that a complete run would also have used."""
        return sorted([*(failure.id for failure in self.failures), *self.source_failures])

    @property
    def repeats(self) -> int:
        """The rows that each question has."""
        return len(self.identity.seeds or [0])

    def relative_path(self) -> Path:
        """Other examples, other code and a partial run each get a file of their own."""
        made_by = [self.code.model_dump(), self.lost] if self.code else []
        key = digest(self.identity.model_dump(mode="json"), self.fingerprints.examples, *made_by)[:12]
        name = f"{_slug(self.identity.method)}-{key}.json"
        return folder_of(self.identity.model, self.identity.task) / name

    def write(self, folder: Path) -> Path:
        path = folder / self.relative_path()
        fields = self.model_dump(mode="json").items()
        lines = (f"{json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in fields)
        write_atomic(path, ("{\n" + ",\n".join(lines) + "\n}\n").encode())
        return path

    @classmethod
    def read(cls, path: Path) -> "Result":
        return cls.from_text(read_text(path), str(path))

    @classmethod
    def from_text(cls, text: str, place: str) -> "Result":
        try:
            fields = _parsed(text)
        except (ValueError, RecursionError) as error:
            raise HarnessError(f"{place} is not a result file: {one_line(error)}") from error
        if not isinstance(fields, dict) or not isinstance(fields.get("format"), int):
            raise HarnessError(f"{place} is not a result file: it states no format version")
        if fields["format"] > RESULT_FORMAT:
            raise HarnessError(f"{place} has result format {fields['format']}; upgrade harness to open it")
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise HarnessError(f"{place} is a damaged result file: {explain(error, cls)}") from error


def _parsed(text: str) -> Any:
    """pydantic's parser is faster, and results share its strings. It refuses lone surrogates, which `json` writes."""
    try:
        return from_json(text)
    except ValueError:
        return json.loads(text)


def folder_of(model: str, task: str) -> Path:
    return Path(_slug(model), _slug(task))


def _slug(name: str) -> str:
    return re.sub(r"[^\w.@-]+", "_", name.replace("/", "__")).strip("._")[-100:] or "_"
