"""Fixtures for whole runs on the small random model."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

import harness
from tests.pictures import sign

IMAGES = 40
TASK = """
task: signs
dataset_path: json
dataset_kwargs: {data_files: rows.jsonl}
test_split: train
doc_to_id: id
doc_to_visual: image
doc_to_text: question
doc_to_target: answer
generation_kwargs: {max_new_tokens: 6}
scorer: exact
"""


@dataclass
class Project:
    """A user's folder: a task, its images and a model."""

    folder: Path
    model: Path

    def settings(self, **changes):
        return {
            "tasks": str(self.folder / "signs.yaml"),
            "model": str(self.model),
            "device": "cpu",
            "output_path": self.folder / "runs",
            "cache_dir": self.folder / "cache",
            **changes,
        }

    def run(self, **changes):
        return harness.run(**self.settings(**changes))

    def flags(self, **changes):
        return ["run", *(f"--{name}={value}" for name, value in self.settings(**changes).items())]

    def entries(self):
        """Those of costs apart."""
        paths = (self.folder / "cache" / "evidence").rglob("[!.]" + "?" * 61)
        return sorted(path for path in paths if b'"record"' not in path.read_bytes()[:400])

    def rows(self):
        return [json.loads(line) for line in (self.folder / "rows.jsonl").read_text().splitlines()]

    def write_rows(self, rows):
        (self.folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def samples(self):
        newest = max((self.folder / "runs").rglob("samples-*.jsonl"), key=lambda path: path.stat().st_mtime_ns)
        return [json.loads(line) for line in newest.read_text().splitlines()]


@pytest.fixture(scope="session")
def blank_project(tmp_path_factory, tiny_model):
    """The random model cannot read, so the gold of each image's first question is made its own answer."""
    project = Project(tmp_path_factory.mktemp("project"), tiny_model())
    (project.folder / "signs.yaml").write_text(TASK)
    rows = []
    for index in range(IMAGES):
        sign(f"No {index}", (112 + 28 * (index % 3), 56)).save(project.folder / f"{index}.png")
        for kind, question in enumerate(("What is written?", "Which number comes last")):
            rows.append({"id": f"{index}/{kind}", "image": f"{index}.png", "question": question, "answer": "never"})
    project.write_rows(rows)
    project.run(methods="token_prob", log_samples=True)
    said = {sample["id"]: sample["prediction"] for sample in project.samples()}
    project.write_rows([row | {"answer": said[row["id"]] or "never"} if row["id"][-1] == "0" else row for row in rows])
    for made in ("runs", "cache"):
        shutil.rmtree(project.folder / made)
    return project


@pytest.fixture
def project(blank_project, tmp_path):
    return Project(shutil.copytree(blank_project.folder, tmp_path / "project"), blank_project.model)


@pytest.fixture
def asked(monkeypatch):
    """The requests that reach the model, which still answers them. Loading it adds a `None`."""
    from harness.models.hf import HFBackend, engine

    seen, load, work = [], HFBackend.load_engine, engine.Engine.work

    def spy(self, batch):
        seen.extend(request for image, _ in batch for request in image.requests)
        return work(self, batch)

    monkeypatch.setattr(HFBackend, "load_engine", lambda backend: seen.append(None) or load(backend))
    monkeypatch.setattr(engine.Engine, "work", spy)
    return seen


def by_method(run):
    return {result.identity.method: result for result in run.results}


def timeless(results):
    return [result.model_copy(update={"cost": None, "created": None}) for result in results]
