import random
from collections import Counter

import datasets
import pyarrow
import pytest

from harness.core.media import Media
from harness.data import Selection, find_task, load_task, split_of

LINES = [
    ("MARIGOLD BAKERY", [10, 0, 90, 10]),
    ("8 QUINCE ROW", [10, 10, 90, 20]),
    ("OXBURY", [30, 20, 70, 30]),
    ("SUBTOTAL", [0, 50, 40, 60]),
    ("4.20", [80, 50, 100, 60]),
    ("TOTAL", [0, 60, 40, 70]),
    ("4.20", [80, 60, 100, 70]),
    ("CASH", [0, 70, 40, 80]),
    ("4.20", [80, 70, 100, 80]),
]
RECEIPT = {
    "image_size": {"width": 100, "height": 100},
    "entities": {
        "company": "MARIGOLD BAKERY",
        "date": "",
        "address": "8 QUINCE ROW, OXBURY",
        "total": "$4.2",
    },
    "words": [text for text, _ in LINES],
    "bboxes": [box for _, box in LINES],
}


def load(folder, **selection):
    return load_task(find_task("sroie"), Selection(data_dir=folder, **selection))


def test_one_question_per_filled_field(project):
    project.fill(1, key="r", **RECEIPT)
    data = load(project.pages)
    assert {one.id: (one.answers, one.region, one.decoding.max_new_tokens) for one in data.examples} == {
        "r-company": (("MARIGOLD BAKERY",), pytest.approx((0.1, 0, 0.9, 0.1)), 32),
        "r-address": (("8 QUINCE ROW, OXBURY",), pytest.approx((0.1, 0.1, 0.9, 0.3)), 64),
        "r-total": (("$4.2",), pytest.approx((0.8, 0.6, 1, 0.7)), 32),
    }
    assert (data.name, data.scorer, data.unlabelled) == ("sroie@pages", "field", 1)


def test_a_folder_without_ocr_has_no_regions(project):
    project.fill(1, entities={"total": "4.20"})
    assert [(one.id, one.region) for one in load(project.pages).examples] == [("0.png-total", None)]


def test_embedded_images_stay_on_disk_and_are_hashed_once(tmp_path, monkeypatch):
    images = {f"r{number}": random.Random(number).randbytes(500_000) for number in range(20)}
    rows = [
        {"key": key, "image": {"bytes": image, "path": f"/home/{key}.jpg"}, **RECEIPT} for key, image in images.items()
    ]
    table = datasets.Dataset.from_list(rows).cast_column("image", datasets.Image())
    (tmp_path / "hub" / "data").mkdir(parents=True)
    for index, split in enumerate(["train", "test"]):
        table.shard(2, index).to_parquet(tmp_path / "hub" / "data" / f"{split}-00000-of-00001.parquet")
    hashed, of = [], Media.of
    monkeypatch.setattr(Media, "of", lambda name, *rest, **more: hashed.append(name) or of(name, *rest, **more))
    before = pyarrow.total_allocated_bytes()
    data = load(tmp_path / "hub")
    assert pyarrow.total_allocated_bytes() - before < 1_000_000
    assert (len(data.examples), len(hashed)) == (60, 20)
    for example in data.examples:
        key = example.id.split("-")[0]
        assert (example.media.name, example.media.read_bytes()) == (f"{key}.jpg", images[key])


def test_the_real_receipts(shared_data):
    data = load(shared_data / "sroie" / "images")
    assert (len(data.examples), data.unlabelled, data.failures) == (2007, 1, ())
    assert len({example.group for example in data.examples}) == 502 - 5
    located = Counter(example.tags["field"] for example in data.examples if example.region)
    assert min(located[field] for field in ("company", "date", "address", "total")) >= 0.97 * 502
    limited = load(shared_data / "sroie" / "images", limit=200)
    splits = Counter(split_of(example.group, 0) for example in limited.examples)
    assert splits == pytest.approx({"train": 120, "validation": 40, "test": 40}, abs=4)
