"""`--layout tasks`: tables of methods against tasks."""

from collections.abc import Sequence

from harness.core.errors import HarnessError
from harness.metrics import Metric
from harness.report.comparing import MethodRow, grouped, newest, passed_over, protocol, side_by_side, without_task
from harness.report.ranking import Ranking, table_titles
from harness.report.tables import (
    METHOD,
    Cell,
    Grid,
    TextReport,
    in_blocks,
    interval_cell,
    interval_note,
    method_cell,
    metric_column,
    number_cell,
    task_name,
)


def task_reports(rankings: Sequence[Ranking], metrics: Sequence[Metric]) -> list[TextReport]:
    """Methods against tasks, for each metric and each model with its way of testing."""
    if not (studies := grouped((each for each in rankings if each.is_in_domain), protocol).values()):
        raise HarnessError("--layout tasks needs results on the tasks that the methods were fitted on")
    titles = table_titles([without_task(own[0].first, "All tasks") for own in studies])
    return [_task_report(title, own, metric) for title, own in zip(titles, studies, strict=True) for metric in metrics]


def _task_report(title: str, rankings: Sequence[Ranking], metric: Metric) -> TextReport:
    tables = [*newest(rankings, lambda result: result.identity.task).values()]
    averaged = [at for at, each in enumerate(tables) if not each.first.synthetic] or [*range(len(tables))]
    names, sign = (
        [*map(task_name, tables), *["Mean"] * (len(averaged) > 1)],
        1 if metric.higher_is_better is False else -1,
    )

    def cells(line: MethodRow) -> list[Cell]:
        own = [interval_cell(row.result.metrics[metric.name] if row else None) for row in line.cells]
        return [method_cell(line), *[*own, number_cell(line.mean(metric.name, averaged))][: len(names)]]

    means = ((line.mean(metric.name, averaged), line) for line in side_by_side(tables))
    lines = [line for mean, line in sorted(means, key=lambda pair: (pair[0] is None, sign * (pair[0] or 0)))]
    grid = Grid(
        title, [METHOD, *(metric_column(metric)._replace(label=name) for name in names)], in_blocks(lines, cells)
    )
    notes = [f"{task_name(each)} is not ranked: {each.unranked_because}." for each in tables if each.unranked_because]
    notes += ["The mean is unweighted, and leaves out synthetic tasks where there are real ones."] * ("Mean" in names)
    notes += [*passed_over(tables, len(rankings)), interval_note(tables[0])]
    return TextReport(f"{metric.heading}: {title}", [], grid, notes)
