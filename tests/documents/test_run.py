"""Whole runs on a task that brings its words."""

import json

import pytest

import harness
from tests.documents.pages import KINDS, WORDS
from tests.pictures import sign

TASK = """
task: receipts
dataset_path: json
dataset_kwargs: {data_files: rows.jsonl}
test_split: train
doc_to_id: id
doc_to_visual: image
doc_to_text: question
doc_to_target: answer
doc_to_words: words
generation_kwargs: {max_new_tokens: 3}
scorer: exact
"""


@pytest.mark.parametrize("kind", KINDS)
def test_the_fast_methods_run(kind, checkpoint, tmp_path, monkeypatch):
    """The random model cannot read, so every other gold answer is made its own."""
    monkeypatch.setenv("PATH", str(tmp_path))  # no Tesseract
    (tmp_path / "receipts.yaml").write_text(TASK)
    rows = []
    for index in range(20):
        sign(f"No {index}", (48, 64)).save(tmp_path / f"{index}.png")
        words = [{"text": f"{word.text}{index}", "box": word.box} for word in WORDS]
        rows.append({"id": str(index), "image": f"{index}.png", "question": "Sum?", "answer": "never", "words": words})

    def run(methods):
        (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        model = {"model": kind, "model_args": {"pretrained": str(checkpoint(kind))}, "device": "cpu"}
        output = {"output_path": tmp_path / "runs", "log_samples": True, "folds": 1}
        return harness.run(tasks=str(tmp_path / "receipts.yaml"), methods=methods, **model, **output)

    run("token_prob")
    [samples] = (tmp_path / "runs").rglob("samples-*.jsonl")
    said = {sample["id"]: sample["prediction"] for sample in map(json.loads, samples.read_text().splitlines())}
    for row in rows[::2]:
        row["answer"] = said[row["id"]]
    done = run("fast")
    assert done.complete
    assert {"token_prob", "self_consistency", "concat_hidden", "honestvqa", "grounded"} <= {
        result.identity.method for result in done.results
    }
    if kind != "donut":
        with pytest.raises(harness.HarnessError, match="needs Tesseract to read a question that is asked again"):
            run("view_consistency")
