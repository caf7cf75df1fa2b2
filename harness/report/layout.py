"""Rankings and transfer matrices as the cells and sentences that people read, before any format's markup."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from harness.core.result import Cost, Estimate, Result
from harness.report.comparing import MEANS, Matrix, kind, outdated_note
from harness.report.ranking import Ranking, ResultRow

MAIN_METRICS = {
    "a_acc": "A-Acc",
    "auroc": "AUROC",
    "auroc_within": "AUROC-within",
    "coverage_at_1": "Cov@1%",
    "coverage_at_5": "Cov@5%",
    "coverage_at_10": "Cov@10%",
}
FURTHER_METRICS = {
    "er": "ER",
    "coverage": "Cover",
    "r_acc": "R-Acc",
    "a_prec": "A-Prec",
    "detection_f1": "Det-F1",
    "aurc": "AURC",
    "ece": "ECE",
    "brier": "Brier",
    "h_score": "H-Score",
}
WITH_INTERVAL = ("a_acc", "auroc", "auroc_within")
MAX_FIELDS = 40

QUALITY = {
    "accuracy": "Accuracy",
    "token_f1": "Token F1",
    "h_score": "H-Score",
    "auroc": "ECI (AUROC)",
    "iou": "IoU",
    "low_iou": "IoU < 0.4",
}
UNKNOWN = Estimate(value=None, low=None, high=None)
COST_HEADER = ["Cost beyond the answer", "ms per question", "FLOPs", "Peak memory", "Fitting (s)", "Labels"]


@dataclass(frozen=True)
class TextTable:
    header: list[str]
    blocks: list[list[list[str]]]
    """Rows of cells, in blocks that are set apart."""
    left: int = 1
    """How many columns are aligned left."""

    @property
    def rows(self) -> list[list[str]]:
        return [row for block in self.blocks for row in block]


class TextReport(NamedTuple):
    """Plain text throughout: each format escapes it."""

    title: str
    summary: list[str]
    table: TextTable
    notes: list[str]
    extras: Sequence[TextTable] = ()


class Accuracy(NamedTuple):
    mean: float
    questions: int


def ranking_report(ranking: Ranking, *, narrow: bool = False) -> TextReport:
    """If `narrow`, the further metrics get a table of their own."""
    extras = [_quality_table(ranking), _cost_table(ranking), _pooled_table(ranking)]
    if narrow:
        rows = [[row.name, *_metric_cells(row, FURTHER_METRICS)] for row in ranking.rows]
        extras.insert(0, TextTable(["Further metrics", *FURTHER_METRICS.values()], [rows]))
    metrics = MAIN_METRICS if narrow else MAIN_METRICS | FURTHER_METRICS
    blocks = [
        [[_place(row), marked_name(row), *_metric_cells(row, metrics)] for row in block]
        for block in (ranking.contenders, ranking.own_answers, ranking.bounds)
        if block
    ]
    table = TextTable(["Rank", "Method", *metrics.values()], blocks, left=2 + len(WITH_INTERVAL))
    return TextReport(ranking.title, _summary(ranking), table, _notes(ranking), [each for each in extras if each.rows])


def matrix_report(matrix: Matrix) -> TextReport:
    targets = sorted({target for source in matrix.sources for target in source.targets})
    rows = []
    for source in matrix.sources:
        for line in source.lines:
            scores = {target: number(line.mean("a_acc", [at])) for at, target in enumerate(source.targets)}
            scores |= {source.name: f"({scores[source.name]})"} if source.name in scores else {}
            name = f"{line.name} ({kind(line.result)})" if kind(line.result) else line.name
            means = [number(line.mean(metric, source.averaged)) for metric in MEANS]
            rows.append([source.name, name, *(scores.get(target, "n/a") for target in targets), *means])
    table = TextTable(["Fitted on", "Method", *targets, *(f"Mean {name}" for name in MEANS.values())], [rows], left=2)
    notes = ["A-Acc on each task. In brackets: the task that the method was fitted on.", *matrix.notes]
    return TextReport(matrix.title, [], table, notes)


def marked_name(row: ResultRow) -> str:
    return row.name + (" (control)" if row.result.role == "control" else "")


def _metric_cells(row: ResultRow, keys: Iterable[str]) -> list[str]:
    metrics = row.result.metrics
    return [with_interval(metrics[key]) if key in WITH_INTERVAL else number(metrics[key].value) for key in keys]


def _place(row: ResultRow) -> str:
    place = "bound" if row.result.role == "bound" else "own" if row.result.own_answers else str(row.rank or "")
    return place + ("*" if row.tie else "") + ("!" if row.worse_than_chance else "")


def _summary(ranking: Ranking) -> list[str]:
    counts = (
        f"{_count(ranking.n, 'question')} tested in {_count(ranking.groups, 'group')}, "
        f"{_count(ranking.failures, 'failure')}."
    )
    if shared := ranking.shared:
        counts += f" Accuracy {with_interval(shared.metrics['accuracy'])}."
    if left_out := ranking.first.left_out:
        perturbed = ranking.first.identity.perturbation
        why = "lack what the perturbation needs" if perturbed else "share an image with the fitted task"
        counts += f" Left out: {left_out:,} that {why}."
    made = f"Made on {ranking.created:%Y-%m-%d} (UTC)." if ranking.created else "Made before results had dates."
    provenance = "; ".join(ranking.first.provenance)
    lines = [counts, f"{made} Labels: {provenance}." if provenance else made]
    return [*lines, f"Not ranked: {ranking.unranked_because}."] if ranking.unranked_because else lines


def _notes(ranking: Ranking) -> list[str]:
    notes = [*_accuracy_notes(ranking.shared or ranking.first), *outdated_note(ranking.set_aside)]
    if any(row.tie for row in ranking.contenders):
        notes.append("*: the best A-Acc, or cannot be told apart from it (the paired interval includes 0).")
    if inverted := ", ".join(row.name for row in ranking.rows if row.worse_than_chance):
        notes.append(f"!: worse than chance, with the whole interval of its AUROC under 0.5: {inverted}.")
    for row in ranking.own_answers:
        accuracy = number(row.result.metrics["accuracy"].value)
        notes.append(f"own: {row.name} is scored on its own answers (accuracy {accuracy}), so has no rank.")
    if ranking.bounds:
        notes.append("bound: a floor or the ceiling, never ranked.")
    if truncated := max(row.result.truncated for row in ranking.rows):
        notes.append(f"Cut off at max_new_tokens, and scored as written: {_count(truncated, 'answer')} in all splits.")
    return [
        *notes,
        "AUROC-within: over pairs from one field. Cov@5%: the most that a threshold answers with at most 5% error.",
        "In brackets: 95% intervals over groups. Lower is better for AURC, ECE and Brier.",
    ]


def accuracy_by_field(result: Result) -> dict[str, Accuracy]:
    """Over all splits, since the answers were fitted on nothing. Empty where the result does not say."""
    if result.questions.field is None:
        return _accuracy_by_tag(result).get("field", {})
    labels = defaultdict(list)
    for field, label in zip(result.questions.field, result.questions.label, strict=True):
        labels[field].append(label)
    return {field: Accuracy(fmean(own), len(own)) for field, own in sorted(labels.items())}


def _accuracy_by_tag(result: Result) -> dict[str, dict[str, Accuracy]]:
    return {
        tag: {value: Accuracy(part.accuracy, part.questions) for value, part in parts.items()}
        for tag, parts in result.breakdown.items()
    }


def _accuracy_notes(result: Result) -> list[str]:
    """By field, unless that is one of the task's own tags, and by those."""
    tags, fields = _accuracy_by_tag(result), accuracy_by_field(result)
    if all(fields.keys() != parts.keys() for parts in tags.values()):
        tags = {"field": fields} | tags
    notes = [_describe(tag, parts) for tag, parts in tags.items() if parts]
    unknown = (
        "These results do not record each question's field; run them again for AUROC-within and accuracy by field."
    )
    return [*notes, unknown] if result.questions.field is None else notes


def _describe(tag: str, parts: Mapping[str, Accuracy]) -> str:
    scores = [f"{value} {part.mean:.3f} (n={part.questions:,})" for value, part in parts.items()]
    if len(scores) > MAX_FIELDS:
        scores[MAX_FIELDS:] = [f"and {len(scores) - MAX_FIELDS:,} more in the CSV and JSON"]
    overall = fmean([part.mean for part in parts.values()], [part.questions for part in parts.values()])
    means = [f"{prefix} {mean:.3f} (over {values})" for prefix, (mean, values) in _prefix_means(parts).items()]
    total = f"Unweighted means: {', '.join(means)}." if means else f"Overall: {overall:.3f}."
    return f"Accuracy by {tag}, in all splits: {', '.join(scores)}. {total}"


def _prefix_means(parts: Mapping[str, Accuracy]) -> dict[str, tuple[float, int]]:
    """For values such as `en/parsing`: the unweighted mean under each prefix, and how many values it covers."""
    scores = defaultdict(list)
    for value, part in parts.items():
        if "/" in value:
            scores[value.partition("/")[0]].append(part.mean)
    return {prefix: (fmean(own), len(own)) for prefix, own in scores.items()}


def quality_rows(listed: Sequence[ResultRow]) -> tuple[list[str], dict[str, list[Estimate]]]:
    """The measures that there are, and their values for the shared answers and each method's re-ranked ones."""
    held = [row for row in listed if "base" in row.result.quality]
    rows = {"base": max((row.result.quality["base"] for row in held), key=len)} if held else {}
    rows |= {row.name: row.result.quality["calibrated"] for row in held if "calibrated" in row.result.quality}
    keys = [key for key in QUALITY if any(key in values for values in rows.values())]
    return keys, {name: [values.get(key, UNKNOWN) for key in keys] for name, values in rows.items()}


def cost_cells(cost: Cost) -> list[str]:
    time = "n/a" if cost.seconds is None else f"{1000 * cost.seconds:,.1f}"
    spread = f" ± {1000 * cost.seconds_spread:,.1f}" if cost.seconds_spread else ""
    return [
        time + spread,
        _scaled(cost.flops),
        _scaled(cost.peak_bytes, "B"),
        f"{cost.fit_seconds:,.1f}",
        f"{cost.labels:,}",
    ]


def _quality_table(ranking: Ranking) -> TextTable:
    keys, rows = quality_rows(ranking.rows)
    cells = [[name, *map(with_interval, values)] for name, values in rows.items()]
    return TextTable(["Answer quality", *(QUALITY[key] for key in keys)], [cells])


def _cost_table(ranking: Ranking) -> TextTable:
    return TextTable(
        COST_HEADER, [[[row.name, *cost_cells(row.result.cost)] for row in ranking.rows if row.result.cost]]
    )


def _pooled_table(ranking: Ranking) -> TextTable:
    pooled = {
        row.name: row.result.metrics.get("auroc_with_clean") for row in (*ranking.contenders, *ranking.own_answers)
    }
    rows = [[name, with_interval(each)] for name, each in pooled.items() if each]
    return TextTable(["Clean and perturbed together", "AUROC"], [rows])


def number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:z.3f}"


def with_interval(estimate: Estimate) -> str:
    if estimate.low is None or estimate.high is None:
        return number(estimate.value)
    low, high = (f"{end:.2f}".removeprefix("0")[:3] for end in (estimate.low, estimate.high))
    return f"{number(estimate.value)} ({low}-{high})"


def _scaled(value: float | None, unit: str = "") -> str:
    """As in `1.2 G` or `340 kB`."""
    if not value:
        return "n/a" if value is None else "0"
    power = min(sum(value >= 999.5 * 1000**step for step in range(5)), 5)
    return f"{value / 1000**power:.3g} {' kMGTP'[power].strip()}{unit}".strip()


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
