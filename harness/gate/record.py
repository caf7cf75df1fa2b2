"""A gate on disk: `gate.json`, and a folder with the fitted method."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import Field

from harness.core.errors import HarnessError, one_line, unknown_name
from harness.core.evidence import GREEDY
from harness.core.example import Decoding
from harness.core.files import read_text, write_atomic
from harness.core.hashing import digest
from harness.core.method import Method
from harness.core.registry import find_methods
from harness.core.schema import Settings
from harness.scoring import extraction

GATE_FORMAT = 1
MAX_FIELDS = 50
"""A gate with more questions than this is for free-form ones, and asks none by default."""
GATE_FILE = "gate.json"
METHOD_FILES = ("method.json", "method.safetensors")


class Question(Settings):
    field: str
    """A table's heading, a task's `field` tag, or else the question."""
    text: str
    """Without the instruction."""
    instruction: str
    decoding: Decoding
    structured: bool


class Tally(Settings):
    """On the calibration documents."""

    answers: int
    accepted: int
    errors: int
    """Among those accepted."""


class Certificate(Settings):
    max_error: float
    confidence: float
    per_field: bool
    thresholds: dict[str, float | None]
    """By field. With `None`, none of its answers is accepted."""
    documents: dict[str, int]
    """How many were for training, selection and calibration."""
    fields: dict[str, Tally]
    grouped_by: str | None
    """The column whose groups stood for documents."""
    blanks: int
    """Questions with no gold answer, on which any answer counted as wrong."""
    failures: int
    task: str
    scorer: str


class Model(Settings):
    name: str
    settings: dict[str, Any]
    flags: dict[str, Any]


class Contents(Settings):
    model: Model
    questions: list[Question]
    recipe: dict[str, Any]
    """As `recipe_of` gave it."""
    certificate: Certificate
    reference: dict[str, list[float]]
    """Quantiles of the calibration confidences, by field if there are few."""
    versions: dict[str, str]


class Record(Contents):
    format: int = GATE_FORMAT
    method: str
    method_digest: str = Field(pattern=r"^[0-9a-f]{16}$")


def recipe_of(method: Method) -> dict[str, Any]:
    """The versions of all the code that stands between the model and a confidence."""
    kinds = {need.kind: need.version for need in (GREEDY, *method.needs())}
    return {"extraction": extraction.VERSION, "method": method.version, "evidence": kinds}


def check_place(folder: Path) -> None:
    if folder.is_file() or (folder.is_dir() and not (folder / GATE_FILE).exists() and _foreign(folder)):
        raise HarnessError(f"{folder} holds something else than a gate; name a new folder with --output_path")


def write_gate(folder: Path, contents: Contents, method: Method) -> None:
    """`gate.json` comes last and names its method's folder, so an earlier gate is whole until the new one is."""
    with tempfile.TemporaryDirectory() as scratch:
        method.save(Path(scratch))
        record = Record(**dict(contents), method=method.name, method_digest=_digest(Path(scratch)))
        for name in METHOD_FILES:
            write_atomic(_method_folder(folder, record) / name, Path(scratch, name).read_bytes())
    write_atomic(folder / GATE_FILE, record.model_dump_json(indent=2).encode() + b"\n")
    for earlier in _method_folders(folder) - {_method_folder(folder, record)}:
        shutil.rmtree(earlier)


def read_gate(folder: Path, include_path: Iterable[Path | str]) -> tuple[Record, Method]:
    try:
        fields = json.loads(read_text(folder / GATE_FILE))
        if fields["format"] > GATE_FORMAT:
            raise HarnessError(f"{folder} has gate format {fields['format']}; upgrade harness to open it")
        record = Record.parse(fields, f"{folder / GATE_FILE} is damaged")
        found = _digest(_method_folder(folder, record))
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise HarnessError(f"{folder} is not a whole gate ({one_line(error)}); copy or fit it again") from error
    if found != record.method_digest:
        raise HarnessError(f"the method in {folder} is not the one that was certified; copy or fit the gate again")
    if record.method not in (known := find_methods(include_path)):
        raise HarnessError(f"{unknown_name('method', record.method, known)}; install it, or give --include_path")
    method = known[record.method].load(_method_folder(folder, record))
    if changed := [name for name, value in recipe_of(method).items() if record.recipe.get(name) != value]:
        raise HarnessError(f"the {changed[0]} code has changed since {folder} was certified; fit the gate again")
    return record, method


def _method_folder(folder: Path, record: Record) -> Path:
    return folder / f"method-{record.method_digest}"


def _method_folders(folder: Path) -> set[Path]:
    return set(folder.glob("method-" + "[0-9a-f]" * 16))


def _foreign(folder: Path) -> set[Path]:
    return set(folder.glob("[!.]*")) - _method_folders(folder)


def _digest(folder: Path) -> str:
    return digest([hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in METHOD_FILES])[:16]
