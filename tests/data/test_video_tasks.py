import json
import shutil

import pyarrow as pa
import pyarrow.parquet
import pytest

from harness.core.errors import HarnessError
from harness.core.video import load_frames
from tests.clips import Recipe, number_of, numbered, write_clip


@pytest.fixture
def drives(project):
    for name, count in [("a.mp4", 30), ("b.MKV", 40)]:
        Recipe().write(project.pages / name, numbered(count))
    project.write_task(doc_to_visual="video", doc_to_time="second", doc_to_id=None)
    return project


def ask(project, *moments, **columns):
    rows = [{"file_name": name, "second": second, "question": "Which exit?", "answer": "9"} for name, second in moments]
    project.write_rows([row | {key: values[n] for key, values in columns.items()} for n, row in enumerate(rows)])


def last_frames(data):
    return sorted(number_of(load_frames(example.media, 1, 10**6).images[0]) for example in data.examples)


def test_a_video_is_one_group_whatever_the_time_or_name(drives):
    shutil.copy(drives.pages / "a.mp4", drives.pages / "copy.mp4")
    ask(drives, ("a.mp4", 0), ("a.mp4", 0.1), ("a.mp4", None), ("copy.mp4", 2), ("b.MKV", 3.5))
    data = drives.load()
    assert last_frames(data) == [0, 1, 20, 29, 35]
    assert len({example.id for example in data.examples}) == len({example.prompt for example in data.examples}) == 5
    assert len({example.group for example in data.examples}) == 2
    assert all(example.group == example.media.sha256 for example in data.examples)


def test_groups_that_share_a_video_at_different_times_merge(drives):
    ask(drives, ("a.mp4", 1), ("a.mp4", 2), ("b.MKV", 1), ("b.MKV", 2), road=["north", "south", "south", None])
    assert {example.group for example in drives.load(group_by="road").examples} == {"north"}


def test_times_in_a_csv_file_and_images_beside_videos(drives):
    drives.draw("0.png", 0)
    drives.write_task(dataset_path="videofolder", doc_to_time="second", dataset_kwargs="{data_dir: pages}")
    rows = "file_name,id,second,question,answer\na.mp4,1, 1.50 ,Q?,A\na.mp4,2,,Q?,A\n0.png,3,,Q?,A\n"
    (drives.pages / "metadata.csv").write_text(rows)
    found = {example.id: (example.media.video, example.media.until) for example in drives.load().examples}
    assert found == {"1": (True, 1.5), "2": (True, None), "3": (False, None)}


def test_a_32_bit_time_finds_its_frame(drives):
    row = {"file_name": ["a.mp4"], "second": pa.array([0.7], pa.float32()), "question": ["Q?"], "answer": ["A"]}
    pyarrow.parquet.write_table(pa.table(row), drives.pages / "metadata.parquet")
    assert drives.load().examples[0].media.until == 0.7


@pytest.mark.parametrize("second", [-0.5, "1:30", "1,5", "soon", "nan", "inf", True, [1, 2]])
def test_a_bad_time_is_an_error(drives, second):
    ask(drives, ("a.mp4", second))
    with pytest.raises(HarnessError, match="row 1: doc_to_time: a time is a number of seconds"):
        drives.load()


def test_a_time_for_an_image_is_an_error(drives):
    drives.fill(1, second=2)
    drives.write_task(doc_to_time="second")
    with pytest.raises(HarnessError, match=r"row 1: doc_to_time gives a time, but 0\.png is no video"):
        drives.load()


@pytest.mark.parametrize("cell", ["{'bytes': path.read_bytes(), 'path': None}", "{'bytes': None, 'path': str(path)}"])
def test_a_video_column_is_never_decoded_by_datasets(drives, cell):
    (drives.pages / "a.mp4").rename(drives.pages / "unmarked")
    (drives.folder / "utils.py").write_text(
        "import datasets\n"
        "def rows(where):\n"
        "    path = where.data_dir / 'unmarked'\n"
        f"    rows = [{{'clip': {cell}, 'second': second, 'question': 'Q?', 'answer': 'A'}} for second in (1, 2)]\n"
        "    return datasets.Dataset.from_list(rows).cast_column('clip', datasets.Video())\n"
        "def later(rows):\n"
        "    return rows.map(lambda row: {'second': row['second'] + 0.5, 'seen': bool(row['clip'])})\n"
    )
    hooks = {"custom_dataset": "!function utils.rows", "process_docs": "!function utils.later"}
    drives.write_task(dataset_path=None, doc_to_id=None, doc_to_visual="clip", doc_to_time="second", **hooks)
    data = drives.load(data_dir=drives.pages)
    assert (last_frames(data), len({example.group for example in data.examples})) == ([15, 25], 1)


def test_show_gives_the_time_and_names_broken_videos(drives, cli):
    content = (drives.pages / "a.mp4").read_bytes()
    (drives.pages / "cut.mp4").write_bytes(content[: len(content) // 2])
    ask(drives, ("a.mp4", 0), ("b.MKV", None), ("cut.mp4", 1), ("cut.mp4", 2), ("gone.mp4", 1), ("gone.mp4", 2))
    finished = cli("show", "--tasks", drives.path, "--json")
    shown = {row["media"]: row["time"] for row in map(json.loads, finished.out.splitlines())}
    assert (finished.status, shown) == (3, {"a.mp4": 0, "b.MKV": None})
    assert finished.err.count("cut.mp4: broken") == finished.err.count("gone.mp4: No such file") == 2
    assert "time      0.0 s" in cli("show", "--tasks", drives.path).out


def test_the_questions_of_a_real_benchmark_fit(drives, shared_data):
    rows = json.loads((shared_data / "egotextvqa" / "total.json").read_bytes())[0]["data"]
    content = write_clip(drives.pages / "a.mp4", numbered(1)).read_bytes()
    for row in rows:
        row |= {"file_name": f"{row['video_id']}.mp4", "answer": row["correct_answer"]}
    for name in {row["file_name"] for row in rows}:
        (drives.pages / name).write_bytes(content + name.encode())
    drives.write_rows(rows)
    drives.write_task(doc_to_time="timestamp", doc_to_id="'{{ video_id }}-{{ question_id }}'")
    with pytest.raises(HarnessError, match="row 898: '43468' is a spreadsheet's serial number"):
        drives.load()
    rows[897]["answer"] = '="43468"'
    drives.write_rows(rows)
    examples = drives.load().examples
    assert (len(examples), len({example.group for example in examples})) == (4848, 694)
    assert min(example.media.until for example in examples) == 0.1
