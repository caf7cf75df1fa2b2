import shutil
from contextlib import closing

import pytest

import harness
from tests.evidence import kinds
from tests.pictures import sign
from tests.projects import TASK, Project

QUESTIONS = ("What is written?", "Which number comes last")


class Lab(Project):
    """Eight signs, of which the first is wide, on a model that says one letter and is always right."""

    def settings(self, **changes):
        return super().settings(**{"include_path": self.folder / "mine"} | changes)

    def reading(self, *names):
        return {"method_args": {"reads": {"kinds": names}}}

    def read(self, *names, **changes):
        return self.run(methods="reads", **self.reading(*names), **changes)

    def from_bundle(self, *names):
        places = {"bundle": self.folder / "all.zip", "output_path": self.folder / "again"}
        return harness.run(**places, include_path=self.folder / "mine", methods="reads", **self.reading(*names))

    def fit_gate(self, **changes):
        return harness.fit_gate(**self.settings(output_path=self.folder / "gate", max_error=0.9, **changes))

    def gate(self, plugins="mine"):
        return closing(harness.Gate.load(self.folder / "gate", include_path=[self.folder / plugins], device="cpu"))

    def plugin(self, name, code):
        """A file is imported once, so each version gets a folder."""
        (self.folder / name).mkdir()
        (self.folder / name / "plugin.py").write_text(code)
        return self.folder / name


@pytest.fixture(scope="session")
def blank_lab(tmp_path_factory, tiny_model):
    from tests.tiny_models import make_terse

    folder = tmp_path_factory.mktemp("lab")
    lab = Lab(folder, make_terse(shutil.copytree(tiny_model(), tmp_path_factory.mktemp("terse") / "model")))
    (folder / "signs.yaml").write_text(TASK.replace("exact", "lenient") + "doc_to_region: region\n")
    scorer = "from harness.scoring import Scorer\nlenient = Scorer('lenient', 1, lambda *_: 1.0)\n"
    lab.plugin("mine", "from tests.evidence.kinds import Reads\n" + scorer)
    for index in range(8):
        sign(f"No {index}", (112 if index else 224, 56)).save(folder / f"{index}.png")
    shared = {"region": [0.25, 0.25, 0.75, 0.75]}
    lab.write_rows(
        {"id": f"{index}/{question}", "image": f"{index}.png", "question": question, "answer": f"gold{index}", **shared}
        for index in range(8)
        for question in QUESTIONS
    )
    return lab


@pytest.fixture
def lab(blank_lab, tmp_path):
    kinds.CALLS.clear()
    kinds.SHOWN.clear()
    return Lab(shutil.copytree(blank_lab.folder, tmp_path / "lab"), blank_lab.model)
