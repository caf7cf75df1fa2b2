"""Turns result files into pages, and pages into files."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from harness.report.loading import load_results
from harness.report.ranking import Ranking, rank
from harness.report.site.front import front_pages
from harness.report.site.parts import Page, slug
from harness.report.site.perturbations_page import perturbations_page
from harness.report.site.publishing import locked, publish
from harness.report.site.ranking_page import ranking_page
from harness.report.site.reference import definitions_page, papers_page
from harness.report.site.samples import Log, read_logs, sample_pages
from harness.report.site.transfer_page import transfer_page

ASSETS = ("site.css", "site.js")


def build_leaderboard(folder: Path | str, output_path: Path | str, *, samples: bool = False) -> Path:
    """Builds the site of the results under `folder`, and returns the path of its `index.html`.

    With `samples`, it also holds questions, answers and images from `--log_samples`.
    """
    folder, output_path = Path(folder).expanduser(), Path(output_path).expanduser()
    with locked(output_path):  # while reading too, so that the last build to finish has seen the most
        rankings = rank(load_results(folder))
        logs = read_logs(folder, rankings) if samples else {}
        publish(output_path, _files(_pages(rankings, logs)))
    return output_path / "index.html"


def _pages(rankings: Sequence[Ranking], logs: Mapping[str, Log]) -> list[Page]:
    studies = [page for page in (transfer_page(rankings), perturbations_page(rankings)) if page.sections]
    return [
        *front_pages(rankings),
        *studies,
        *sample_pages(rankings, logs),
        papers_page(),
        definitions_page(rankings),
        *map(ranking_page, rankings),
    ]


def _files(pages: Sequence[Page]) -> dict[str, bytes | Path]:
    environment = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["slug"] = slug
    template = environment.get_template("page.html")
    tabs: dict[str, str] = {}
    for page in pages:
        tabs.setdefault(page.tab, page.path)
    texts = {name: (files(__package__) / "templates" / name).read_text("utf-8") for name in ASSETS}
    texts |= {each.path: each.text + "\n" for page in pages for section in page.sections for each in section.downloads}
    texts |= {page.path: template.render(page=page, tabs=tabs) for page in reversed(pages)}  # the index comes last
    cards = (card for page in pages for section in page.sections for card in section.cards)
    images = {card.image.path: card.image.source for card in cards if card.image}
    return {**images, **{name: text.encode(errors="backslashreplace") for name, text in texts.items()}}
