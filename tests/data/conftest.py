import json

import pytest
from PIL import Image

from harness.data import Selection, find_task, load_task

TASK = """\
task: notes
dataset_path: pages
doc_to_id: id
doc_to_visual: image
doc_to_text: question
doc_to_target: answer
"""


class Project:
    """A user's folder: a task file beside an image folder."""

    def __init__(self, folder):
        self.folder, self.pages, self.path = folder, folder / "pages", folder / "notes.yaml"
        self.pages.mkdir(parents=True)
        self.write_task()

    def write_task(self, extra="", **replacements):
        lines = dict(line.split(": ") for line in TASK.splitlines()) | replacements
        self.path.write_text("".join(f"{key}: {value}\n" for key, value in lines.items() if value) + extra)
        return self.path

    def draw(self, name, shade):
        Image.new("RGB", (8, 8), (shade % 256, shade // 256, 0)).save(self.pages / name, "PNG")

    def write_rows(self, rows):
        (self.pages / "metadata.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def fill(self, images, **columns):
        for number in range(images):
            self.draw(f"{number}.png", number)
        rows = [
            {"file_name": f"{n}.png", "id": f"q{n}", "question": "Which code?", "answer": f"K{n}", **columns}
            for n in range(images)
        ]
        self.write_rows(rows)
        return rows

    def load(self, **selection):
        return load_task(find_task(self.path), Selection(**selection))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")
