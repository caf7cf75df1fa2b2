"""The site's tables of transfer between data sets, and of perturbations."""

from collections.abc import Sequence
from statistics import fmean

from harness.metrics import METRICS
from harness.report.comparing import Matrix, MethodRow, PerturbationStudy, Source
from harness.report.differences import FLOOR
from harness.report.ranking import Ranking
from harness.report.site.addresses import table_path
from harness.report.site.cells import MEAN_UNSEEN, floor_row, linked_method, over_floor_cell
from harness.report.site.datasets import DataSets
from harness.report.site.paired import Paired, Resampler, floor_of
from harness.report.tables import BOUNDS, METHOD, Cell, Column, Grid, in_blocks, interval_cell, number, number_cell


class ShiftGrids:
    def __init__(self, sets: DataSets, resampler: Resampler) -> None:
        self.sets, self.resampler, self._unseen = sets, resampler, dict[str, Paired]()

    def unseen(self, source: Source) -> Paired:
        """The means over the sets that its methods were not fitted on."""
        if (key := next(each.title for each in source.rankings if each.is_crossed)) not in self._unseen:
            tested = source.rankings, source.lines, source.averaged
            self._unseen[key] = self.resampler.mean(*tested) if source.averaged else Paired({}, 0)
        return self._unseen[key]

    def summary(self, matrix: Matrix) -> Grid:
        """Methods against what they were fitted on. The highest on average come first."""
        means = [self.unseen(source) for source in matrix.sources]
        lines = {line.name: line for source in matrix.sources for line in source.lines}
        rows = [
            [linked_method(line), *(over_floor_cell(line if name in own.draws else None, own) for own in means)]
            for name, line in lines.items()
            if line.result.role != "bound" and not line.result.own_answers
        ]
        columns = [
            Column(self.sets.name(source.name), note=f"floor {number(own.score(FLOOR).value)}")
            for source, own in zip(matrix.sources, means, strict=True)
        ]
        caption = "A-Acc over the floor on the unseen sets, by what the method was fitted on"
        return Grid(caption, [METHOD, *columns], {"": sorted(rows, key=_merit)})

    def heat_map(self, source: Source, metric: str) -> Grid:
        unseen = self.unseen(source)

        def row(line: MethodRow) -> list[Cell]:
            mean = number_cell(line.mean(metric, source.averaged))
            if metric != "a_acc":
                return [linked_method(line), mean, *(number_cell(line.mean(metric, [at])) for at in places)]
            scores = (_score(line, at, metric) for at in places)
            return [linked_method(line), interval_cell(unseen.score(line.name)), *scores]

        places = range(len(source.rankings))
        targets = [
            self._column(self.sets.name(name), each, "" if each.is_crossed else "in-domain\n")
            for name, each in zip(source.targets, source.rankings, strict=True)
        ]
        blocks = in_blocks((line for line in source.lines if line.result.role != "bound"), row)
        if metric == "a_acc":
            blocks[BOUNDS] = [floor_row([unseen.score(FLOOR).value, *map(floor_of, source.rankings)])]
        caption = f"{METRICS[metric].heading}, fitted on {self.sets.name(source.name)}"
        return Grid(caption, [METHOD, MEAN_UNSEEN, *targets], blocks)

    def perturbed_over_floor(self, study: PerturbationStudy) -> Grid:
        tables = [*map(self.resampler.table, study.rankings.values())]
        rows = [
            [linked_method(line), *map(over_floor_cell, line.cells, tables)]
            for line in study.lines
            if line.result.role != "bound" and not line.result.own_answers
        ]
        columns = [
            self._column(name or "clean", each, f"floor {number(floor_of(each))}\n")
            for name, each in study.rankings.items()
        ]
        return Grid("A-Acc over the floor", [METHOD, *columns], {"": rows})

    def perturbed(self, caption: str, study: PerturbationStudy, metric: str) -> Grid:
        places = {at: name for at, name in enumerate(study.rankings) if name or metric in METRICS}

        def row(line: MethodRow) -> list[Cell]:
            return [linked_method(line), *(_score(line, at, metric) for at in places)]

        columns = [METHOD, *(self._column(name or "clean", study.rankings[name]) for name in places.values())]
        blocks = in_blocks(study.lines, row)
        if metric == "a_acc":
            blocks[BOUNDS].append(floor_row(map(floor_of, study.rankings.values())))
        return Grid(caption, columns, blocks)

    def _column(self, label: str, ranking: Ranking, note: str = "") -> Column:
        counts = {"tested": ranking.n, "left out": ranking.first.left_out, "failed": ranking.failures}
        note += "\n".join(f"{count:,} {name}" for name, count in counts.items() if count or name == "tested")
        note += "" if self.resampler.winner(ranking) else "\nno winner"
        return Column(label, self.sets.title(ranking), href=table_path(ranking), note=note)


def _score(line: MethodRow, at: int, metric: str) -> Cell:
    return interval_cell(row.result.metrics.get(metric) if (row := line.cells[at]) else None)


def _merit(row: Sequence[Cell]) -> tuple[float, str]:
    values = [cell.value for cell in row[1:] if cell.value is not None]
    return -fmean(values) if values else 2, row[0].text
