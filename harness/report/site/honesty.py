"""HonestVQA's tables, confidence-entropy map and embedding separation."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from harness.core.result import Result
from harness.metrics import RIGHT
from harness.report.extras import QUALITY, quality_rows
from harness.report.ranking import Ranking, Standing
from harness.report.site import cells
from harness.report.site.charts import Axis, Chart, key
from harness.report.site.commands import repeat
from harness.report.site.glossary import metric_column
from harness.report.site.parts import Cell, Column, Figure, Grid, Panel, Section, table_slug

MAP_BINS = 5
MAX_POINTS = 400
MAX_EMBEDDINGS = 3
_DETAILS = {"base_confidence", "base_entropy", "confidence", "entropy", "embedding_x", "embedding_y"}


def honesty_sections(ranking: Ranking) -> Iterator[Section]:
    rows = sorted(ranking.standings, key=lambda row: (len(row.name), row.name))  # default settings come first
    if held := [row for row in rows if "base" in row.result.quality]:
        yield _quality(ranking, held)
    if ranking.n and (detailed := [row for row in rows if row.result.details.keys() >= _DETAILS]):
        yield _maps(detailed[0])
        yield _embeddings(detailed[:MAX_EMBEDDINGS])


def _quality(ranking: Ranking, held: Sequence[Standing]) -> Section:
    keys, rows = quality_rows(sorted(held, key=lambda row: row.name))
    columns = [
        Column("Answers of", order="text"),
        *(metric_column(name)._replace(label=QUALITY[name]) for name in keys),
    ]
    body = [[Cell(name), *map(cells.with_interval, values)] for name, values in rows.items()]
    grid = Grid("Answer quality", columns, {"": body})
    text = ["How good the answers themselves are, with no abstention."]
    if len(rows) > 1:
        text[0] += (
            " A method that re-ranks the model's candidates is scored here on the answers that it picks. Rows with "
            "changed parameters are its ablations and sensitivity: for HonestVQA, lambda_1=0 drops the alignment "
            "loss and lambda_2=0 the contrastive loss. Higher H-Score and ECI are better."
        )
    files = cells.downloads(f"Answer quality, {ranking.title}", [grid], [], table_slug(ranking))
    return Section("Answer quality", text, grids=[grid], downloads=files, commands=repeat(row.result for row in held))


def _maps(row: Standing) -> Section:
    tested = np.array(row.result.questions.split) == "test"
    columns = {name: np.array(values)[tested] for name, values in row.result.details.items()}
    wrong = np.array(row.result.questions.label)[tested] < RIGHT
    top = max(np.ceil(2 * max(columns["base_entropy"].max(), columns["entropy"].max())) / 2, 0.5)
    across, up = np.linspace(0, 1, MAP_BINS + 1), np.linspace(0, top, MAP_BINS + 1)
    axes = Axis.unit("Confidence", MAP_BINS), Axis("Entropy", 0, top, {edge: f"{edge:g}" for edge in up.tolist()})
    panels = []
    for heading, prefix in (("Base model", "base_"), (row.name, "")):
        x, y = columns[f"{prefix}confidence"].clip(0, 1), columns[f"{prefix}entropy"].clip(0, top)
        totals, errors = (np.histogram2d(x[rows], y[rows], (across, up))[0] for rows in (slice(None), wrong))
        chart = Chart(f"Wrong answers by confidence and entropy: {heading}", *axes)
        spans = list(pairwise(across.tolist())), list(pairwise(up.tolist()))
        for column, line in np.argwhere(totals):
            width, height = spans[0][column], spans[1][line]
            chart.tile(width, height, 0.08 + 0.92 * errors[column, line] / totals[column, line])
            chart.label((sum(width) / 2, sum(height) / 2), f"{errors[column, line]:.0f}/{totals[column, line]:.0f}")
        panels.append(chart.panel(heading))
    text = (
        "Test questions by the confidence and entropy of their candidate answers, before and after calibration. "
        "A cell reads wrong/all, for the model's own answers, and its shade grows with the share that is wrong. "
        "Wrong answers at the lower right are the confident ones."
    )
    return Section("Confidence and entropy", [text], [Figure("", panels)], commands=repeat([row.result]))


def _embeddings(rows: Sequence[Standing]) -> Section:
    text = (
        "Each answer's learned embedding, on the two principal axes of the train split. Every fit has its own axes, "
        f"so a panel shows one fold's test questions, {MAX_POINTS} at most."
    )
    legend = [key("right answer", "right", line=False), key("wrong answer", "wrong", line=False)]
    figure = Figure("", [_embedding(row.name, row.result) for row in rows], legend, "medium")
    return Section("Embedding separation", [text], [figure], commands=repeat(row.result for row in rows))


def _embedding(name: str, result: Result) -> Panel:
    questions, x, y = result.questions, result.details["embedding_x"], result.details["embedding_y"]
    tested = [row for row, split in enumerate(questions.split) if split == "test"]
    fold = min(questions.fold[row] for row in tested)
    rows = sorted((row for row in tested if questions.fold[row] == fold), key=questions.id.__getitem__)[:MAX_POINTS]
    axes = (Axis.around(label, [own[row] for row in rows]) for label, own in (("First axis", x), ("Second axis", y)))
    chart = Chart(f"Embeddings of right and wrong answers: {name}", next(axes), next(axes), "medium")
    for style, right in (("right", True), ("wrong", False)):
        chart.marks([(x[row], y[row]) for row in rows if (questions.label[row] >= RIGHT) == right], style)
    return chart.panel(f"{name}, {len(rows)} questions")
