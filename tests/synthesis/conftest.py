import json

import pytest

from tests.data.test_hiertext import ground_truth, photo
from tests.data.test_questions import line, page, paragraph

IMAGES = 12


def write_copy(folder, word="Pond"):
    (folder / "test").mkdir(parents=True)
    records = []
    for n in range(IMAGES):
        (folder / "test" / f"p{n}.jpg").write_bytes(photo(20 * n))
        notice = paragraph(line(f"{word}{n} closed{n}", 100, 100), line(f"until{n} dusk{n}", 100, 130))
        records.append(page(notice, image_id=f"p{n}"))
    (folder / "test.jsonl.gz").write_bytes(ground_truth(records))
    return folder


@pytest.fixture
def photos(tmp_path):
    return write_copy(tmp_path / "photos")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def show(cli, photos):
    """The examples that `harness show` prints, by id."""

    def shown(*flags):
        finished = cli("show", "--tasks", "hiertext", "--data_dir", photos, "--json", *flags)
        assert finished.status == 0, finished.err
        return {row["id"]: row for row in map(json.loads, finished.out.splitlines())}

    return shown
