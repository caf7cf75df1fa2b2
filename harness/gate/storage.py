"""A gate on disk: `gate.json` and its fitted method, what the certificate rests on, and how to fit it again."""

import hashlib
import json
import os
import shlex
import shutil
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from operator import not_
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from harness.core.errors import HarnessError, one_line, unknown_name
from harness.core.example import Prompt
from harness.core.files import default_cache_dir, read_text, write_atomic
from harness.core.hashing import code_hash, digest
from harness.core.media import LOADER_VERSION, InMemory, Media
from harness.core.method import Method
from harness.core.needs import GREEDY, with_dependencies
from harness.core.ocr import Ocr
from harness.core.progress import log
from harness.core.registry import find_methods
from harness.core.schema import Settings
from harness.data import find_tasks
from harness.data.sheets import READERS
from harness.evaluate.config import with_paths
from harness.evidence import Backends, Collector, MemoryStore, Store
from harness.evidence.keys import SMALL_IMAGES
from harness.gate.answers import RULE_VERSION
from harness.gate.certificate import Certificate
from harness.gate.familiarity import Familiarity
from harness.gate.questions import Question
from harness.models import Backend, ModelConfig, find_backend
from harness.models.checkpoint import Checkpoint
from harness.models.documents import DocumentBackend
from harness.models.registry import check_foreign_flags, find_backends
from harness.report.commands import as_flags
from harness.scoring import extraction
from harness.scoring.scorers import Scorer, find_scorers

GATE_FORMAT = 3
SEEN_DIGITS = 12
GATE_FILE = "gate.json"
METHOD_FILES = ("method.json", "method.safetensors")
_EDITED = f"{GATE_FILE} was edited"
_CHOSEN = ("small_images", "peft", "system_prompt", "max_pixels", "min_pixels")
"""Settings that a model has only where its arguments ask for them, so that no upgrade brings one."""


class GateModel(Settings):
    name: str
    settings: dict[str, Any]
    flags: dict[str, Any]
    folder: str | None = None
    """A local checkpoint's, relative to the gate."""
    peft_folder: str | None = Field(None, exclude_if=not_)
    others: dict[str, dict[Literal["dtype", "tile_small_images"], Any]] = Field({}, exclude_if=not_)
    """As `Backends.settled`."""


class GateRecord(Settings):
    format: int = GATE_FORMAT
    model: GateModel
    method: str
    questions: list[Question] = Field(min_length=1)
    certificate: Certificate
    basis: dict[str, Any]
    """All that the certificate rests on, from `code_basis`, `evidence_basis` and `input_basis`."""
    fit: dict[str, Any]
    """The flags of `fit`, less the model's. A path that starts with `./` is relative to the gate."""
    reference: dict[str, list[float]]
    """Quantiles of the calibration confidences, by field."""
    familiarity: Familiarity | None = None
    seen: list[str] = Field([], exclude_if=not_)
    """The start of each labelled or corrected file's hash. They would flatter the gate, so no audit draws them."""
    versions: dict[str, str]
    method_digest: str = Field("0" * 16, pattern=r"^[0-9a-f]{16}$")
    seal: str = ""
    """A digest of all the rest, which shows an edit. It is no signature."""

    def identity(self, *, void: bool = False, separate_pages: bool = False) -> str:
        """What its decisions have as their `gate`. No spreadsheet takes it for a number."""
        return "g" + digest(self.model_dump(mode="json"), void, separate_pages)[:11]


def gate_model(backends: Backends, gate: Path) -> GateModel:
    backend = backends.main

    def folder(part: object) -> str | None:
        return relative_to_gate(part.location, gate) if isinstance(part, Checkpoint) and part.local else None

    return GateModel(
        name=backend.name,
        settings=backend.identity(),
        flags=backend.flags(),
        folder=folder(getattr(backend, "checkpoint", None)),
        peft_folder=folder(getattr(backend, "peft", None)),
        others=backends.settled,
    )


def sampler_for(model: object) -> str | None:
    """A gate's model draws its own samples, in one process."""
    return None if model in ("vllm", "openai") else "hf"


def evidence_store(cache_dir: Path, inputs: Mapping[str, Any]) -> Store:
    """A key does not cover the libraries that make the model's input, so each `input_basis` has a store of its own."""
    return Store(cache_dir / "gates" / digest(inputs)[:16])


def code_basis(method: type[Method], scorer: Scorer | None) -> dict[str, Any]:
    """Each key completes "… has changed". A scorer that is not at hand is left out, since `apply` runs none."""
    return {
        "answer extraction": extraction.VERSION,
        "the rule on what may be accepted": RULE_VERSION,
        "the OCR engine": Ocr().tool_version(),
        "the method's code": [method.version, code_hash(method)],
        **({"the scorer": [scorer.version, code_hash(scorer.rule)]} if scorer else {}),
    }


def evidence_basis(method: Method, backends: Backends) -> dict[str, Any]:
    """It also finds any second model, which `input_basis` then covers."""
    needs, collector = with_dependencies([GREEDY, *method.needs()]), Collector(backends, MemoryStore(), method.seed)
    basis = {f"the code of the evidence {need.kind}": [need.version, code_hash(type(need))] for need in needs}
    apart = [collector.kind_key(need, SMALL_IMAGES) for need in needs if need.tool_version() or not need.requires]
    return basis | ({"a tool or a second model behind its evidence": apart} if apart else {})


def input_basis(backends: Backends) -> dict[str, Any]:
    """What each model would be given for a fixed page and question, so that a harmless upgrade voids nothing."""
    y, x = np.indices((1100, 850))
    pixels = np.stack([(x * x + 3 * y * y) // 64, 255 * ((x // 3 + y // 5) % 2), x * y // 7], axis=-1).astype(np.uint8)
    page = Media.of("probe", InMemory(b"P6 850 1100 255\n" + pixels.tobytes()))
    prompt = Prompt(page, "What is the total of Müller & Söhne, in €?\nAnswer with 1,234.50 or so.")
    parts = [part for backend in (backends.main, *backends.others.values()) for part in backend.prepared(prompt)]
    given = digest([part if isinstance(part, str) else _array_digest(part) for part in parts])[:16]
    return {"the picture loader": LOADER_VERSION, "what the model is given (its pixels or prompt)": given}


def _array_digest(array: NDArray[Any]) -> str:
    """Half precision hides the last bits, which differ between machines, and still tells all 256 shades apart."""
    plain = array.astype(np.float16 if array.dtype.kind == "f" else np.int32)
    return f"{array.shape} {hashlib.sha256(plain.tobytes()).hexdigest()}"


def check_place(folder: Path) -> None:
    foreign = folder.is_dir() and set(folder.glob("[!.]*")) - _method_folders(folder)
    if folder.is_file() or (foreign and not (folder / GATE_FILE).exists()):
        raise HarnessError(f"{folder} holds something else than a gate; name a new folder with --output_path")


def write_gate(folder: Path, record: GateRecord, method: Method) -> None:
    """`gate.json` comes last and names its method's folder, so an earlier gate is whole until the new one is."""
    with tempfile.TemporaryDirectory() as scratch:
        method.save(Path(scratch))
        record = record.model_copy(update={"method_digest": _files_digest(Path(scratch))})
        for name in METHOD_FILES:
            write_atomic(_method_folder(folder, record) / name, Path(scratch, name).read_bytes())
    fields = record.model_dump(mode="json")
    write_atomic(folder / GATE_FILE, json.dumps(fields | {"seal": _seal(fields)}, indent=2).encode() + b"\n")
    for earlier in _method_folders(folder) - {_method_folder(folder, record)}:
        shutil.rmtree(earlier)


def relative_to_gate(path: Path | str, folder: Path) -> str:
    """The gate moves with its project, and does not say where that is."""
    return "./" + Path(os.path.relpath(Path(path).absolute(), folder.resolve())).as_posix()


def stored_flags(flags: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    return with_paths(flags, lambda path: relative_to_gate(path, folder) if Path(path).exists() else path)


def open_gate(
    folder: Path, include_path: Sequence[Path], given: Mapping[str, Any]
) -> tuple[GateRecord, Method | None, Backends, str | None]:
    """The arguments of `Gate`. `given` may say where the model now is, and how to run it."""
    record, causes = read_record(folder)
    if record.method not in (known := find_methods(include_path)):
        raise HarnessError(f"{unknown_name('method', record.method, known)}; install it, or give --include_path")
    choice = _model_choice(record.model, given, folder, include_path)
    backend = find_backend(choice, default_cache_dir(), include_path)
    backends = Backends(backend, choice, default_cache_dir(), include_path)
    backends.settled = {name: {**own} for name, own in record.model.others.items()}  # type: ignore[dict-item]
    backends.former_defaults = not backends.settled
    changed = _changed_settings(record.model, backend, refuse=_EDITED not in causes)
    basis = code_basis(known[record.method], find_scorers(include_path).get(record.certificate.scorer))
    try:
        method = known[record.method].load(_method_folder(folder, record))
        basis |= evidence_basis(method, backends)
    except HarnessError:
        if not causes and all(record.basis.get(name) == value for name, value in basis.items()):
            raise
        method = None
    for each in (backend, *backends.others.values()):
        if isinstance(each, DocumentBackend) and each.ocr:
            each.ocr.folder = None
    if not causes:
        changed += [name for name, value in (basis | input_basis(backends)).items() if record.basis.get(name) != value]
        causes += [f"{name} has changed" for name in changed]
    void = f"the certificate is void, as {' and '.join(causes)}; refit: {_refit_command(record, folder, backends)}"
    return record, method, backends, void if causes else None


def read_record(folder: Path) -> tuple[GateRecord, list[str]]:
    """The record in today's format, and what voids it as a file."""
    try:
        fields = json.loads(read_text(folder / GATE_FILE))
        if fields["format"] > GATE_FORMAT:
            raise HarnessError(f"{folder} has gate format {fields['format']}; upgrade harness to open it")
        causes = [] if fields.get("seal") == _seal(fields) else [_EDITED]
        if "claims" not in fields["certificate"]:
            fields = _from_format_2(_from_format_1(fields, folder) if "recipe" in fields else fields)
            causes = ["it is from an earlier harness, which accepted answers by other rules"]
        record = GateRecord.parse(fields, f"{folder / GATE_FILE} is damaged")
        found = _files_digest(_method_folder(folder, record))
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise HarnessError(f"{folder} is not a whole gate ({one_line(error)}); copy or fit it again") from error
    if found != record.method_digest:
        raise HarnessError(f"the method in {folder} is not the one that was certified; copy or fit the gate again")
    return record, causes


def _from_format_2(fields: dict[str, Any]) -> dict[str, Any]:
    """It had one target, and its default method went unrecorded."""
    old = fields["certificate"]
    certified = [field for field, least in old["thresholds"].items() if least is not None]
    parts = [[field] for field in certified] if old["per_field"] else [certified]
    claims = [{"fields": part, "max_error": old["max_error"]} for part in parts]
    return fields | {"certificate": old | {"claims": claims}, "fit": fields["fit"] | {"method": fields["method"]}}


def _from_format_1(fields: dict[str, Any], folder: Path) -> dict[str, Any]:
    """It kept the wordings of single documents, which become kinds, and of the flags only what they left behind."""
    certificate, questions = Certificate.model_validate(fields["certificate"] | {"claims": []}), {}
    wordings = Counter(question["field"] for question in fields["questions"])
    for question in fields["questions"]:
        answers = certificate.fields[question["field"]].answers
        shared = wordings[question["field"]] == 1 and 2 * answers > certificate.documents["calibration"]
        questions[question["field"]] = question if shared else question | {"text": None, "everywhere": False}
    task, _, copy = certificate.task.partition("@")
    tables = (path for place in (Path(), folder.parent) for path in sorted(place.glob(f"{task}.*")))
    table = next((path for path in tables if path.suffix.lower() in (*READERS, ".yaml")), None)
    saved = json.loads((folder / f"method-{fields['method_digest']}" / METHOD_FILES[0]).read_bytes())["parameters"]
    documents = sum(certificate.documents.values())
    decodings = [{key: value for key, value in each["decoding"].items() if value} for each in fields["questions"]]
    fit = {
        "tasks": [relative_to_gate(table, folder) if table else task if task in find_tasks() else f"{task}.csv"],
        "data_dir": copy,
        "scorer": certificate.scorer,
        "group_by": certificate.grouped_by,
        "gen_kwargs": decodings[0] if decodings.count(decodings[0]) == len(decodings) else None,
        "seed": saved.pop("seed"),
        "method": fields["method"],
        "method_args": {fields["method"]: saved},
        "max_error": certificate.max_error,
        "per_field": certificate.per_field,
        "calibration_share": max(100 * certificate.documents["calibration"] // documents / 100, 0.4),
    }
    kept = {key: value for key, value in fields.items() if key != "recipe"}
    fit = {key: value for key, value in fit.items() if value}
    return kept | {"questions": [*questions.values()], "basis": fields["recipe"], "fit": fit}


def _model_choice(
    model: GateModel, given: Mapping[str, Any], folder: Path, include_path: Sequence[Path]
) -> ModelConfig:
    choice = ModelConfig.parse(given, "gate")
    if choice.distributed or choice.sampler:
        raise HarnessError("a gate runs one model in one process; leave out --workers, --ray_address and --sampler")
    check_foreign_flags(flags := dict(model.flags), "the gate")
    arguments, named = dict(flags["model_args"]), dict(choice.model_args)
    for name, own in (("pretrained", model.folder), ("peft", model.peft_folder)):
        if own and Path(place := _from_gate(own, folder)).is_dir():
            arguments[name] = place
    if choice.model not in find_backends(include_path):
        named["pretrained"] = choice.model
    elif "model" in given:
        flags["model"] = choice.model
    for name, revision in (("pretrained", "revision"), ("peft", "peft_revision")):
        if named.get(name, arguments.get(name)) != arguments.get(name):
            arguments.pop(revision, None)  # it is the other checkpoint's
    running = {"device": choice.device, "batch_size": choice.batch_size, "model_args": arguments | named}
    return ModelConfig.parse(flags | running, "the gate's model")


def _changed_settings(model: GateModel, backend: Backend, *, refuse: bool) -> list[str]:
    """Those that an upgrade brings. Another model, or one that is set otherwise, is a mistake to refuse."""
    found, stored = backend.identity(), model.settings
    changed = sorted(key for key in found.keys() | stored.keys() if found.get(key) != stored.get(key))
    if "server" in changed and backend.kind == stored.get("backend") == "openai":
        log.info("The gate was certified at another address; this one must serve the same %s", model.name)
        changed.remove("server")
    changed = [key for key in changed if key != "video"]
    for key in changed:
        if refuse and key not in ("tesseract", "code") and (key in _CHOSEN or (key in found and key in stored)):
            raise HarnessError(
                f"the gate was certified on {model.name} with {key}={stored.get(key)}, and this is "
                f"{backend.name} with {key}={found.get(key)}; use the same model and settings, or fit the gate again"
            )
    return [f"the model's setting {key}" for key in changed]


def _refit_command(record: GateRecord, folder: Path, backends: Backends) -> str:
    """It goes into every decision, so a model argument that the backend does not show gets a placeholder."""
    choice, shown = backends.config, backends.main.flags()["model_args"]
    arguments = {
        key: str(value) if key in ("pretrained", "peft") else shown.get(key, key.upper())
        for key, value in choice.model_args.items()
    }
    flags = with_paths(record.fit, lambda path: _from_gate(path, folder))
    flags |= {"include_path": [*map(str, backends.include_path)]} if backends.include_path else {}
    flags |= {"model": choice.model, "model_args": arguments, "device": choice.device, "output_path": str(folder)}
    if typed := as_flags(flags):
        return f"harness gate fit {typed}"
    return shlex.join(["python", "-c", f"import harness; print(harness.fit_gate(**{flags!r}).describe())"])


def _from_gate(path: str, folder: Path) -> str:
    return os.path.normpath(folder.resolve() / path) if path.startswith("./") else path


def _seal(fields: Mapping[str, Any]) -> str:
    return digest({key: value for key, value in fields.items() if key != "seal"})[:32]


def _method_folder(folder: Path, record: GateRecord) -> Path:
    return folder / f"method-{record.method_digest}"


def _method_folders(folder: Path) -> set[Path]:
    return set(folder.glob("method-" + "[0-9a-f]" * 16))


def _files_digest(folder: Path) -> str:
    return digest([hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in METHOD_FILES])[:16]
