import json
import random
import shutil
from collections import Counter
from dataclasses import replace

import PIL.Image
import PIL.ImageFile
import pyarrow
import pytest

from harness.core.errors import HarnessError
from harness.data import download, find_selected, find_task
from harness.scoring import Labeller
from harness.tasks.ocrbench_v2.dataset import TYPES
from tests.benchmarks import layouts
from tests.benchmarks.layouts import LAYOUTS, invented, load, write


def by_id(data):
    assert not data.failures
    return {example.id: example for example in data.examples}


@pytest.mark.parametrize("task", LAYOUTS)
def test_every_layout_gives_the_same_examples(task, tmp_path):
    folders = [invented(task, tmp_path / f"copy {n}", n) for n in range(len(LAYOUTS[task][1]))]
    first, *others = (by_id(load(task, folder)) for folder in folders)
    assert len(first) >= 2
    assert all(other == first for other in others)
    definition = find_task(task).definition
    assert definition.license
    assert definition.citation


@pytest.mark.parametrize(
    ("task", "column"),
    [
        ("ocrbench_v2", "type"),
        ("seedbench_2_plus", "choice_C"),
        ("seedbench_2_plus_mc", "answer"),
        ("egotextvqa", "timestamp"),
        ("spdocvqa", "ucsf_document_id"),
        ("infovqa", "answers"),
        ("sroie", "entities"),
    ],
)
def test_a_missing_column_is_named(task, column, tmp_path):
    rows, writers = LAYOUTS[task]
    for n, writer in enumerate(writers):
        with pytest.raises(HarnessError, match=f"column '{column}'"):
            load(task, writer(tmp_path / str(n), rows(), drop=column))


@pytest.mark.parametrize("task", sorted(LAYOUTS.keys() - {"sroie"}))
def test_a_folder_in_no_layout_is_told_what_it_must_hold(task, tmp_path):
    with pytest.raises(HarnessError, match=r"must hold .*\.json"):
        load(task, tmp_path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'[{"id": 0', "not valid JSON"),
        (b"[]", "no list of questions"),
        (b'{"rows": []}', "no list of questions"),
        (b"[7]", "row 1: each question must be one JSON object"),
        (b'[{"id": "first"}]', "row 1, column 'id'"),
    ],
)
def test_a_broken_question_file_is_named(content, cause, tmp_path):
    write(tmp_path / "OCRBench_v2.json", content)
    with pytest.raises(HarnessError, match=rf"OCRBench_v2\.json.*{cause}"):
        load("ocrbench_v2", tmp_path)


def test_one_missing_image_fails_alone_and_none_at_all_is_an_error(tmp_path):
    folder = invented("spdocvqa", tmp_path / "copy", 1)
    (folder / "spdocvqa_images" / "abcd0001_1.png").unlink()
    data = load("spdocvqa", folder)
    assert ([one.id for one in data.examples], [one.id for one in data.failures]) == (["70", "71"], ["72"])
    shutil.rmtree(folder / "spdocvqa_images")
    with pytest.raises(HarnessError, match=r"none of the images, such as abcd0001_0\.png"):
        load("spdocvqa", folder)


@pytest.mark.parametrize("task", ["ocrbench_v2", "seedbench_2_plus_mc", "spdocvqa", "infovqa"])
def test_embedded_images_are_neither_decoded_nor_copied(task, tmp_path, monkeypatch):
    make_rows, (hub, *_) = LAYOUTS[task]
    rows = [row | {"image": random.Random(n).randbytes(1_000_000)} for n, row in enumerate(make_rows()[:3])]
    folder = hub(tmp_path / "copy", rows)
    monkeypatch.delattr(PIL.ImageFile.ImageFile, "load")
    before = pyarrow.total_allocated_bytes()
    data = load(task, folder)
    assert pyarrow.total_allocated_bytes() - before < 500_000
    assert sum(path.stat().st_size for path in (tmp_path / "cache").rglob("*.arrow")) < 3_500_000
    assert {one.media.read_bytes() for one in data.examples} == {row["image"] for row in rows}


def test_groups_and_aliases():
    def selected(*names):
        return [task.name for task in find_selected(names, ()).values()]

    assert selected("lrp") == ["ocrbench_v2", "seedbench_2_plus", "hiertext", "egotextvqa"]
    assert selected("honestvqa") == ["spdocvqa", "infovqa", "sroie"]
    assert selected("docvqa_val", "infovqa_val") == ["spdocvqa", "infovqa"]


def test_ocrbench_rows(tmp_path):
    data = load("ocrbench_v2", invented("ocrbench_v2", tmp_path / "copy"))
    examples = by_id(data)
    assert (len(examples), data.unlabelled, tuple(data.report_by)) == (9, 1, ("official_group",))
    assert (examples["0"].question, examples["0"].structured) == ("Which word is this?", False)
    assert (examples["2"].answers, examples["2"].structured) == (("[(90, 300, 910, 700, 'MEADOW')]",), True)
    assert [examples[n].decoding.max_new_tokens for n in "02"] == [128, 4096]
    assert [examples[n].tags["official_group"] for n in "028"] == ["en/recognition", "en/spotting", "cn/reasoning"]


def test_right_replies_to_ocrbench_are_labelled_1_and_wrong_ones_0(tmp_path):
    examples = by_id(load("ocrbench_v2", invented("ocrbench_v2", tmp_path / "copy")))
    right = (
        *("The word is HARBOR.", "(100, 100, 900, 900)", examples["2"].answers[0]),
        *('{"answer": "Oat", "bbox": [5, 5, 50, 60]}', "{'果': {'Fig': '3'}}", '```json\n{"lot": "K7"}\n```'),
        *("1", "Answer: C", "北门"),
    )
    labeller, ordered = Labeller("ocrbench_v2"), [examples[str(n)] for n in range(9)]
    for replies, label in ((right, 1), (["zzz"] * 9, 0)):
        answers = labeller.extract(list(zip(ordered, replies, strict=True)))
        assert labeller.label(list(zip(ordered, answers, strict=True))) == [label] * 9


def test_a_limit_covers_ocrbenchs_types_though_they_come_in_blocks(tmp_path):
    types = [name for name in TYPES for _ in range(4)]
    word = {"bbox": [[0, 0, 9, 0, 9, 9, 0, 9]], "content": ["Oat"]}
    rows = [
        {"id": n, "type": name, "question": "Read.", "answers": ["Oat"], "image_path": f"{n}.jpg", "image": b"%d" % n}
        | (word if "spotting" in name else {})
        for n, name in enumerate(types)
    ]
    examples = load("ocrbench_v2", layouts.ocrbench_drive(tmp_path / "copy", rows), limit=30).examples
    assert len({one.tags["type"] for one in examples}) == 30
    assert Counter(group[:2] for group in {one.tags["official_group"] for one in examples}) == {"en": 8, "cn": 5}


def test_an_unknown_ocrbench_type_is_named(tmp_path):
    rows = [row | {"type": "text spoting en"} for row in layouts.ocrbench_rows()[:1]]
    with pytest.raises(HarnessError, match="unknown question type 'text spoting en'"):
        load("ocrbench_v2", layouts.ocrbench_drive(tmp_path / "copy", rows))


def test_seed_without_and_with_its_options(tmp_path):
    folder = invented("seedbench_2_plus", tmp_path / "copy")
    free, choice = (by_id(load(task, folder))["1"] for task in ("seedbench_2_plus", "seedbench_2_plus_mc"))
    assert (free.question, free.answers) == ("Which word is shown?\nGive a very brief answer.", ("Violet",))
    assert choice.question == (
        "Which word is shown?\nA. Harbor\nB. Violet\nC. Meadow\nD. logo.png\n"
        "Answer with the option's letter from the given choices directly."
    )
    assert (choice.answers, choice.tags) == (("B",), {"question_image_type": "map"})
    labeller = Labeller("choice")
    answers = labeller.extract([(choice, reply) for reply in ("Answer: B", "It is B.", "violet", "Because", "A")])
    assert labeller.label([(choice, answer) for answer in answers]) == [1, 1, 1, 0, 0]


def test_a_seed_answer_that_is_no_letter_is_refused(tmp_path):
    folder = layouts.seed_official(tmp_path / "copy", [row | {"answer": "E"} for row in layouts.seed_rows()])
    with pytest.raises(HarnessError, match="'answer' must hold one of A, B, C, D"):
        load("seedbench_2_plus", folder)


def test_seeds_zip_is_unpacked_in_the_cache_and_a_bad_one_is_named(tmp_path, monkeypatch):
    folder = invented("seedbench_2_plus", tmp_path / "copy", 2)
    archive = folder / "text_rich.zip"
    with monkeypatch.context() as patch:
        patch.setattr(download, "MAX_UNZIPPED_BYTES", 100)
        with pytest.raises(HarnessError, match="unpacks to over 100 bytes"):
            load("seedbench_2_plus", folder)
    assert len(load("seedbench_2_plus", folder).examples) == 3
    assert len(list(folder.iterdir())) == 2
    archive.write_bytes(archive.read_bytes()[:-40])
    with pytest.raises(HarnessError, match=r"text_rich\.zip is not a whole zip archive"):
        load("seedbench_2_plus", folder)


def test_egotextvqa_asks_at_a_time_and_invites_no_refusal(tmp_path):
    examples = by_id(load("egotextvqa", invented("egotextvqa", tmp_path / "copy")))
    assert {name: one.media.until for name, one in examples.items()} == {"1/1": 0.1, "1/8.1": 0.5, "1/8.2": 1.5}
    assert {(one.question, one.group) for one in examples.values()} == {
        ("which word is shown?\nGive a very brief answer.", "1")
    }


def test_a_file_that_includes_a_benchmark_keeps_its_answers_as_published(tmp_path):
    rows = [row | {"question": "when is the opening?", "correct_answer": "43468"} for row in layouts.ego_rows()]
    folder = layouts.ego_official(tmp_path / "data", rows)
    (tmp_path / "mine.yaml").write_text("include: egotextvqa\ntask: mine\n")
    assert {example.answers for example in load(tmp_path / "mine.yaml", folder).examples} == {("43468",)}


def test_egotextvqas_early_limit_keeps_what_the_usual_one_would(tmp_path, monkeypatch):
    from harness.tasks.egotextvqa import dataset

    rows = [row for n, row in enumerate(layouts.ego_rows(videos=30)) if n % 5]
    write(tmp_path / "copy" / "total.json", layouts.ego_total(rows))
    for video in range(1, 31):
        write(tmp_path / "copy" / "clips" / f"{video}.mp4", b"%d" % video)
    choices = [{"limit": limit, "seed": seed} for limit in (1, 20, 41) for seed in (0, 3)]
    early = [load("egotextvqa", tmp_path / "copy", **choice).examples for choice in choices]
    monkeypatch.setattr(dataset, "_within_limit", lambda questions, where: questions)
    assert early == [load("egotextvqa", tmp_path / "copy", **choice).examples for choice in choices]


@pytest.mark.parametrize("task", ["spdocvqa", "infovqa"])
def test_a_pages_questions_share_a_group_even_if_its_bytes_differ(task, tmp_path):
    rows = [row | {"image": row["image"] + bytes(n)} for n, row in enumerate(layouts.document_rows())]
    examples = by_id(load(task, layouts.docvqa_hub(tmp_path / "copy", rows)))
    assert examples["70"].group == examples["71"].group != examples["72"].group
    assert examples["70"].question.endswith("?\nAnswer the question using a single word or phrase.")


def test_all_real_egotextvqa_rows_load_with_distinct_ids(shared_data, tmp_path):
    total = write(tmp_path / "copy" / "total.json", (shared_data / "egotextvqa" / "total.json").read_bytes())
    for video in {row["video_id"] for row in json.loads(total.read_bytes())[0]["data"]}:
        write(tmp_path / "copy" / "EgoTextVQA-Outdoor" / f"{video}.mp4", b"%d" % video)
    examples = by_id(load("egotextvqa", tmp_path / "copy")).values()
    assert (len(examples), len({one.group for one in examples})) == (4848, 694)
    assert sorted(Counter(one.tags["question_type"] for one in examples).values()) == [191, 813, 952, 1387, 1505]


def test_the_real_ocrbench_rows(shared_data, tmp_path):
    records = [json.loads(line) for line in (shared_data / "ocrbench_v2" / "records.jsonl").read_text().splitlines()]
    rows = [row | {"image": b"%d" % row["id"]} for row in records]
    layouts.write_shards(tmp_path / "copy" / "data", "test", rows, layouts.OCRBENCH_FEATURES)
    examples = by_id(load("ocrbench_v2", tmp_path / "copy"))
    assert {name: list(one.answers) for name, one in examples.items()} == {str(r["id"]): r["answers"] for r in records}


def test_the_real_docvqa_pages(shared_data, tmp_path):
    rows = layouts.real_document_rows(shared_data)
    examples = by_id(load("spdocvqa", layouts.spdocvqa_rrc(tmp_path / "rrc", rows)))
    assert (len(examples), len({one.group for one in examples.values()})) == (44, 9)
    sample = write(
        tmp_path / "rrc" / "val_v1.0.json", (shared_data / "docvqa/official_layout_sample.json").read_bytes()
    )
    official = by_id(load("spdocvqa", tmp_path / "rrc"))
    assert len(official) == len(json.loads(sample.read_bytes())["data"])
    assert all(one == replace(examples[name], question=one.question) for name, one in official.items())
