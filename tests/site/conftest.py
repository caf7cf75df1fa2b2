import pytest

from harness import build_leaderboard
from tests.site.studies import Table, study, write

QUESTION = "<img src=x onerror=alert(1)> What is {{7*7}}?"


@pytest.fixture(scope="session")
def results():
    signs = Table("signs")
    return [*study([signs, Table("forms")]), signs.result("honestvqa", lambda_2=0.0)]


@pytest.fixture(scope="session")
def runs(results, tmp_path_factory):
    folder = write(results, tmp_path_factory.mktemp("runs"))
    Table("signs").log_samples(folder / "logs", QUESTION)
    return folder


@pytest.fixture(scope="session")
def site(runs, tmp_path_factory):
    """Every section is filled."""
    return build_leaderboard(runs, tmp_path_factory.mktemp("site"), samples=True).parent
