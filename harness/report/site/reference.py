"""The pages that rank nothing: the definitions, and the figures that the papers report."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from harness.report.ranking import Ranking
from harness.report.site.glossary import method_line, read_data
from harness.report.site.parts import Cell, Column, Grid, Page, Section


def definitions_page(rankings: Sequence[Ranking]) -> Page:
    glossary = read_data("glossary")
    metrics = {
        each["label"]: each["line"] + (f" {each['better'].capitalize()} is better." if "better" in each else "")
        for each in glossary["metrics"].values()
    }
    results = [row.result for ranking in rankings for row in ranking.standings]
    methods = {result.identity.method: "Its results hold no description." for result in results}
    methods |= {result.identity.method: line for result in results if (line := method_line(result))}
    sections = [
        Section("Metrics", terms=metrics),
        Section("Methods", terms=dict(sorted(methods.items()))),
        Section("Marks", terms=glossary["marks"]),
    ]
    lead = (
        "A method gives each answer a confidence from 0 to 1, and answers when that reaches its threshold. It is "
        "fitted on a train split, its threshold is fixed or chosen on a validation split, and it is scored on the rest."
    )
    return Page("definitions.html", "Definitions", "Definitions", [lead], sections)


def papers_page() -> Page:
    lead = (
        "These figures are copied from the two papers. They were not measured here, and are never ranked with the "
        "measured ones: their questions, answers and labels differ."
    )
    sections = [
        Section(paper["name"], [paper["source"], *paper["caveats"]], grids=[*map(_grid, paper["tables"])])
        for paper in read_data("papers")
    ]
    return Page("papers.html", "Papers", "Reported by the papers", [lead], sections)


def _grid(table: dict[str, Any]) -> Grid:
    """A column is `label` or `heading / label`. Cells are separated by bars."""
    headings = [text.rpartition(" / ") for text in table["columns"].split(" | ")]
    columns = [
        Column(label, order="text" if at < table.get("text_columns", 1) else "descending")
        for at, (_, _, label) in enumerate(headings)
    ]
    spans = [(heading, len(list(own))) for heading, own in groupby(heading for heading, _, _ in headings)]
    blocks = {label: [[*map(Cell, row.split(" | "))] for row in rows] for label, rows in table["rows"].items()}
    caption = f"Table {table['number']}, as reported: {table['title']}"
    return Grid(caption, columns, blocks, sortable=False, spans=spans if len(spans) > 1 else ())
