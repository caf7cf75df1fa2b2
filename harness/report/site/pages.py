"""Which pages there are, and filling their templates."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from harness.core.progress import counted
from harness.report import claims, commands, comparing, differences, formats, latex, tables
from harness.report.ranking import Ranking
from harness.report.site import (
    addresses,
    cells,
    downloads,
    figures,
    methods,
    paired,
    ranking_grids,
    repeating,
    reuse,
    samples,
    shift_figures,
    standing,
)
from harness.report.site.addresses import mistakes_path, table_path
from harness.report.site.pairs import pairs_script
from harness.report.site.repeating import Published
from harness.report.site.study import Study

Page = tuple[str, str, dict[str, Any]]
"""Its path, its template, and what that is filled with."""

_STATIC = ("site.css", "site.js", "compare.js")
_NOT_TABS = ("cards", "method", "models")


def site_files(
    rankings: Sequence[Ranking], logs: Mapping[str, samples.Log], published: Published, intact: Mapping[str, Path]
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

    site, environment = Study(rankings, logs), _environment()
    pages = list(_pages(site))
    tabs = sorted(path for path, template, _ in pages if template not in _NOT_TABS)
    environment.globals |= {"save": save, "copy_image": copy_image, "tabs": tabs, "site": site, "published": published}
    environment.filters |= {"task_name": tables.task_name, "set_name": lambda ranking: site.sets.of(ranking).name}
    environment.tests["won"] = site.resampler.winner
    for name in _STATIC:
        save(name, (files(__package__) / "templates" / name).read_text("utf-8"))
    save("pairs.js", pairs_script(site))
    earlier, record = reuse.reusable(intact), []
    for ranking in counted(rankings, "Drawing the leaderboard", "table"):
        key = reuse.page_key(ranking, [tabs, site.surroundings(ranking), published.verify([ranking.first])])
        before = len(written)
        if key in earlier:
            written.update(earlier[key])
        else:
            render(table_path(ranking), "table", {"ranking": ranking})
        record.append(" ".join([key, *islice(written, before, None)]))
    save(reuse.RECORD, "\n".join(record))
    for page in pages:
        render(*page)
    return written


def _pages(site: Study) -> Iterator[Page]:
    """Those besides the tables' own, the index last."""
    if site.matrices:
        yield "transfer.html", "transfer", {}
    if studies := comparing.perturbation_studies(site.rankings):
        yield "perturbations.html", "perturbations", {"studies": studies}
    if logged := [*filter(site.has_samples, site.rankings)]:
        yield "mistakes.html", "mistakes", {"logged": logged}
    for each in logged:
        cards = samples.mistakes(each, site.logs[each.first.fingerprints.answers])
        yield mistakes_path(each), "cards", {"ranking": each, "cards": cards}
    yield from ((addresses.method_path(each.name), "method", {"method": each}) for each in site.methods)
    yield from ((f"{name}.html", name, {}) for name in ("methods", "compare", "data", "contribute"))
    yield "papers.html", "papers", {"papers": read_data("papers"), "found": claims.claims(site.rankings)}
    ranked = map(tables.metric_column, site.rankings[0].metrics.values())
    metrics = [*dict.fromkeys([*ranked, tables.POOLED, *tables.QUALITY.values()])]
    yield "definitions.html", "definitions", {"metrics": metrics, "glossary": read_data("glossary")}
    if site.standings[1:]:
        yield "overall.html", "models", {}
    yield "index.html", "index", {}


def read_data(name: str) -> Any:
    return yaml.safe_load((files(__package__) / "data" / f"{name}.yaml").read_text("utf-8"))


def _environment() -> Environment:
    environment = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
    environment.trim_blocks = environment.lstrip_blocks = True
    environment.add_extension("jinja2.ext.do")
    report = (claims, commands, comparing, differences, formats, latex, tables)
    own = (addresses, cells, downloads, figures, methods, paired, ranking_grids, repeating, samples, shift_figures)
    environment.globals |= {each.__name__.rpartition(".")[2]: each for each in (*report, *own, standing)}
    return environment
