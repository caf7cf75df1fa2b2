"""The first page: the overall rankings, and the way to every table."""

from collections.abc import Sequence
from dataclasses import replace

from harness.report import records
from harness.report.comparing import Line, first, is_home
from harness.report.ranking import Ranking
from harness.report.site import cells
from harness.report.site.commands import repeat_tables
from harness.report.site.glossary import metric_column
from harness.report.site.overall import Overall, overalls
from harness.report.site.parts import Cell, Column, Download, Grid, Page, Section, conditions, table_path, task_name
from harness.report.site.ranking_page import ranking_section

MAX_ROWS = 300
"""Of overall rankings and whole tables on this page. Further overall rankings have a page of their own."""
LEAD = (
    "A vision-language model reads text in an image, and sometimes reads it wrong. Each method here judges the same "
    "answers, and decides which to give and which to withhold. They are ranked by abstention accuracy (A-Acc): "
    "how often that decision is right."
)
RULE = [
    "Overall is the unweighted mean of A-Acc over the tables counted. A method that is missing from any of them has "
    "no mean and no rank. Each model and task counts once, with its fullest ranked table of clean, in-domain results.",
    "*: the best mean, or cannot be told apart from it. Intervals are 95%, from resampling groups within each table.",
    "Under a task, bold marks the best in that table and those tied with it.",
]
PARTIAL = "Missing from some table, not ranked"


def front_pages(rankings: Sequence[Ranking]) -> list[Page]:
    """A table that no overall ranking covers is shown whole, while there is room."""
    boards, home = overalls(rankings), [each for each in rankings if is_home(each)]
    covered = {each.title for board in boards for each in board.rankings}
    whole = sorted((each for each in home if each.title not in covered), key=lambda each: first(each).synthetic)
    shown: list[Section] = []
    further: list[Section] = []
    room = MAX_ROWS
    for board in boards:
        room -= len(board.lines)
        (shown if room >= 0 or not shown else further).append(_overall(board))
    for ranking in whole:
        if (room := room - len(ranking.standings)) >= 0:
            links = {"Curves, cost and layers": table_path(ranking)}
            shown.append(replace(ranking_section(ranking, ranking.title), links=links))
    more = [Page("overall.html", "Rankings", "Further overall rankings", [], further)] if further else []
    directory = _directory(rankings, {page.title: page.path for page in more})
    sections = [*shown[:1], directory, *shown[1:]]
    return [Page("index.html", "Rankings", "Knowing when a model has misread", [LEAD], sections), *more]


def _overall(board: Overall) -> Section:
    tables = board.rankings
    title = f"Overall, {board.model or 'all models'}" + (" (synthetic)" if first(tables[0]).synthetic else "")
    columns = [
        cells.RANK,
        cells.METHOD,
        *(metric_column(name)._replace(note="mean") for name in ("a_acc", "auroc")),
        Column("Best or tied", "The tables in which it is the best, or cannot be told apart from it.", note="tables"),
        cells.TIME._replace(note="mean", hint=f"{cells.TIME.hint} Only where all were timed on the same hardware."),
        *(Column(task_name(each), each.title, href=table_path(each), note="A-Acc") for each in tables if board.model),
    ]
    whole = cells.in_blocks((line for line in board.lines if line.name in board.scores), lambda line: _row(board, line))
    partial = [_row(board, line) for line in board.lines if line.name not in board.scores]
    blocks = {"": whole.pop(""), PARTIAL: partial, **whole}
    grid = cells.draw_bars(Grid(title, columns, blocks, named_by=1), column=2)
    questions, failures = sum(each.n for each in tables), sum(each.failures for each in tables)
    text = f"The mean over {len(tables)} tables. Test questions: {questions:,}. Failures: {failures:,}."
    counted = replace(_listing("Tables counted", tables), sortable=False)
    return Section(
        title,
        [text],
        grids=[grid],
        folded={"The tables counted": [counted]},
        notes=RULE if board.model else RULE[:2],
        downloads=cells.downloads(title, [grid], [text, *RULE[:2]], str(board.model)),
        commands=repeat_tables(tables),
    )


def _row(board: Overall, line: Line) -> list[Cell]:
    score, places = board.scores.get(line.name), range(len(board.rankings))
    ranked = [row for row in line.cells if row and row.rank]
    ties = sum(bool(row.tie) for row in ranked)
    each = [
        replace(cells.figure(line.mean("a_acc", [at])), strong=bool(row and row.tie))
        for at, row in enumerate(line.cells)
    ]
    return [
        cells.place(score.rank, score.tie) if score else Cell(""),
        cells.method(line.name, line.result, strong=bool(score and score.tie)),
        cells.with_interval(score.a_acc) if score else cells.figure(None),
        cells.figure(line.mean("auroc", places)),
        Cell(f"{ties} of {len(ranked)}", ties) if ranked else Cell(""),
        cells.milliseconds([row.result.cost if row else None for row in line.cells]),
        *(each if board.model else []),
    ]


def _directory(rankings: Sequence[Ranking], links: dict[str, str]) -> Section:
    home, away = ([each for each in rankings if is_home(each) == wanted] for wanted in (True, False))
    text = (
        "One table for each set of answers, with its curves, cost and layers. "
        "Methods are comparable within a table, and models only on the same examples."
    )
    others = [_listing("Transfer and perturbation tables", away)]
    return Section(
        "By model and task",
        [text],
        grids=[_listing("Tables by model and task", home)] if home else others,
        folded={f"Transfer and perturbation tables ({len(away):,})": others} if home and away else {},
        links=links,
        downloads=[Download("Every result as CSV", "downloads/results.csv", records.as_csv(rankings))],
    )


def _listing(caption: str, rankings: Sequence[Ranking]) -> Grid:
    columns = [
        *(Column(label, order="text") for label in ("Task", "Model", "Protocol", "Best method")),
        metric_column("a_acc"),
        metric_column("accuracy"),
        Column("Questions"),
        Column("Failures", order="ascending"),
        Column("Examples", "The fingerprint of the examples and the scorer.", "text"),
    ]
    return Grid(caption, columns, {"": [*map(_entry, rankings)]})


def _entry(ranking: Ranking) -> list[Cell]:
    best = next((row for row in ranking.contenders if row.rank), None)
    tied = sum(bool(row.tie) for row in ranking.contenders) - 1
    return [
        Cell(task_name(ranking), href=table_path(ranking)),
        Cell(first(ranking).identity.model),
        Cell(conditions(ranking)),
        Cell(best.name, tag=f"{tied} tied" if tied > 0 else "") if best else Cell("not ranked"),
        cells.figure(best.result.metrics["a_acc"].value if best else None),
        cells.figure(ranking.shared.metrics["accuracy"].value if ranking.shared else None),
        cells.count(ranking.n),
        cells.count(ranking.failures),
        Cell(first(ranking).fingerprints.examples[:8]),
    ]
