"""Runs a task of lmms-eval: its own functions make each question, and score each reply."""

import hashlib
import inspect
import json
import re
import string
import sys
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout, suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Dataset
from PIL import Image

from harness.core.errors import HarnessError, QuestionError, located
from harness.core.example import Grader
from harness.core.files import write_atomic
from harness.core.hashing import code_hash, digest
from harness.core.media import Media, load_image
from harness.core.pictures import encode_as_shown
from harness.core.text import anls
from harness.data import lmms
from harness.data.examples import Doc, Embedded, compile_field, iter_docs
from harness.data.selection import Selection, Where
from harness.data.sources import call_for_rows, load_origin
from harness.data.task import OWN_SCORER, Definition, Function, Origin, Task

ID = "doc_id"
"""A row's number, as lmms-eval's samples have it."""
NOT_FOR_LOADING = ("token", "cache_dir", "force_download", "force_unzip", "create_link", "local_files_only")
SCORE_KEYS = ("score", "correct", "is_correct")
"""Where a sample's result is an object, one of these may hold its mark."""
PAID_JUDGE = re.compile(r"openai|llm_judge|GPT_EVAL|API_KEY", re.IGNORECASE)


@dataclass(frozen=True)
class _Bound(Function):
    """A key of the definition, which is computed here."""

    getter: Callable[[Doc], Any] = field(default=str, compare=False)

    def resolve(self) -> Callable[..., Any]:
        return self.getter


@dataclass(frozen=True)
class _Unopened:
    """Stands for an image. Most functions only pass theirs on, and then it need not be decoded and encoded again."""

    cell: Embedded | str

    def convert(self, mode: str) -> "_Unopened":
        if mode != "RGB":
            raise TypeError(mode)
        return self


def load_lmms(task: Task, selection: Selection, where: Where) -> tuple[Task, Dataset, Path, Grader | None]:
    """The task with its whole definition, its rows, the folder of their images, and its scoring if that is used."""
    config, scored = task.lmms or {}, selection.scorer_of(task) == OWN_SCORER and not selection.predict_only
    _refuse(lmms.obstacles(task, config, scored=scored))
    options = {key: own for key, own in (config.get("dataset_kwargs") or {}).items() if key not in NOT_FOR_LOADING}
    origin = {"dataset_path": config.get("dataset_path"), "dataset_name": config.get("dataset_name")}
    origin |= {
        "dataset_kwargs": options,
        "test_split": config.get("test_split") or config.get("validation_split") or (),
    }
    rows, root = load_origin(Origin.parse(origin, str(task.path)), task.path.parent, where)
    if isinstance(process := config.get("process_docs"), Function):
        with lmms.importable(task.path):
            rows = call_for_rows(_Bound(process.folder, process.module, process.name, lmms.resolve(process)), rows)
    if not len(rows):
        raise HarnessError("the dataset holds no questions")
    runner = _Runner(task, rows, root, where.cache_dir)
    _refuse(runner.obstacles(scored=scored))
    getters = {"doc_to_visual": runner.visual, "doc_to_text": runner.text, "doc_to_target": runner.target}
    keys = {key: _Bound(task.path.parent, lmms.PACKAGE, key, getter) for key, getter in getters.items()}
    keys["doc_to_id"] = _Bound(task.path.parent, lmms.PACKAGE, ID, lambda doc: doc[f"_{ID}"])
    definition = {"task": task.name, "scorer": OWN_SCORER, "generation_kwargs": lmms.decoding(config), **keys}
    task = replace(task, definition=Definition.parse(definition, str(task.path)))
    numbered = rows.add_column(f"_{ID}", pa.array(range(len(rows))), new_fingerprint="numbered")
    return task, numbered, root, Grader(runner.grade, runner.identity(), runner.may_pay()) if scored else None


def _refuse(faults: list[str]) -> None:
    if faults:
        raise HarnessError(f"this task of lmms-eval cannot run here: {'; '.join(faults)}")


class _Runner:
    def __init__(self, task: Task, rows: Dataset, root: Path, cache_dir: Path) -> None:
        self.path, self.config, self.rows, self.root, self.cache_dir = task.path, task.lmms or {}, rows, root, cache_dir
        by_model = self.config.get("lmms_eval_specific_kwargs")
        self.kwargs = by_model and {**by_model, **(by_model.get("default") or by_model.get("dataset") or {})}
        self.images = {name for name, own in rows.features.items() if type(own).__name__ == "Image"}
        self.images |= {"image"} & set(rows.column_names)  # in an image folder it holds paths
        self._functions: dict[str, Callable[..., Any]] = {}

    def obstacles(self, *, scored: bool) -> list[str]:
        """Those that the first row shows. A judge that is paid for is not tried."""
        doc, faults = self._row(0), []
        try:
            if (count := len(self._visuals(doc))) != 1 and len(self._visuals(self._row(len(self.rows) - 1))) != 1:
                faults.append(f"its questions show {count} images, and here each has one")
            if scored and not self.may_pay():
                self.grade("0", "A")
        except QuestionError as error:
            faults.append(str(error))
        return faults

    def visual(self, doc: Doc) -> Any:
        """`None` fails the question."""
        match self._visuals(doc):
            case [_Unopened(cell)]:
                return cell
            case [Image.Image() as image]:
                content = encode_as_shown(image)
                if not (path := self.cache_dir / "task_images" / f"{hashlib.sha256(content).hexdigest()}.png").exists():
                    write_atomic(path, content)
                return path
            case [str() as path]:
                return path
        return None

    def text(self, doc: Doc) -> str:
        return str(self._field("doc_to_text", doc, *([] if self.kwargs is None else [self.kwargs])))

    def target(self, doc: Doc) -> list[str]:
        """A task that scores for itself may name a column that is not there, and then its own is looked for."""
        spec, by_model = self.config.get("doc_to_target"), self.config.get("model_specific_target_kwargs") or {}
        if isinstance(spec, str) and spec not in doc and "{" not in spec:
            found = next((doc[name] for name in ("answers", "answer") if name in doc), spec)
        else:
            found = self._field("doc_to_target", doc, *([by_model["default"]] if by_model.get("default") else []))
        listed = found if isinstance(found, list | tuple) else [found]
        return [each if isinstance(each, str) else json.dumps(each, default=str) for each in listed if each is not None]

    def grade(self, id: str, reply: str) -> float:
        doc, metrics = self._row(int(id)), lmms.metrics_of(self.config)
        reply = self._call(self._filtered, doc, reply).strip()
        if not self.config.get("process_results"):
            metric = next(each for each in metrics if each.get("metric") in lmms.PLAIN_METRICS)
            return max((_plain_score(metric, reply, gold) for gold in self.target(doc)), default=0.0)
        results = self._call(self._function("process_results"), doc, [reply])
        for name in [str(each.get("metric")) for each in metrics] or results:
            if (mark := _mark(results.get(name))) is not None:
                return mark
        raise QuestionError(
            f"its process_results gives no number from 0 to 1, in any of {', '.join(map(str, results))}"
        )

    def may_pay(self) -> bool:
        """Whether the file of its scoring code speaks of a paid judge."""
        function = self.config.get("process_results") and self._function("process_results")
        return bool(function and PAID_JUDGE.search(Path(inspect.getfile(function)).read_text("utf-8")))

    def identity(self) -> dict[str, object]:
        code = code_hash(self._function("process_results")) if self.config.get("process_results") else None
        rules = json.dumps([lmms.metrics_of(self.config), self.config.get("filter_list")], default=str)
        return {"scorer": OWN_SCORER, "scorer_version": 1, "scorer_code": digest(code, rules)[:16]}

    def _row(self, number: int) -> Doc:
        return next(iter_docs(self.rows.select([number], keep_in_memory=True)))

    def _visuals(self, doc: Doc) -> list[Any]:
        if isinstance(spec := self.config["doc_to_visual"], str) and spec in doc:
            return [self._given(doc, _Unopened)[spec]]
        function = self._function("doc_to_visual")
        more = [self.kwargs] if self.kwargs is not None and len(inspect.signature(function).parameters) == 2 else []
        if len(found := _listed(self._call(function, doc, *more))) == 1 and isinstance(found[0], _Unopened):
            return found
        return _listed(self._call(function, doc, *more, opened=True))

    def _field(self, key: str, doc: Doc, *more: object) -> Any:
        if isinstance(spec := self.config.get(key), str):
            is_fixed = spec not in doc and "{{" not in spec and "{%" not in spec
            return spec if is_fixed else compile_field(key, spec, list(doc))(doc)
        return self._call(self._function(key), doc, *more) if isinstance(spec, Function) else spec

    def _function(self, key: str) -> Callable[..., Any]:
        if key not in self._functions:
            if not isinstance(spec := self.config[key], Function):
                raise QuestionError(f"its {key} is neither a function nor a column")
            with lmms.importable(self.path):
                self._functions[key] = lmms.resolve(spec)
        return self._functions[key]

    def _filtered(self, doc: Doc, reply: str) -> str:
        """By the first of its pipelines of filters."""
        replies: Any = [[reply]]
        for step in (self.config.get("filter_list") or [{}])[0].get("filter", ()):
            if (kind := step["function"]) != "take_first":
                named = Function(self.path.parent, f"{lmms.PACKAGE}.filters", "get_filter")
                make = lmms.resolve(kind) if isinstance(kind, Function) else lmms.resolve(named)(kind)
                replies = list(
                    make(**{key: own for key, own in step.items() if key != "function"}).apply(replies, [doc])
                )
        return str(_listed(replies[0])[0])

    def _call(self, function: Callable[..., Any], doc: Doc, *more: object, opened: bool = False) -> Any:
        """With images that are not opened, unless it turns out to need them."""
        with lmms.importable(self.path), redirect_stdout(sys.stderr):
            try:
                if not opened:
                    with suppress(AttributeError, TypeError, ValueError):
                        return function(self._given(doc, _Unopened), *deepcopy(more))
                return function(self._given(doc, self._opened), *deepcopy(more))
            except Exception as error:  # from the task's own code
                raise QuestionError(f"{function.__name__} raised {located(error)}") from error

    def _given(self, doc: Doc, as_image: Callable[[Any], Any]) -> dict[str, Any]:
        """A copy, since some functions change theirs."""

        def given(value: Any, is_image: bool = False) -> Any:
            if isinstance(value, dict) and value.keys() == {"bytes", "path"}:
                return as_image(Embedded(None, pa.array([value["bytes"]]), False) if value["bytes"] else value["path"])
            if isinstance(value, list | dict):
                return [*map(given, value)] if isinstance(value, list) else {k: given(v) for k, v in value.items()}
            is_file = isinstance(value, Embedded) or (is_image and isinstance(value, str) and self._is_file(value))
            return as_image(value) if is_file else value

        return {name: given(value, name in self.images) for name, value in doc.items() if name != f"_{ID}"}

    def _is_file(self, value: str) -> bool:
        return len(value) < 250 and (self.root / value).is_file()

    def _opened(self, cell: Embedded | str) -> Image.Image:
        return load_image(Media.of("an image", self.root / cell if isinstance(cell, str) else cell))


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def _mark(result: Any) -> float | None:
    if isinstance(result, Mapping):
        result = next((result[key] for key in SCORE_KEYS if key in result), None)
    return float(result) if isinstance(result, Real | np.bool_) and 0 <= float(result) <= 1 else None


def _plain_score(metric: lmms.Config, reply: str, gold: str) -> float:
    if metric["metric"] == "anls":
        return anls(reply, gold)

    def tidied(text: str) -> str:
        for pattern in metric.get("regexes_to_ignore") or ():
            text = re.sub(pattern, "", text)
        dropped = string.punctuation * bool(metric.get("ignore_punctuation")) + string.digits * bool(
            metric.get("ignore_numbers")
        )
        return (text.lower() if metric.get("ignore_case") else text).translate(str.maketrans("", "", dropped))

    return float(tidied(reply) == tidied(gold))
