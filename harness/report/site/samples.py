"""The browser of confident mistakes and needless refusals. Only this puts questions, answers or images on the site."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel, ValidationError

from harness.core.errors import HarnessError
from harness.core.files import read_text
from harness.core.progress import log
from harness.core.schema import explain
from harness.metrics import RIGHT
from harness.report.ranking import Ranking
from harness.report.site.commands import repeat_tables
from harness.report.site.parts import Card, Cell, Column, Grid, Picture, Section, WebPage, table_path, table_slug

PER_METHOD = 12
KINDS = {
    "Confident mistakes": (True, "Wrong answers that a method let through."),
    "Needless refusals": (False, "Right answers that a method withheld."),
}
"""With whether the method answered."""
_JPEG = b"\xff\xd8\xff"


class Sample(BaseModel):
    id: str
    question: str
    answers: list[str]
    reply: str
    image: str | None
    correct: float | None = None


Log = dict[str, tuple[Sample, Path]]
"""By id, each with the file that holds it. They are in the order of the results' questions, whose ids are salted."""


def read_logs(folder: Path, rankings: Sequence[Ranking]) -> dict[str, Log]:
    """By the fingerprint of the answers."""
    wanted, root = (
        {each.first.fingerprints.answers for each in rankings},
        folder.parent if folder.is_file() else folder,
    )
    logs: dict[str, Log] = {}
    for path in sorted(root.rglob("samples-*-*.jsonl")):
        hidden = any(part.startswith(".") for part in path.relative_to(root).parts)
        if not hidden and (fingerprint := path.name.split("-")[1]) in wanted:
            logs.setdefault(fingerprint, {}).update({each.id: (each, path) for each in _read(path)})
    if not logs:
        raise HarnessError(f"{folder} holds no samples of its results; run with --log_samples, or leave out --samples")
    return logs


def sample_pages(rankings: Sequence[Ranking], logs: Mapping[str, Log]) -> list[WebPage]:
    logged = [each for each in rankings if each.first.fingerprints.answers in logs]
    pages = [_page(each, logs[each.first.fingerprints.answers]) for each in logged]
    rows = [[Cell(each.title, href=page.path)] for each, page in zip(logged, pages, strict=True)]
    listing = Section("Tables", grids=[Grid("Tables with samples", [Column("Table", order="text")], {"": rows})])
    lead = f"Where the methods decided wrongly. Samples were logged for {len(logged)} of {len(rankings)} tables."
    return [WebPage("mistakes.html", "Mistakes", "Mistakes", [lead], [listing]), *pages] if pages else []


def _read(path: Path) -> list[Sample]:
    samples = []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        try:
            samples += [Sample.model_validate(json.loads(line))] if line.strip() else []
        except (ValueError, RecursionError) as error:
            fault = explain(error, Sample) if isinstance(error, ValidationError) else "it is not JSON"
            raise HarnessError(f"{path}, line {number}, is not a sample: {fault}; log the samples again") from error
    return samples


def _page(ranking: Ranking, logged: Log) -> WebPage:
    samples, labels = list(logged.values()), (ranking.shared or ranking.first).questions.label
    if len(samples) != len(labels) or (
        ranking.shared
        and any(each.correct not in (None, label) for (each, _), label in zip(samples, labels, strict=True))
    ):
        raise HarnessError(
            f"the samples of {ranking.title!r} lack a question or were reordered; run it again with --log_samples"
        )
    commands = [f"{each} --log_samples" for each in repeat_tables([ranking])]
    sections = []
    for title, (answered, text) in KINDS.items():
        cards = _cards(ranking, samples, answered)
        rule = f"Each method adds its {PER_METHOD} worst. Those that misled the most methods come first."
        lines, links = [f"{text} {rule if cards else 'There are none.'}"], {"The ranking": table_path(ranking)}
        sections.append(Section(title, lines, cards=cards, links=links, commands=commands))
    return WebPage(f"mistakes-{table_slug(ranking)}.html", "Mistakes", "Mistakes", [ranking.title], sections)


def _cards(ranking: Ranking, samples: Sequence[tuple[Sample, Path]], answered: bool) -> list[Card]:
    misled: dict[int, dict[str, float]] = {}
    labels: dict[int, float] = {}
    for row in ranking.contenders:
        questions = row.result.questions
        rows = [
            at
            for at, split in enumerate(questions.split)
            if split == "test" and questions.answered[at] == answered and (questions.label[at] < RIGHT) == answered
        ]
        rows.sort(key=questions.confidence.__getitem__, reverse=answered)
        labels |= {at: questions.label[at] for at in rows[:PER_METHOD]}
        for at in rows:
            misled.setdefault(at, {})[row.name] = questions.confidence[at]
    cards = []
    for at in sorted(labels, key=lambda at: -len(misled[at])):
        sample, path = samples[at]
        picture = _picture(sample.image, path) if sample.image else None
        cards.append(Card(sample.question, sample.answers, sample.reply, labels[at], picture, misled[at]))
    return cards


def _picture(name: str, log_path: Path) -> Picture | None:
    """The site gets published, so a samples file can bring in nothing but a JPEG from its own folder."""
    folder = log_path.parent.resolve()
    if "\0" in name or not (path := (folder / name).resolve()).is_relative_to(folder):
        raise HarnessError(f"{log_path} names the image {name!r}, which is outside its folder; log the samples again")
    if not path.is_file():
        log.warning("%s is missing, so its question is shown with no image", path)
        return None
    if not (content := path.read_bytes()).startswith(_JPEG):
        raise HarnessError(f"{path} is not a JPEG image; remove it, and log the samples again")
    return Picture(f"images/{hashlib.sha256(content).hexdigest()[:20]}.jpg", path)
