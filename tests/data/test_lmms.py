"""Tasks that are written for lmms-eval."""

from pathlib import Path

import pytest
from datasets import Dataset, Image

import harness
from harness.data import Selection, find_selected, load_task
from tests.pictures import sign

TEMPLATE = """
dataset_path: someone/signs
dataset_kwargs: {token: True}
output_type: generate_until
doc_to_visual: !function utils.visual
doc_to_text: !function utils.text
doc_to_target: answers
generation_kwargs: {max_new_tokens: 3, temperature: 0, do_sample: False}
lmms_eval_specific_kwargs:
  default: {pre_prompt: "Look. ", post_prompt: " One word."}
  qwen_vl: {pre_prompt: "", post_prompt: " Answer:"}
"""
TASK = """
include: _template_yaml
task: signs_val
test_split: validation
"""
SCORED = """
process_results: !function utils.results
metric_list: [{metric: submission}, {metric: marks, aggregation: mean, higher_is_better: true}]
"""
UTILS = """
def visual(doc):
    return [doc["image"].convert("RGB")]

def text(doc, lmms_eval_specific_kwargs=None):
    return lmms_eval_specific_kwargs["pre_prompt"] + doc.pop("question") + lmms_eval_specific_kwargs["post_prompt"]

def results(doc, results):
    [reply] = results
    return {"submission": {"answer": reply}, "marks": (len(reply) + int(doc["answers"][0])) % 3 / 2}
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [{"image": sign(str(at), (56, 56)), "question": "What?", "answers": [str(at), "Open!"]} for at in range(12)]
    Dataset.from_list(rows).cast_column("image", Image()).to_parquet("copy/data/validation-00000-of-00001.parquet")

    def written(more, utils=UTILS):
        Path("tasks").mkdir(exist_ok=True)
        for name, text in {"_template_yaml": TEMPLATE, "signs.yaml": TASK + more, "utils.py": utils}.items():
            Path("tasks", name).write_text(text)
        return "tasks/signs.yaml"

    return written


def test_its_own_functions_ask_and_score(write, tiny_model):
    write(SCORED)
    settings = {"tasks": "signs_val", "include_path": "tasks", "data_dir": "copy", "model": str(tiny_model())}
    rows = harness.run(**settings, device="cpu", methods="token_prob").questions()
    assert (set(rows.question), sorted(map(int, rows.id))) == ({"Look. What? One word."}, [*range(12)])
    assert list(rows.correct) == [(len(row.reply.strip()) + int(row.id)) % 3 / 2 for row in rows.itertuples()]


@pytest.mark.parametrize(
    ("metric", "marks"),
    [
        ("{metric: anls}", [1, 0.8, 0]),
        ("{metric: exact_match}", [0, 0, 0]),
        ("{metric: exact_match, ignore_case: true, ignore_punctuation: true}", [1, 1, 0]),
    ],
)
def test_a_plain_metric_needs_no_process_results(write, metric, marks):
    [task] = find_selected([write(f"metric_list: [{metric}]")], ()).values()
    grader = load_task(task, Selection(data_dir="copy")).grader
    assert [grader.grade("0", reply) for reply in ("open!", "open", "shut")] == pytest.approx(marks)


def test_a_paid_judge_is_foretold_and_not_asked(write, tiny_model, cli):
    task = write(SCORED, UTILS.replace("[reply] = results", "raise SystemExit('OPENAI_API_KEY was used')"))
    flags = ("run", "--tasks", task, "--data_dir", "copy", "--model", tiny_model(), "--methods", "token_prob")
    assert "Paid calls: 12 or more" in cli(*flags, "--dry_run").out
    assert "may ask a paid judge" in cli(*flags, "--stored_only").err


def test_any_other_task_gets_one_message_with_all_that_stands_in_the_way(write, cli):
    more = "output_type: loglikelihood\nnum_fewshot: 2\nmetric_list: [{metric: submission}]"
    done = cli("show", "--tasks", write(more, "import not_installed\n"), "--data_dir", "copy")
    said = ("loglikelihood", "num_fewshot", "only writes a submission", "needs not_installed")
    assert (done.status, done.err.count("\n"), [each in done.err for each in said]) == (2, 1, [True] * 4)
