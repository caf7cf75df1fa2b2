"""`harness gate draft`: the model suggests each field of unlabelled documents, and a review makes the labels."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from harness.core.errors import HarnessError
from harness.core.example import Decoding
from harness.core.files import default_cache_dir
from harness.core.hashing import unit_hash
from harness.core.media import Media
from harness.core.progress import log, progress_bar
from harness.core.registry import find_methods
from harness.core.tables import column_names
from harness.data.selection import Folder
from harness.data.sheets import IMAGE
from harness.data.tables import DECODING, INSTRUCTION, is_field, question_about
from harness.evaluate.config import listed
from harness.evidence import Backends
from harness.gate import output, storage
from harness.gate.corrections import as_label, as_text
from harness.gate.decisions import Decision, read_decisions
from harness.gate.fit import GateConfig
from harness.gate.inputs import Document, find_documents
from harness.gate.questions import Question
from harness.gate.reader import DocumentJob, GateReader
from harness.gate.review import FieldReview
from harness.models import ModelConfig, find_backend

DRAFT = "draft"
"""In place of a gate's identity."""


class DraftConfig(ModelConfig):
    paths: list[Folder]
    fields: Annotated[list[str], BeforeValidator(listed), Field(min_length=1)]
    limit: int | None = Field(None, ge=1)
    seed: int = 0
    output_path: Folder = Path("labels.csv")
    cache_dir: Folder = Field(default_factory=default_cache_dir)
    include_path: list[Folder] = []


class Draft(FieldReview):
    """The documents come in a random order, so that the labelled ones are a fair sample wherever one stops."""

    def __init__(self, **settings: Any) -> None:
        self.config = config = DraftConfig.parse(settings, "draft settings")
        super().__init__(config.output_path.with_suffix(".draft.jsonl"), config.output_path)
        self.kinds = _kinds(config.fields)
        self.more = True
        self.next_step = f"Now run harness gate fit --tasks {self.table}, with the same model flags as here."
        self._jobs: list[DocumentJob] = []

    def load(self) -> None:
        """The suggestions that an earlier start left."""
        documents, checked = _readable(self.config.paths), self.journal.read().verdicts
        documents.sort(key=lambda each: unit_hash("draft", self.config.seed, each.media.sha256))  # type: ignore[union-attr]
        suggested = read_decisions(self.decisions) if self.decisions.exists() else ()
        known = {each.key: each for each, _ in suggested if each.answer is not None or each.key in checked}
        for place, document in enumerate(documents):
            asked = [(kind, Decision.unanswered(document, kind.field, kind.text or "", DRAFT)) for kind in self.kinds]
            for earlier in (known[own.key] for _, own in asked if own.key in known):
                self.add(replace(earlier, file=document.file, document=document.name))
            if place < (self.config.limit or len(documents)):
                self._jobs.append(DocumentJob(document, asked).without(lambda decision: decision.key in known))

    def suggest(self) -> None:
        """Asks the model. Its evidence is stored as `gate fit` will want it, so that is not asked for again."""
        config = self.config.model_copy(update={"sampler": storage.sampler_for(self.config.model)})
        if jobs := [job for job in self._jobs if job.asked]:
            backend = find_backend(config, config.cache_dir, config.include_path)
            backends, methods = Backends(backend, config, config.cache_dir, config.include_path), find_methods()
            with (
                closing(GateReader(backends, methods["ocr_agreement"](seed=config.seed), None)) as reader,
                output.DecisionFile(self.decisions, "jsonl", DRAFT).open() as file,
                progress_bar("Suggesting", len(jobs), "document") as bar,
            ):
                reader.store = storage.evidence_store(config.cache_dir, storage.input_basis(backends))
                reader.add_needs(methods[GateConfig.model_fields["method"].default]().needs_on(train=False))
                for decisions in reader.read(jobs):
                    file.write(b"".join(output.encode(each, "jsonl") for each in decisions))
                    file.flush()
                    for decision in decisions:
                        self.add(decision)
                    bar.update()
        self.more = False

    def rows(self) -> tuple[Sequence[str], list[Sequence[str]]]:
        """A row for each document whose fields are all checked, since an empty cell says that one is not there.

        Those of earlier starts stay, whichever folders this one was given.
        """
        checked: dict[str, dict[str, str]] = defaultdict(dict)
        paths = {}
        for each in self.journal.verdicts.values():
            checked[each.sha256][each.field] = as_label(each.text)
            item = self.by_hash.get(each.sha256)
            paths[each.sha256] = item.path if item else self.journal.path.parent / each.file
        fields = [kind.field for kind in self.kinds]
        whole = ((paths[sha256], own) for sha256, own in checked.items() if own.keys() >= {*fields})
        rows = sorted([self.image_cell(path), *(own[field] for field in fields)] for path, own in whole)
        return [IMAGE, *map(as_text, fields)], [*rows]


def _kinds(fields: Sequence[str]) -> list[Question]:
    """As `gate fit` will ask them of a table with these headings."""
    names = column_names(fields, "--fields")
    if reserved := [name for name in names if not is_field(name) or as_text(name) != name]:
        raise HarnessError(f"--fields: a table's column {reserved[0]!r} is no field; give it a fuller name")
    asking = {"instruction": INSTRUCTION, "decoding": Decoding(**DECODING), "structured": False}
    return [Question(field=name, text=question_about(name), **asking) for name in names]


def _readable(paths: Sequence[Path]) -> list[Document]:
    """Each once, whatever its names."""
    found = list(find_documents(paths))
    if causes := [each.media for each in found if isinstance(each.media, str)]:
        log.warning("%d files cannot be read, and are left out; the first is %s", len(causes), causes[0])
    if not (readable := {each.media: each for each in reversed(found) if isinstance(each.media, Media)}):
        raise HarnessError(f"there is no image or PDF to label in {', '.join(map(str, paths))}")
    return list(readable.values())
