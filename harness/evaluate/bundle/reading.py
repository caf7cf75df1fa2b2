"""A bundle in the place of the model, the store, the datasets and the labellers."""

import json
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness.core.candidates import Alternatives
from harness.core.errors import CannotFitError, HarnessError, one_line
from harness.core.evidence import GREEDY, Need
from harness.core.example import Example, Failure
from harness.core.hashing import digest
from harness.core.media import Media
from harness.core.progress import log
from harness.data import TaskData
from harness.evaluate.answer_set import Sitting
from harness.evaluate.bundle.manifest import (
    BUNDLE_FORMAT,
    EVIDENCE,
    MANIFEST,
    Manifest,
    StoredModel,
    StoredTask,
    labelling_key,
    migrate,
    need_key,
)
from harness.evaluate.config import RunConfig
from harness.evaluate.lineup import line_up, sort_out
from harness.evaluate.study import Study
from harness.evidence import Collector, Store
from harness.models import Backend, Outcome, Visit
from harness.models.catalog import check_foreign_flags
from harness.scoring import Labeller, Labels, find_scorers

MAX_MEMBER_BYTES = 2 << 30
OWN_SETTINGS = {"bundle", "methods", "method_args", "sweep", "include_path", "output_path", "cache_dir", "log_samples"}
"""All else is as the bundle's run had it."""
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError)


@contextmanager
def open_bundle(config: RunConfig, path: Path) -> Iterator[Study]:
    if fixed := sorted(config.model_fields_set - OWN_SETTINGS):
        raise HarnessError(f"a bundle fixes the model, the questions and their splits; leave out --{fixed[0]}")
    try:
        archive = zipfile.ZipFile(path)
    except (OSError, *_DAMAGE) as error:
        raise HarnessError(f"cannot open the bundle {path}: {one_line(error)}") from error
    with archive:
        store = _BundleStore(archive, path)
        manifest = store.manifest()
        check_foreign_flags(manifest.model.flags, str(path))
        own = {name: getattr(config, name) for name in OWN_SETTINGS}
        theirs = {key: value for key, value in manifest.config.items() if key not in {*OWN_SETTINGS, "export"}}
        config = RunConfig.parse(theirs, str(path)).model_copy(update=own)
        backend = _BundleBackend(manifest.model, manifest.model.settings)
        log.info("Model: %s, from the bundle %s", backend.name, path.name)
        sittings = {name: _sitting(task, config) for name, task in manifest.tasks.items()}
        yield Study(config, Collector(backend, store, config.seed), sittings, *sort_out(line_up(config), backend))


def _sitting(stored: StoredTask, config: RunConfig) -> Sitting:
    examples = [example.example() for example in stored.examples]
    return Sitting(
        TaskData(**stored.about, examples=examples, failures=stored.failures),
        _BundleLabels(stored, config),
        stored.splits,
    )


class _BundleStore(Store):
    def __init__(self, archive: zipfile.ZipFile, path: Path) -> None:
        super().__init__(path)
        self.archive, self.folder = archive, path

    def manifest(self) -> Manifest:
        try:
            fields = json.loads(self._read(MANIFEST))
            if fields["format"] > BUNDLE_FORMAT:
                raise HarnessError(f"{self.folder} has bundle format {fields['format']}; upgrade harness to open it")
            migrate(fields)
        except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise HarnessError(f"{self.folder} is not a bundle that `harness run --export` wrote") from error
        return Manifest.parse(fields, f"the bundle {self.folder} is damaged")

    def read_bytes(self, key: str) -> bytes:
        return self._read(EVIDENCE + key)

    def training_folder(self, key: str) -> Path:
        raise CannotFitError("the bundle holds no adapter for these questions")

    def put(self, key: str, value: Any) -> None:
        raise HarnessError(f"the bundle {self.folder} lacks evidence that this run needs; export it again")

    def _read(self, name: str) -> bytes:
        try:
            if self.archive.getinfo(name).file_size > MAX_MEMBER_BYTES:
                raise HarnessError(f"{self.folder}: {name} is over the limit of {MAX_MEMBER_BYTES:,} bytes")
            return self.archive.read(name)
        except KeyError as error:
            raise FileNotFoundError(name) from error
        except _DAMAGE as error:
            raise HarnessError(f"the bundle {self.folder} is damaged ({one_line(error)}); fetch it again") from error


class _BundleBackend(Backend):
    """It answers nothing, and only repeats why the model failed where it did."""

    has_model = False

    def __init__(self, model: StoredModel, settings: dict[str, Any]) -> None:
        self.model, self._settings, self.name = model, settings, model.name
        self.reads_words, self.continues_replies = model.reads_words, model.continues_replies
        self._stages: dict[str, Backend] = {digest(settings): self}

    def settings(self) -> dict[str, Any]:
        return self._settings

    def flags(self) -> dict[str, Any]:
        return self.model.flags

    def source(self, need: Need[Any]) -> Need[Any]:
        return need if isinstance(need, Alternatives) and need_key(need) in self.model.stages else super().source(need)

    def refusal(self, need: Need[Any]) -> str | None:
        if need_key(self.source(need)) in self.model.stages:
            return None
        return f"the bundle holds no {need.kind} evidence with these settings"

    def stage(self, need: Need[Any]) -> Backend:
        settings = self.model.stages.get(need_key(self.source(need)), self.model.stages[need_key(GREEDY)])
        return self._stages.setdefault(digest(settings), _BundleBackend(self.model, settings))

    def box_frame(self, media: Media) -> tuple[int, int] | None:
        return self.model.box_frames.get(digest(media.identity()))

    def collect(self, visits: Iterable[Visit]) -> Iterator[list[Outcome]]:
        for request in (request for visit in visits for request in visit.requests):
            if (cause := self.model.errors.get(digest(request.prompt.identity()))) is None:
                raise HarnessError(
                    f"the bundle lacks some {request.needs[0].kind} evidence, or it is damaged; fetch it again"
                )
            yield [Outcome(request, error=cause)]


class _BundleLabels(Labels):
    """An answer that the bundle has not seen is labelled here, if the same rules can be had."""

    def __init__(self, task: StoredTask, config: RunConfig) -> None:
        self.stored, self.with_boxes = task.labels, set(task.labels.with_boxes)
        scorer = find_scorers(config.include_path).get(task.about["scorer"])
        local = Labeller(scorer) if scorer else None
        self.local = local if local and local.identity() == self.stored.identity else None

    def extract(self, replies: Sequence[tuple[Example, str]]) -> list[str | Failure]:
        known = self.stored.extracted
        return [
            known[key] if (key := labelling_key(*pair)) in known else self._rules().extract([pair])[0]
            for pair in replies
        ]

    def label(self, answers: Sequence[tuple[Example, str]]) -> list[float | Failure]:
        known = self.stored.labels
        return [
            known[key] if (key := labelling_key(*pair)) in known else self._rules().label([pair])[0] for pair in answers
        ]

    def reads_boxes(self, example: Example) -> bool:
        return example.id in self.with_boxes

    def identity(self) -> dict[str, object]:
        return self.stored.identity

    def describe(self) -> str:
        return self.stored.description

    def _rules(self) -> Labeller:
        if self.local is None:
            raise CannotFitError(
                f"it gives new answers, and the bundle's labels cannot be made here ({self.describe()})"
            )
        return self.local
