"""What a page is made of. Every string is plain text, which the template escapes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from markupsafe import Markup

from harness.core.hashing import digest
from harness.report.comparing import first
from harness.report.ranking import Ranking


@dataclass(slots=True)
class Cell:
    text: str
    value: float | None = None
    """What it sorts by, if not its text."""
    interval: tuple[float, float] | None = None
    tag: str = ""
    href: str = ""
    hint: str = ""
    strong: bool = False
    heat: float | None = None
    """From 0 to 1."""
    bar: Markup | None = None


class Column(NamedTuple):
    label: str
    hint: str = ""
    order: str = "descending"
    """Of the first sort, or `text`."""
    href: str = ""
    note: str = ""


@dataclass(frozen=True)
class Grid:
    caption: str
    columns: Sequence[Column]
    blocks: Mapping[str, Sequence[Sequence[Cell]]]
    """Rows under a label, which may be empty. Sorting keeps each row within its block."""
    named_by: int = 0
    """The column that names the rows."""
    sortable: bool = True
    spans: Sequence[tuple[str, int]] = ()
    """Headings above the columns, each with the number that it covers."""


class Panel(NamedTuple):
    heading: str
    svg: Markup


@dataclass(frozen=True)
class Figure:
    caption: str
    panels: Sequence[Panel]
    legend: Sequence[Panel] = ()
    size: str = "large"
    """Or `medium`, or `small`."""


class Download(NamedTuple):
    label: str
    path: str
    text: str


class Picture(NamedTuple):
    path: str
    source: Path


@dataclass(frozen=True)
class Card:
    """One question, and the confidence of each method that decided wrongly on it."""

    question: str
    answers: Sequence[str]
    reply: str
    label: float
    image: Picture | None
    methods: Mapping[str, float]


@dataclass(frozen=True)
class Section:
    title: str
    text: Sequence[str] = ()
    figures: Sequence[Figure] = ()
    grids: Sequence[Grid] = ()
    folded: Mapping[str, Sequence[Grid | Figure]] = field(default_factory=dict)
    """What opens under a label."""
    terms: Mapping[str, str] = field(default_factory=dict)
    cards: Sequence[Card] = ()
    notes: Sequence[str] = ()
    links: Mapping[str, str] = field(default_factory=dict)
    downloads: Sequence[Download] = ()
    commands: Sequence[str] = ()


@dataclass(frozen=True)
class Page:
    path: str
    tab: str
    """The tab leads to the first page that names it."""
    title: str
    lead: Sequence[str]
    sections: Sequence[Section]


def slug(name: str, *identity: object) -> str:
    """A readable file name that is safe on any host, and the same in every build."""
    words = re.sub(r"[^a-z0-9]+", "-", name.lower())[:60].strip("-")
    return f"{words or 'x'}-{digest(name, *identity)[:10]}"


def table_slug(ranking: Ranking) -> str:
    """It owes nothing to the other tables or to the methods, so a link outlives further runs."""
    result = first(ranking)
    identity = result.identity.model_dump(mode="json", exclude={"method", "parameters"})
    name = f"{result.identity.task} {result.identity.model.rpartition('/')[2]}"
    return slug(name, identity, result.fingerprints.model_dump(), result.synthetic)


def table_path(ranking: Ranking) -> str:
    return f"table-{table_slug(ranking)}.html"


def task_name(ranking: Ranking) -> str:
    return first(ranking).identity.task + (" (synthetic)" if first(ranking).synthetic else "")


def conditions(ranking: Ranking) -> str:
    """What its title says beyond the task and the model."""
    return ranking.title.removeprefix(f"{task_name(ranking)}, {first(ranking).identity.model}, ")


def table_column(label: str, ranking: Ranking, note: str = "") -> Column:
    counts = {"tested": ranking.n, "left out": first(ranking).left_out, "failed": ranking.failures}
    note += "\n".join(f"{count:,} {name}" for name, count in counts.items() if count or name == "tested")
    return Column(label, ranking.title, href=table_path(ranking), note=note)
