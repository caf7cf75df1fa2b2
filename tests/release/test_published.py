"""The committed results, and the site that is built from them."""

import json
from pathlib import Path

from benchmarks import claims
from harness.report import load_results, rank
from harness.report.site.pages import table_path

ROOT = Path(__file__).parents[2]


def test_the_site_has_a_page_for_each_table_and_no_other():
    pages = {path.name for path in (ROOT / "leaderboard").glob("table-*.html")}
    assert pages == set(map(table_path, rank(load_results(ROOT / "results")))), "run `harness leaderboard` again"


def test_the_claims_can_be_worked_out_from_them(capsys):
    claims.main(str(ROOT / "results"))
    printed = capsys.readouterr().out
    for finding in ("middle - late layers", "ensemble_attention - ensemble_hidden", "auroc_with_clean"):
        assert finding in printed


def test_they_hold_no_text_of_the_receipts(shared_data):
    rows = (shared_data / "sroie" / "images" / "metadata.jsonl").read_text().splitlines()
    names = {json.loads(row)["entities"]["company"].casefold() for row in rows}
    files = (path for folder in ("results", "leaderboard") for path in (ROOT / folder).rglob("*") if path.is_file())
    published = "".join(path.read_text(encoding="utf-8") for path in files).casefold()
    assert [name for name in names if len(name) > 8 and name in published] == []
