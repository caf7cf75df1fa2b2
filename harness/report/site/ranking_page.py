"""The page of one table: its ranking, and the figures on the same answers."""

from collections.abc import Iterator

from harness.report import documents, records
from harness.report.comparing import first
from harness.report.extras import COST_HEADER, cost_cells
from harness.report.layout import Layout
from harness.report.loading import outcomes_of
from harness.report.ranking import Ranking, Standing
from harness.report.site import cells, figures
from harness.report.site.charts import SERIES, key
from harness.report.site.commands import repeat, repeat_tables
from harness.report.site.glossary import metric_column
from harness.report.site.honesty import honesty_sections
from harness.report.site.parts import (
    Cell,
    Column,
    Download,
    Figure,
    Grid,
    Page,
    Section,
    conditions,
    table_path,
    table_slug,
    task_name,
)

_POINT_METRICS = ("er", "coverage", "r_acc", "a_prec", "detection_f1", "aurc", "ece", "brier", "h_score")


def ranking_page(ranking: Ranking) -> Page:
    title = f"{task_name(ranking)} with {first(ranking).identity.model}"
    sections = [ranking_section(ranking, "Ranking"), *_curves(ranking), *_cost(ranking), *_layers(ranking)]
    sections += [*honesty_sections(ranking), _record(ranking)]
    return Page(table_path(ranking), "Rankings", title, [conditions(ranking)], sections)


def ranking_section(ranking: Ranking, title: str) -> Section:
    layout, path = Layout.of(ranking), f"downloads/{table_slug(ranking)}"
    files = [
        Download("CSV", f"{path}.csv", records.as_csv([ranking])),
        Download("LaTeX", f"{path}.tex", documents.latex(layout)),
    ]
    text, grids = [" ".join(layout.summary)], [_grid(ranking)]
    return Section(title, text, grids=grids, notes=layout.notes, downloads=files, commands=repeat_tables([ranking]))


def _grid(ranking: Ranking) -> Grid:
    pooled = all("auroc_with_clean" in row.result.metrics for row in ranking.standings)
    leading = ["a_acc", "auroc", *(["auroc_with_clean"] if pooled else [])]
    timed = any(row.result.cost for row in ranking.standings)

    def line(row: Standing) -> list[Cell]:
        metrics, cost = row.result.metrics, row.result.cost
        return [
            cells.place(row.rank, row.tie),
            cells.method(row.name, row.result, strong=bool(row.tie)),
            *(cells.with_interval(metrics[name]) for name in leading),
            *(cells.figure(metrics[name].value) for name in _POINT_METRICS),
            *([cells.milliseconds([cost])] if timed else []),
        ]

    columns = [
        cells.RANK,
        cells.METHOD,
        *map(metric_column, (*leading, *_POINT_METRICS)),
        *([cells.TIME] if timed else []),
    ]
    parts = {"": ranking.contenders, cells.OWN_ANSWERS: ranking.own_answers, cells.BOUNDS: ranking.bounds}
    blocks = {label: [*map(line, rows)] for label, rows in parts.items()}
    return cells.draw_bars(Grid(f"Methods on {task_name(ranking)}", columns, blocks, named_by=1), column=2)


def _curves(ranking: Ranking) -> Iterator[Section]:
    if not ranking.n or not (shown := figures.featured(ranking.contenders)):
        return
    outcomes = {row.name: outcomes_of(row.result) for row in ranking.contenders}
    commands = repeat(row.result for row in ranking.contenders)
    together, alone = figures.risk_figures(shown, outcomes)
    text = (
        "The error among the answers given, as a method answers more of the questions, most confident first. "
        "Lower is better. Shown are the first methods of the table and the controls."
    )
    yield Section("Risk and coverage", [text], [together], folded={"Every method": [alone]}, commands=commands)

    panels = {row.name: figures.reliability_panel(row, outcomes[row.name]) for row in ranking.contenders}
    leading = Figure("", [panels.pop(row.name) for row in shown], [key("perfect calibration", "floor")], "small")
    rest = {"The other methods": [Figure("", list(panels.values()), size="small")]} if panels else {}
    text = (
        "Accuracy in each tenth of confidence. Points under the diagonal are overconfident. "
        "The bars give each tenth's share of the questions."
    )
    yield Section("Reliability", [text], [leading], folded=rest, commands=commands)


def _cost(ranking: Ranking) -> Iterator[Section]:
    costs = [(row, row.result.cost) for row in ranking.standings if row.result.cost]
    if not costs:
        return
    body = []
    for row, cost in costs:
        values = (cost.seconds and 1000 * cost.seconds, cost.flops, cost.peak_bytes, cost.fit_seconds, cost.labels)
        body.append([cells.method(row.name, row.result), *map(Cell, cost_cells(cost), values)])
    grid = Grid("Cost", [cells.METHOD, *(Column(label, order="ascending") for label in COST_HEADER[1:])], {"": body})
    hardware = sorted({cost.hardware for _, cost in costs if cost.hardware})
    text = "What each method costs beyond the model's answer. A method whose time was not measured is not drawn."
    text += f" Timed on {'; '.join(hardware)}." if hardware else ""
    text += " Times from different hardware cannot be compared." if len(hardware) > 1 else ""
    yield Section(
        "Quality against cost",
        [text],
        figures.cost_figure(ranking.contenders),
        folded={"Time, FLOPs, memory and labels of every method": [grid]},
        commands=repeat(row.result for row, _ in costs),
    )


def _layers(ranking: Ranking) -> Iterator[Section]:
    if rows := [row for row in ranking.contenders if row.result.layers][: len(SERIES)]:
        text = "Test A-Acc of each layer's probe alone. The ensembles choose their layers on validation, not from this."
        yield Section("Layers", [text], [figures.layer_figure(rows)], commands=repeat(row.result for row in rows))


def _record(ranking: Ranking) -> Section:
    result = first(ranking)
    versions = sorted(
        {f"{name} {version}" for row in ranking.standings for name, version in row.result.versions.items()}
    )
    terms = {
        "Model settings": ", ".join(f"{name}={value}" for name, value in result.identity.model_settings.items()),
        "Examples and scorer": f"{result.fingerprints.examples}. Compare models only where this matches.",
        "Answers and labels": f"{result.fingerprints.answers}. Every method in the table has this one.",
        "Software": ", ".join(versions),
    }
    return Section("What was measured", terms={name: text for name, text in terms.items() if text})
