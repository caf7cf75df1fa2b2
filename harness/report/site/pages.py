"""Fills the templates: which pages there are, their addresses, and the tables that only the site shows."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from harness.core.hashing import digest
from harness.core.progress import counted
from harness.metrics import METRICS
from harness.report import commands, comparing, formats, latex, tables
from harness.report.comparing import MethodRow, Overall, PerturbationStudy, Source
from harness.report.ranking import Ranking, age_order
from harness.report.site import figures, reuse, samples
from harness.report.tables import (
    METHOD,
    RANK,
    TIME,
    Cell,
    Column,
    Grid,
    in_blocks,
    method_cell,
    metric_column,
    number_cell,
    task_name,
)

MAX_ROWS = 300
"""Of overall rankings and whole tables on the first page. Further overall rankings have a page of their own."""
PARTIAL = "Missing from some table, not ranked"


def site_files(
    rankings: Sequence[Ranking], logs: Mapping[str, samples.Log], intact: Mapping[str, Path]
) -> dict[str, bytes | Path]:
    """Every file's content by its name, the index last. A path stands for its content.

    `intact` are the files that an earlier build left.
    """
    written: dict[str, bytes | Path] = {}

    def save(name: str, text: str) -> str:
        written[name] = (text.removesuffix("\n") + "\n").encode(errors="backslashreplace")
        return name

    def copy_image(path: Path) -> str:
        written[name := f"images/{hashlib.sha256(path.read_bytes()).hexdigest()[:20]}.jpg"] = path
        return name

    def render(path: str, template: str, context: dict[str, Any]) -> None:
        save(path, environment.get_template(f"{template}.html").render(context, path=path, contents=[]))

    pages, environment = list(_pages(rankings, logs)), _environment()
    tabs = {path for path, template, _ in pages if template != "cards"}
    environment.globals |= {"save": save, "copy_image": copy_image, "paths": tabs}
    for name in ("site.css", "site.js"):
        save(name, (files(__package__) / "templates" / name).read_text("utf-8"))
    earlier, record = reuse.reusable(intact), []
    for ranking in counted(rankings, "Drawing the leaderboard", "table"):
        key, before = reuse.page_key(ranking, tabs), len(written)
        if key in earlier:
            written.update(earlier[key])
        else:
            render(table_path(ranking), "table", {"ranking": ranking})
        record.append(" ".join([key, *islice(written, before, None)]))
    save(reuse.RECORD, "\n".join(record))
    for page in pages:
        render(*page)
    return written


def _pages(rankings: Sequence[Ranking], logs: Mapping[str, samples.Log]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Those besides the tables' own: each one's path, its template, and what that is filled with."""
    if matrices := comparing.matrices(rankings):
        yield "transfer.html", "transfer", {"matrices": matrices}
    if studies := comparing.perturbation_studies(rankings):
        yield "perturbations.html", "perturbations", {"studies": studies}
    if logged := [each for each in rankings if each.first.fingerprints.answers in logs]:
        yield "mistakes.html", "mistakes", {"logged": logged, "rankings": rankings}
    for each in logged:
        cards = samples.mistakes(each, logs[each.first.fingerprints.answers])
        yield f"mistakes-{table_slug(each)}.html", "cards", {"ranking": each, "cards": cards}
    yield "papers.html", "papers", {"papers": read_papers()}
    yield "definitions.html", "definitions", _definitions(rankings)
    shown, further = _front_page(rankings)
    if further:
        yield "overall.html", "overall", {"boards": further}
    yield "index.html", "index", {"shown": shown, "rankings": rankings}


def _environment() -> Environment:
    environment = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
    environment.trim_blocks = environment.lstrip_blocks = True
    environment.add_extension("jinja2.ext.do")
    modules = (commands, comparing, figures, formats, latex, samples, tables)
    functions = (slug, table_slug, table_path, conditions, made, overall_grid, listing, heat_map, perturbed_grid)
    environment.globals |= {each.__name__.rpartition(".")[2]: each for each in (*modules, *functions)}
    return environment


def _front_page(rankings: Sequence[Ranking]) -> tuple[list[Overall | Ranking], list[Overall]]:
    """What it shows, and the overall rankings that find no room. A table that none covers is shown whole."""
    boards = comparing.overalls(rankings)
    covered = {each.title for board in boards for each in board.rankings}
    whole = [each for each in rankings if each.is_in_domain and each.title not in covered]
    shown: list[Overall | Ranking] = []
    further: list[Overall] = []
    room = MAX_ROWS
    for board in boards:
        room -= len(board.lines)
        (shown if room >= 0 or not shown else further).append(board)
    for ranking in sorted(whole, key=lambda each: each.first.synthetic):
        if (room := room - len(ranking.rows)) >= 0:
            shown.append(ranking)
    return shown, further


def _definitions(rankings: Sequence[Ranking]) -> dict[str, Any]:
    quality = (column for name, column in tables.QUALITY.items() if name not in METRICS)
    results = sorted((row.result for each in rankings for row in each.rows), key=age_order)
    methods = {result.identity.method: "" for result in results}
    methods |= {result.identity.method: line for result in results if (line := tables.describe_method(result))}
    return {"metrics": [*map(metric_column, rankings[0].metrics.values()), tables.POOLED, *quality], "methods": methods}


def read_papers() -> Any:
    return yaml.safe_load((files(__package__) / "data" / "papers.yaml").read_text("utf-8"))


def slug(name: str, *identity: object) -> str:
    """A readable file name that is safe on any host, and the same in every build."""
    words = re.sub(r"[^a-z0-9]+", "-", name.lower())[:60].strip("-")
    return f"{words or 'x'}-{digest(name, *identity)[:10]}"


def table_slug(ranking: Ranking) -> str:
    """It owes nothing to the other tables or to the methods, so a link outlives further runs."""
    result = ranking.first
    identity = result.identity.model_dump(mode="json", exclude={"method", "parameters"})
    name = f"{result.identity.task} {result.identity.model.rpartition('/')[2]}"
    return slug(name, identity, result.fingerprints.model_dump(), result.synthetic)


def table_path(ranking: Ranking) -> str:
    return f"table-{table_slug(ranking)}.html"


def conditions(ranking: Ranking) -> str:
    """What its title says beyond the task and the model."""
    return ranking.title.removeprefix(f"{task_name(ranking)}, {ranking.first.identity.model}, ")


def made(ranking: Ranking) -> str:
    return f"{ranking.created:%Y-%m-%d %H:%M} UTC" if ranking.created else "not recorded"


def overall_grid(board: Overall) -> Grid:
    title = f"Overall, {board.model or 'all models'}" + (" (synthetic)" if board.rankings[0].first.synthetic else "")
    metrics = [each for each in tables.metrics_in(board.rankings[0], "interval", "main") if each.name != "a_acc"]
    each_table = board.rankings if board.model else []

    def cells(line: MethodRow) -> list[Cell]:
        score = board.scores.get(line.name)
        rank, tie = (score.rank, score.tie) if score else (None, None)
        ranked = [row for row in line.cells if row and row.rank]
        ties = [bool(row and row.tie) for row in line.cells]
        return [
            tables.rank_cell(rank, tie, any(row.worse_than_chance for row in line.cells if row)),
            method_cell(line, strong=bool(tie)),
            tables.interval_cell(score.a_acc if score else None),
            *(number_cell(line.mean(metric.name, range(len(line.cells)))) for metric in metrics),
            Cell(f"{sum(ties)} of {len(ranked)}", sum(ties)) if ranked else Cell(""),
            tables.time_cell([row.result.cost if row else None for row in line.cells]),
            *(number_cell(line.mean("a_acc", [at]), strong=ties[at]) for at in range(len(each_table))),
        ]

    columns = [
        RANK,
        METHOD,
        *(metric_column(metric)._replace(note="mean") for metric in (METRICS["a_acc"], *metrics)),
        Column("Best or tied", "The tables in which it is the best, or cannot be told apart from it.", note="tables"),
        TIME._replace(note="mean", hint=f"{TIME.hint} Only where all were timed on the same hardware."),
        *(Column(task_name(each), each.title, href=table_path(each), note="A-Acc") for each in each_table),
    ]
    whole = in_blocks((line for line in board.lines if line.name in board.scores), cells)
    partial = [cells(line) for line in board.lines if line.name not in board.scores]
    return Grid(title, columns, {"": whole.pop(""), PARTIAL: partial, **whole}, named_by=1)


def listing(caption: str, rankings: Sequence[Ranking]) -> Grid:
    columns = [
        *(Column(label, order="text") for label in ("Task", "Model", "Protocol", "Best method")),
        *(metric_column(METRICS[name]) for name in ("a_acc", "accuracy")),
        Column("Questions"),
        Column("Failures", order="ascending"),
        Column("Examples", "The fingerprint of the examples and the scorer.", "text"),
        Column("Made", "When its newest result was made.", "text"),
    ]
    return Grid(caption, columns, {"": [*map(_entry, rankings)]})


def _entry(ranking: Ranking) -> list[Cell]:
    best = next((row for row in ranking.contenders if row.rank), None)
    tied = sum(bool(row.tie) for row in ranking.contenders) - 1
    return [
        Cell(task_name(ranking), href=table_path(ranking)),
        Cell(ranking.first.identity.model),
        Cell(conditions(ranking)),
        Cell(best.name, tag=f"{tied} tied" if tied > 0 else "") if best else Cell("not ranked"),
        number_cell(best.result.metrics["a_acc"].value if best else None),
        number_cell(ranking.shared.metrics["accuracy"].value if ranking.shared else None),
        *(Cell(f"{count:,}", count) for count in (ranking.n, ranking.failures)),
        Cell(ranking.first.fingerprints.examples[:8]),
        Cell(made(ranking)),
    ]


def heat_map(source: Source, metric: str) -> Grid:
    def cells(line: MethodRow) -> list[Cell]:
        scores = [number_cell(line.mean(metric, [at])) for at in range(len(source.rankings))]
        return [method_cell(line), number_cell(line.mean(metric, source.averaged), strong=True), *scores]

    targets = [
        _table_column(name, each, "" if each.is_crossed else "in-domain\n")
        for name, each in zip(source.targets, source.rankings, strict=True)
    ]
    over = ", ".join(source.targets[at] for at in source.averaged)
    columns = [METHOD, Column("Mean unseen", f"Over: {over}.", note=f"tasks: {len(source.averaged)}"), *targets]
    return Grid(f"{METRICS[metric].heading}, fitted on {source.name}", columns, in_blocks(source.lines, cells))


def perturbed_grid(caption: str, study: PerturbationStudy, metric: str) -> Grid:
    places = {at: name for at, name in enumerate(study.rankings) if name or metric in METRICS}

    def cells(line: MethodRow) -> list[Cell]:
        return [method_cell(line), *(number_cell(line.mean(metric, [at])) for at in places)]

    columns = [METHOD, *(_table_column(name or "clean", study.rankings[name]) for name in places.values())]
    return Grid(caption, columns, in_blocks(study.lines, cells))


def _table_column(label: str, ranking: Ranking, note: str = "") -> Column:
    counts = {"tested": ranking.n, "left out": ranking.first.left_out, "failed": ranking.failures}
    note += "\n".join(f"{count:,} {name}" for name, count in counts.items() if count or name == "tested")
    return Column(label, ranking.title, href=table_path(ranking), note=note)
