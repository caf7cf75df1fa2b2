"""Every benchmark through `harness.run`, with SmolVLM-256M's real weights, on files in its true layout."""

import json

import pytest

import harness
from harness.models.hardware import SMALL_MODEL
from tests.benchmarks import layouts
from tests.benchmarks.layouts import WORDS, invented, picture, write
from tests.data.test_hiertext import ground_truth
from tests.data.test_questions import line, page, paragraph

MODEL = {"model": SMALL_MODEL, "model_args": {"longest_edge": 512, "max_frames": 2}}


@pytest.fixture
def run(tmp_path):
    """The logged samples, by id."""

    def samples(task, folder, **settings):
        output = tmp_path / "runs"
        finished = harness.run(
            **MODEL,
            **settings,
            tasks=task,
            data_dir=folder,
            methods="prompt_abstain",  # it needs no validation split
            device="cpu",
            gen_kwargs={"max_new_tokens": 10},
            output_path=output,
            log_samples=True,
        )
        assert finished.complete
        [log] = output.rglob("samples-*.jsonl")
        rows = [json.loads(row) for row in log.read_text().splitlines()]
        assert all(row["reply"].strip() for row in rows)
        return {row["id"]: row for row in rows}

    return samples


def labels(samples):
    return {name: row["correct"] for name, row in samples.items()}


def test_ocrbench_v2(run, tmp_path):
    samples = run("ocrbench_v2", layouts.ocrbench_hub(tmp_path / "copy", layouts.ocrbench_rows()[:3:2]))
    assert labels(samples) == {"0": 1, "2": 0}
    assert samples["2"]["prediction"].strip() == samples["2"]["reply"].strip()
    assert samples["2"]["tags"]["official_group"] == "en/spotting"


def test_seedbench_2_plus(run, tmp_path):
    folder = layouts.seed_official(tmp_path / "copy", layouts.seed_rows()[:2], zipped=True)
    assert labels(run("seedbench_2_plus", folder)) == {"0": 1, "1": 1}


def test_seedbench_2_plus_mc(run, tmp_path):
    folder = layouts.seed_hub(tmp_path / "copy", layouts.seed_rows()[:2])
    assert labels(run("seedbench_2_plus_mc", folder)) == {"0": 1, "1": 1}


def test_hiertext(run, tmp_path):
    pages = [page(paragraph(line(word, 100, 100)), image_id=f"{n:016x}") for n, word in enumerate(WORDS[:2])]
    write(tmp_path / "copy" / "test.jsonl.gz", ground_truth(pages))
    for annotation, word in zip(pages, WORDS, strict=False):
        write(tmp_path / "copy" / "test" / f"{annotation['image_id']}.jpg", picture(word, "JPEG"))
    samples = run("hiertext", tmp_path / "copy").values()
    assert {row["answers"][0] for row in samples if row["correct"] == 1} == set(WORDS[:2])


def test_egotextvqa(run, tmp_path):
    samples = run("egotextvqa", layouts.ego_official(tmp_path / "copy", layouts.ego_rows()[1:]))
    assert {name: row["time"] for name, row in samples.items()} == {"1/8.1": 0.5, "1/8.2": 1.5}
    assert samples["1/8.1"]["correct"] == 1  # the next word shows only from the first second on


def test_spdocvqa_on_real_pages(run, shared_data, tmp_path):
    first_of_each_page = {row["page"]: row for row in reversed(layouts.real_document_rows(shared_data))}
    rows = list(first_of_each_page.values())[-2:]
    samples = run("docvqa_val", layouts.spdocvqa_rrc(tmp_path / "copy", rows))
    assert {name: row["answers"] for name, row in samples.items()} == {str(r["questionId"]): r["answers"] for r in rows}
    anls = harness.grade(list(samples.values()), "anls")
    assert [row["correct"] for row in anls] == list(labels(samples).values())


def test_infovqa(run, tmp_path):
    assert labels(run("infovqa_val", invented("infovqa", tmp_path / "copy"))) == {"70": 1, "71": 1, "72": 1}


def test_sroie_on_a_real_receipt(run, shared_data):
    samples = run("sroie", shared_data / "sroie" / "images", limit=4).values()
    assert sorted(row["tags"]["field"] for row in samples) == ["address", "company", "date", "total"]
    assert {row["correct"] for row in samples} <= {0, 1}
