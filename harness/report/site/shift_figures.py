"""The figures of several tables: transfer between tasks, and perturbations."""

from collections.abc import Callable, Mapping, Sequence

from harness.report.comparing import Matrix, PerturbationStudy, side_by_side
from harness.report.differences import FLOOR
from harness.report.site.charts import Axis, Chart, Figure
from harness.report.site.figures import featured
from harness.report.site.paired import floor_of

MAX_SQUARE_TASKS = 8
"""More leave no room for the figures in the cells."""

Scores = Mapping[tuple[int, int], float | None]
"""By column and row."""


def squares(matrix: Matrix, named: Callable[[str], str] = str) -> Figure:
    """Source against target, for the methods that transfer best, the controls and the floor.

    A cell gives the A-Acc, and is shaded by how far that is over the floor.
    """
    targets = sorted({name for source in matrix.sources for name in source.targets})
    tasks = [*targets, *(source.name for source in matrix.sources if source.name not in targets)]
    if len(tasks) > MAX_SQUARE_TASKS:
        return Figure([])
    places = [(tasks.index(target), tasks.index(each.name)) for each in matrix.sources for target in each.targets]
    rankings = [ranking for source in matrix.sources for ranking in source.rankings]
    single = [source for source in matrix.sources if source.name in targets] or matrix.sources
    counted = {source.rankings[at].title for source in single for at in source.averaged}
    unseen = [at for at, ranking in enumerate(rankings) if ranking.title in counted]
    unseen = [at for at in unseen if not rankings[at].first.synthetic] or unseen
    lines = featured(sorted(side_by_side(rankings), key=lambda line: -(line.mean("a_acc", unseen) or 0)))
    floors = dict(zip(places, map(floor_of, rankings), strict=True))
    scores = {line.name: {place: line.mean("a_acc", [at]) for at, place in enumerate(places)} for line in lines}
    x = Axis("Tested on", -0.5, len(targets) - 0.5, {at: str(at + 1) for at in range(len(targets))})
    names = [f"{at + 1} {named(name)}" if name in targets else name for at, name in enumerate(tasks)]
    return Figure(_squares(scores | {FLOOR: floors}, (x, Axis.of_names("Fitted on", names))) if lines else [])


def _squares(scores: Mapping[str, Scores], axes: Sequence[Axis]) -> list[Chart]:
    def gain(own: Scores, place: tuple[int, int]) -> float:
        return max((own[place] or 0) - (scores[FLOOR][place] or 1), 0)

    most, charts = max(0.01, *(gain(own, place) for own in scores.values() for place in own)), []
    for name, own in scores.items():
        chart = Chart(f"A-Acc of {name} between tasks; the tables have the figures", axes[0], axes[1], "medium", name)
        for (across, down), score in own.items():
            if score is not None:
                heat = 0.06 + 0.94 * gain(own, (across, down)) / most
                chart.tile((across - 0.5, across + 0.5), (down + 0.5, down - 0.5), heat)
                chart.label((across, down), f"{score:.2f}".removeprefix("0")[:3])
        charts.append(chart)
    return charts


def dot_plots(study: PerturbationStudy) -> Figure:
    """A-Acc under each perturbation and without, for the featured methods, beside the floor."""
    if not (lines := featured(study.lines)):
        return Figure([])
    floors = [*map(floor_of, study.rankings.values())]
    ends = (end for line in lines for row in line.cells if row for end in row.result.metrics["a_acc"])
    scale = Axis.around("A-Acc", [each for each in (*ends, *floors) if each is not None], 0.1)
    axes, charts = (scale, Axis.of_names("", [line.name for line in lines])), []
    for at, name in ((at, name) for at, name in enumerate(study.rankings) if name):  # the clean table has no name
        chart = Chart(f"A-Acc when perturbed by {name}; the table has the figures", *axes, "medium", name)
        if (floor := floors[at]) is not None:
            chart.line([(floor, chart.y.low), (floor, chart.y.high)], "floor")
        for place, line in enumerate(lines):
            if not (row := line.cells[at]) or (score := row.result.metrics["a_acc"]).value is None:
                continue
            if "" in study.rankings and (clean := line.mean("a_acc", [0])) is not None:
                chart.marks([(clean, place)], "hollow")
            if score.low is not None and score.high is not None:
                chart.line([(score.low, place), (score.high, place)], "s0")
            chart.marks([(score.value, place)], "s0", line.name)
        charts.append(chart)
    legend = [("perturbed, with 95% interval", "s0"), ("clean", "hollow"), ("the floor, perturbed", "floor")]
    return Figure(charts, legend)
