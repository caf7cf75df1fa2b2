"""Writes the published study's figures into the README and the docs, so that none is typed by hand.

python -m benchmarks.published results

A page marks a place with `<!-- figures: NAME -->` and `<!-- end -->`.
"""

import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean

from harness.metrics import Interval
from harness.report import load_results, rank
from harness.report.claims import FINE_TUNED, PROBE, SECOND_LOOKS, PaperClaim, claims, row_named, versus
from harness.report.comparing import counted_once
from harness.report.differences import FLOOR
from harness.report.ranking import Ranking, ResultRow, age_order

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / name for name in ("README.md", "docs/study.md", "docs/papers.md")]
MARKED = re.compile(r"(<!-- figures: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
MODEL, SMALLER_MODEL = (f"HuggingFaceTB/SmolVLM-{size}-Instruct" for size in ("500M", "256M"))
OURS = ("grounded", "fused")
DESIGNED_ON = ("sroie", "icdar15", "chartqa")

Tables = Sequence[Ranking]


def figures(rankings: Tables) -> dict[str, str]:
    """Markdown, by name. Tables of other models, which anyone may submit, count only for the papers' claims."""
    own, small = ([each for each in rankings if each.first.identity.model == name] for name in (MODEL, SMALLER_MODEL))
    main, smaller = counted_once(own), counted_once(small)
    left_out = [each for each in own if each.is_crossed and each.first.config["cross"] is not True]
    crossed = [each for each in own if each.is_crossed and each.first.config["cross"] is True]
    by_company = first_made(each for each in own if each.first.identity.group_by == "company")
    tuned = first_made(each for each in small if row_named(each, FINE_TUNED[0]))
    found = claims(rankings)
    return {
        "headline": headline(main, left_out),
        "sets": sets(main),
        "ranking": ranking(main, across=True),
        "unseen-in-design": leads([each for each in main if each.first.identity.task not in DESIGNED_ON]),
        "smaller-model": ranking(smaller, most=8, across=True),
        "by-company": ranking([by_company]) + "\n\n" + own_choices(by_company),
        "transfer": transfer(main, left_out, crossed),
        "perturbed": perturbed([each for each in own if each.first.identity.perturbation]),
        "fine-tuned": ranking([tuned]) + "\n\n" + training(tuned),
        "costs": costs(main),
        "verdicts": table(["Claim", "Paper", "Here"], map(verdict, found)),
    } | {anchor(claim): findings(claim) for claim in found}


def first_made(tables: Iterable[Ranking]) -> Ranking:
    """The study's table is older than any that was submitted."""
    return min(tables, key=lambda each: min(age_order(own.result) for own in each.rows))


def filled(page: str, known: dict[str, str]) -> str:
    return MARKED.sub(lambda place: f"{place[1]}{known[place[2]]}\n{place[3]}", page)


def headline(main: Tables, left_out: Tables) -> str:
    best, rival = in_order(main)[0], best_rival(main)
    unseen_rival = best_rival(left_out)
    return (
        f"On {sum(each.n for each in main):,} questions from {len(main)} sets of real images, read by SmolVLM-500M, "
        f"the best method is `{best}`.\n"
        f"It decides correctly whether to answer {percent(mean(main, best))}% of the time. "
        f"The best method that is not ours, `{rival}`, gets {percent(mean(main, rival))}%.\n"
        f"The floor, which is to answer everything or to refuse everything, is {percent(mean(main, FLOOR))}%.\n"
        f"With 95% intervals, its lead in points is {gap(main, best, rival)} over that rival, "
        f"and {gap(main, best, FLOOR)} over the floor.\n"
        f"The control `ocr_only`, which only checks the answer against OCR, gets {percent(mean(main, 'ocr_only'))}%. "
        f"The lead over it is {gap(main, best, 'ocr_only')}.\n"
        f"On a kind of image that it was not fitted on, it gets {percent(mean(left_out, best))}%, "
        f"and leads `{unseen_rival}` by {gap(left_out, best, unseen_rival)}."
    )


def sets(main: Tables) -> str:
    def cells(each: Ranking) -> list[str]:
        about, right = each.first.about, percent(each.first.metrics["accuracy"].value)
        return [f"`{name_of(each)}`", about.description, f"{each.n:,}", f"{right}%", about.citation, about.license]

    return table(["Set", "What it is", "Questions asked", "Answered right", "Credit", "Licence"], map(cells, main))


def ranking(tables: Tables, most: int | None = None, *, across: bool = False) -> str:
    """The methods that are in every table. `across` adds a column for each."""
    names, shown = in_order(tables), tables if across else []

    def cells(name: str) -> list[str]:
        means = [percent(mean(tables, name, metric)) for metric in ("a_acc", "auroc_within")]
        behind = "" if name == names[0] else gap(tables, name, names[0])
        return [labelled(tables[0], name), *means, behind, *(percent(mean([each], name)) for each in shown)]

    header = ["Method", "A-Acc", "AUROC-within", f"A-Acc against `{names[0]}`", *map(name_of, shown)]
    return table(header, map(cells, [*names[:most], FLOOR]))


def leads(tables: Tables) -> str:
    rival = best_rival(tables)
    rows = [[f"`{name}`", *(gap(tables, name, rival, metric) for metric in ("a_acc", "auroc_within"))] for name in OURS]
    return table([f"Against `{rival}`, on {', '.join(map(name_of, tables))}", "A-Acc", "AUROC-within"], rows)


def own_choices(each: Ranking) -> str:
    qualities = {"the model": row(each, "grounded").result.quality["base"]}
    qualities |= {f"`{name}`": row(each, name).result.quality["calibrated"] for name in ("ocr_only", "grounded")}
    rows = [[name, with_ends(own["accuracy"], sign="")] for name, own in qualities.items()]
    return table([f"Answers to the {each.n:,} questions, chosen by", "Right"], rows)


def training(each: Ranking) -> str:
    def cells(name: str) -> list[str]:
        found = row(each, name).result.fits[0].diagnostics
        losses = ", ".join(f"{loss:.2f}" for loss in found["validation_loss"])
        return [f"`{name}`", str(found["budget"]["steps_run"]), str(found["best_step"]), losses]

    return table(["Method", "Steps run", "Step kept", "Validation loss after each epoch"], map(cells, FINE_TUNED))


def transfer(main: Tables, left_out: Tables, crossed: Tables) -> str:
    def cells(name: str) -> list[str]:
        scores = ((own, metric) for own in (main, left_out, crossed) for metric in ("a_acc", "auroc_within"))
        return [labelled(main[0], name), *(percent(mean(own, name, metric)) for own, metric in scores)]

    header = [
        text
        for where in ("the same set", "the six others", "one other")
        for text in (f"Fitted on {where}: A-Acc", "AUROC-within")
    ]
    return table(["Method", *header], map(cells, [*in_order(left_out), FLOOR]))


def perturbed(tables: Tables) -> str:
    names = [*in_order(tables), FLOOR]
    rows = [
        [
            f"`{name_of(each)}`, `{each.first.identity.perturbation}`",
            f"{percent(each.first.metrics['accuracy'].value)}%",
            *(percent(mean([each], name)) for name in names),
        ]
        for each in tables
    ]
    return table(["A-Acc on", "Answered right", *(labelled(tables[0], name) for name in names)], rows)


def costs(main: Tables) -> str:
    def cells(name: str) -> list[str]:
        tables = [
            each for each in main if (own := row_named(each, name)) and own.result.cost and own.result.cost.seconds
        ]
        seconds = [row(each, name).result.cost.seconds or 0 for each in tables]  # type: ignore[union-attr]
        where = "all" if len(tables) == len(main) else ", ".join(map(name_of, tables))
        return [labelled(tables[0], name), f"{fmean(seconds):.2f}", where]

    names = [name for name in (PROBE, *SECOND_LOOKS) if any(row_named(each, name) for each in main)]
    return table(["Method", "Seconds a question, beyond the answer", "Sets on which it was timed"], map(cells, names))


def verdict(claim: PaperClaim) -> list[str]:
    return [f"[{claim.text}](#{anchor(claim)})", claim.paper or "neither", claim.verdict]


def findings(claim: PaperClaim) -> str:
    def cell(own: Interval) -> str:
        return with_ends(own) if (own.low or 0) <= 0 <= (own.high or 0) else f"**{with_ends(own)}**"

    return table(["Finding", "Where", "Points"], ([what, where, cell(own)] for what, where, own in claim.findings))


def anchor(claim: PaperClaim) -> str:
    return claim.text.lower().replace(" ", "-")


def in_order(tables: Tables) -> list[str]:
    """The methods that are in every table, best first."""
    names = set.intersection(*({own.result.identity.method for own in each.contenders} for each in tables))
    return sorted(sorted(names), key=lambda name: -mean(tables, name))


def best_rival(tables: Tables) -> str:
    return next(name for name in in_order(tables) if name not in OURS and row(tables[0], name).result.role == "method")


def row(each: Ranking, name: str) -> ResultRow:
    if (found := row_named(each, name)) is None:
        raise SystemExit(f"{each.title} has no row for {name}")
    return found


def mean(tables: Tables, name: str, metric: str = "a_acc") -> float:
    return fmean(row(each, name).result.metrics[metric].value for each in tables)  # type: ignore[misc]


def gap(tables: Tables, one: str, other: str, metric: str = "a_acc") -> str:
    return with_ends(next(versus(tables, metric, one, other)).difference)


def with_ends(estimate: Interval, sign: str = "+") -> str:
    return "{} ({} to {})".format(*(percent(each, sign) for each in estimate))


def percent(value: float | None, sign: str = "") -> str:
    return "n/a" if value is None else f"{100 * value:{sign}z.1f}".replace("-", "−")


def labelled(each: Ranking, name: str) -> str:
    return name if name == FLOOR else f"`{name}`" + " (control)" * (row(each, name).result.role == "control")


def name_of(each: Ranking) -> str:
    return each.first.identity.task


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    first, *rest = (f"| {' | '.join(cells)} |" for cells in (header, *rows))
    return "\n".join([first, "|---" * len(header) + "|", *rest])


if __name__ == "__main__":
    known = figures(rank(load_results(sys.argv[1])))
    for path in PAGES:
        path.write_text(filled(path.read_text("utf-8"), known), "utf-8")
