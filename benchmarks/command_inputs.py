"""The made-up inputs of `benchmarks.commands`. Each function writes into the working folder."""

import json
from collections.abc import Mapping
from itertools import count, islice
from pathlib import Path

import numpy as np
import pandas as pd

import harness
from benchmarks.stored_evidence import MadeUp, draw_noise, write_table
from harness.evaluate import RunConfig
from harness.evaluate.config import open_run
from harness.evaluate.dataset import answer_and_label
from harness.testing import SyntheticEvidence
from tests.data.test_hiertext import ground_truth, photo
from tests.data.test_questions import line, page, paragraph
from tests.site.studies import SKILLS, Table, study, write

Size = Mapping[str, int]

METHODS = SKILLS | {f"method_{number}": 0.3 + number / 10 for number in range(17)}
"""With the three bounds, 25 rows a table."""
RESULT_QUESTIONS = 400


class MadeUpSmall(MadeUp):
    kind = "made-up-small"
    source = SyntheticEvidence(layers=12, width=64, heads=4, planted=(6, 7, 8), strength=1.0)


def table(size: Size) -> None:
    (folder := Path("table")).mkdir(exist_ok=True)
    images = [draw_noise(folder, number) for number in range(size["rows"] // 32)]
    cells = [(images[row % len(images)], f"What is on line {row}?", f"{row:08}") for row in range(size["rows"])]
    frame = pd.DataFrame(cells, columns=["image", "question", "answer"])
    frame.to_csv(folder / "table.csv", index=False)
    frame.to_excel(folder / "table.xlsx", index=False)


def predictions(size: Size) -> None:
    """Amounts, dates and names in turn."""
    forms = [("RM {0}.50", "{0}.50"), ("{1} March {2}", "{1}/03/{2}"), ("Shop {0} Ltd.", "SHOP {0} LTD")]
    rows = ([text.format(n, 13 + n % 15, 1950 + n % 79) for text in forms[n % 3]] for n in range(size["rows"]))
    lines = (json.dumps({"prediction": said, "answers": [gold]}) + "\n" for said, gold in rows)
    Path("predictions.jsonl").write_text("".join(lines))


def scores(size: Size) -> None:
    random, rows = np.random.default_rng(0), np.arange(size["scores"])
    confidence = random.random(len(rows)).round(6)
    correct = (random.random(len(rows)) < confidence).astype(int)
    pd.DataFrame({"confidence": confidence, "correct": correct, "group": rows // 4}).to_csv("scores.csv", index=False)


def results(size: Size) -> None:
    """For one model after another: three tasks, each crossed with the others and perturbed twice."""
    tasks = [Table(task, questions=RESULT_QUESTIONS, folds=5) for task in ("signs", "forms", "charts")]
    first = study(tasks, METHODS, ("blur", "occlusion")) if size["results"] > 25 else tasks[0].results(METHODS)
    copies = (
        each.model_copy(update={"identity": each.identity.model_copy(update={"model": f"model-{number}"})})
        for number in count()
        for each in first
    )
    write(islice(copies, size["results"]), Path("results"))


def site(size: Size) -> None:
    """As the last run into the folder would have left it."""
    harness.build_leaderboard("results", "results/leaderboard")


def evidence(size: Size) -> None:
    """A store for every fast method, and a bundle for `fused`."""
    write_table(Path("words"), size["questions"])
    Path("plugins").mkdir(exist_ok=True)
    Path("plugins/made_up.py").write_text("from benchmarks.command_inputs import MadeUpSmall\n")
    run = open_run(RunConfig.parse(_words(size) | {"methods": "fast"}, "the benchmark"))
    answer_and_label(list(run.tasks.values()), [spec.method for spec in run.methods], run.collector)
    harness.run(**_words(size), methods="fused", export="words.zip", output_path="exported")


def gate(size: Size) -> None:
    """This also fills the gate's own store."""
    harness.fit_gate(**_words(size), method="fused", max_error=0.5)


def pages(size: Size) -> None:
    """In HierText's layout."""
    (folder := Path("pages/test")).mkdir(parents=True, exist_ok=True)
    records = []
    for number in range(size["pages"]):
        (folder / f"p{number}.jpg").write_bytes(photo(number % 256))
        lines = (line(f"Gate{number}x{row} closed until{row}", 100, 100 + 30 * row) for row in range(10))
        records.append(page(paragraph(*lines), image_id=f"p{number}"))
    folder.with_suffix(".jsonl.gz").write_bytes(ground_truth(records))


def _words(size: Size) -> dict[str, str]:
    return {"tasks": f"words/words{size['questions']}.jsonl", "model": MadeUpSmall.kind, "include_path": "plugins"}
