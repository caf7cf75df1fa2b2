"""Fitting and applying a gate, on a small random model that is right about one field and wrong about the other."""

import copy
import csv
import io
import json
import shutil
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from PIL import Image
from transformers import AutoProcessor

import harness
from harness.core.errors import HarnessError
from harness.core.hashing import unit_hash
from harness.core.media import Media, load_image
from harness.evaluate import RunConfig
from harness.evaluate.config import open_run
from harness.evaluate.dataset import answer_and_label
from harness.gate import Gate, NotCertifiedError
from harness.gate.inputs import find_documents
from harness.methods.fused import Fused
from tests.pictures import sign
from tests.tiny_models import make_terse, save_tiny_model

SCANS = 60
TEXTS = {"field_types": {"Number": "text"}}


@pytest.fixture(scope="module")
def office(tmp_path_factory, tiny_model):
    """The settings that name a folder of scans and a spreadsheet. Their streets differ, so none need be compared."""
    folder = tmp_path_factory.mktemp("office")
    (folder / "scans").mkdir()
    for index in range(SCANS + 3):
        sign(f"No {index}", (112, 56)).save(folder / "scans" / f"{index}.png")

    def write(numbers):
        with (folder / "table.csv").open("w", newline="") as file:
            rows = [(f"scans/{index}.png", number, f"never {index}") for index, number in enumerate(numbers)]
            csv.writer(file).writerows([("image", "number", "the long name of the street"), *rows])

    write(["?"] * SCANS)
    settings = {
        "tasks": str(folder / "table.csv"),
        "model": str(make_terse(shutil.copytree(tiny_model(), folder / "model"))),
    }
    settings |= {"device": "cpu", "cache_dir": folder / "cache", "gen_kwargs": {"max_new_tokens": 5}}
    harness.run(**settings, methods="token_prob", output_path=folder / "runs", log_samples=True)
    samples = map(json.loads, next((folder / "runs").rglob("samples-*")).read_text().splitlines())
    said = {sample["id"]: sample["prediction"] for sample in samples}
    write([said[f"scans/{index}.png-number"] or "never" for index in range(SCANS)])
    return folder, settings


@pytest.fixture(scope="module")
def fitted(office):
    folder, settings = office
    return harness.fit_gate(**settings, **TEXTS, max_error=0.4, output_path=folder / "gate")


@pytest.fixture
def gate(office, fitted, monkeypatch):
    with closing(Gate.load(office[0] / "gate", device="cpu")) as gate:
        yield gate


def test_it_certifies_on_documents_that_fitting_never_saw(office, fitted, monkeypatch, tmp_path):
    assert fitted.documents == {"fitting": 30, "calibration": 30}
    assert fitted.fields["number"].accepted >= 25
    assert (fitted.thresholds["the_long_name_of_the_street"], fitted.claims[0].fields) == (None, ("number",))
    assert sorted(path.suffix for path in (office[0] / "gate").rglob("*.*")) == [".json", ".json", ".safetensors"]
    assert str(office[0]) not in (office[0] / "gate" / "gate.json").read_text()

    seen, fit = [], Fused.fit
    monkeypatch.setattr(
        Fused, "fit", lambda self, *splits: seen.append({*splits[0].groups, *splits[1].groups}) or fit(self, *splits)
    )
    harness.fit_gate(**office[1], method="fused", max_error=0.4, output_path=tmp_path / "gate")
    order = sorted(
        (Media.of("", path).sha256 for path in (office[0] / "scans").glob("*.png") if int(path.stem) < SCANS),
        key=lambda group: unit_hash("gate", 0, group),
    )
    *folds, final = seen
    assert final == set(order[30:])
    assert sorted(group for own in folds for group in final - own) == sorted(final)
    assert all(own < final for own in folds)


@pytest.mark.gpu
def test_a_gate_fitted_on_the_cpu_decides_alike_on_a_gpu(office, gate):
    scans = sorted((office[0] / "scans").iterdir())
    with closing(Gate.load(office[0] / "gate", model=office[1]["model"], device="cuda")) as moved:
        for there, here in zip(moved.apply(scans), gate.apply(scans), strict=True):
            assert (there.answer, there.confidence) == (here.answer, pytest.approx(here.confidence, abs=1e-3))


def test_an_answer_that_is_nearly_right_is_wrong(office, tmp_path):
    folder, settings = office
    with (folder / "table.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    with (folder / "near.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *((image, number + "x", street) for image, number, street in rows)])
    near = settings | {"tasks": str(folder / "near.csv"), "scorer": "anls"}
    assert harness.run(**near, methods="token_prob", output_path=tmp_path).results[0].metrics["accuracy"].value > 0.2
    with pytest.raises(NotCertifiedError, match="no rate at all") as refused:
        harness.fit_gate(**near, method="token_prob", max_error=0.9, output_path=tmp_path / "gate")
    assert vars(copy.deepcopy(refused.value)) == vars(refused.value)  # as a process pool sends it


def test_a_blank_field_is_asked_for_and_any_answer_to_it_is_wrong(office, tmp_path):
    folder, settings = office
    with (folder / "table.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    with (folder / "gaps.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *((row[0], row[1] * (at % 4 == 0), row[2]) for at, row in enumerate(rows))])
    settings = settings | {
        "tasks": str(folder / "gaps.csv"),
        "max_error": 0.7,
        "output_path": tmp_path,
        "per_field": True,
        "method": "fused",
    }
    with pytest.raises(NotCertifiedError):
        harness.fit_gate(**settings)
    assert harness.fit_gate(**settings, blanks="unlabelled").fields["number"].errors == 0


def test_a_pdfs_page_has_the_same_pixels_when_fitted_on_and_when_applied_to(tmp_path):
    page = sign("Total 9.00")
    page.save(tmp_path / "one.pdf", resolution=200)
    page.save(tmp_path / "two.pdf", save_all=True, append_images=[page])
    [applied] = find_documents([tmp_path / "one.pdf"])
    assert load_image(applied.media).tobytes() == load_image(Media.of("one.pdf", tmp_path / "one.pdf")).tobytes()
    with pytest.raises(HarnessError, match="it has 2 pages"):
        load_image(Media.of("two.pdf", tmp_path / "two.pdf"))


def test_linked_folders_are_read_once_and_a_bad_table_stops_nothing(tmp_path):
    for name in ("inbox", "archive"):
        (tmp_path / name).mkdir()
    sign("1").save(tmp_path / "archive" / "a.png")
    (tmp_path / "inbox" / "linked").symlink_to(tmp_path / "archive")
    (tmp_path / "archive" / "back").symlink_to(tmp_path / "inbox")
    missing, found = find_documents([tmp_path / "missing.csv", tmp_path / "inbox"])
    assert "cannot read" in missing.media
    assert found.file.endswith("linked/a.png")


def test_a_refusal_says_what_would_do_and_writes_no_gate(office, cli, tmp_path):
    with pytest.raises(NotCertifiedError) as refusal:
        harness.fit_gate(**office[1], method="fused", max_error=0.05, output_path=tmp_path / "gate")
    assert refusal.value.more_documents > SCANS
    assert not (tmp_path / "gate").exists()
    flags = [f"--{name}={value}" for name, value in office[1].items() if name != "gen_kwargs"]
    flags += ["--gen_kwargs=max_new_tokens=5", "--method=fused", "--output-path", tmp_path / "gate"]
    done = cli("gate", "fit", *flags, "--max_error=5%")
    assert done.status == 4
    assert f"{refusal.value.lowest:.0%} is likely to pass" in done.out
    assert refusal.value.forecast.describe() in done.out
    done = cli("gate", "fit", *flags, f"--max_error={refusal.value.lowest}")
    assert (done.status, done.out.startswith("Certified")) == (0, True)


def test_each_field_can_be_certified_on_its_own(office, tmp_path):
    certificate = harness.fit_gate(**office[1], method="fused", max_error=0.4, per_field=True, output_path=tmp_path)
    assert [threshold is None for threshold in certificate.thresholds.values()] == [False, True]
    with closing(Gate.load(tmp_path, model=office[1]["model"])) as gate:
        number, street = gate.apply(office[0] / "scans" / "61.png")
    assert (number.certified, street.certified, street.accepted) == (True, False, False)


def test_in_a_new_process_confidences_equal_those_from_a_runs_evidence(office, gate):
    folder, settings = office
    command = [sys.executable, "-m", "harness", "gate", "apply", "gate", "table.csv", "--device=cpu"]
    lines = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False).stdout.splitlines()
    applied = {f"{row['file']}-{row['field']}": row for row in map(json.loads, lines)}
    run = open_run(RunConfig.parse(settings | {"methods": "grounded"}, "test"))
    [eval_set] = answer_and_label(list(run.tasks.values()), [gate.method], run.collector)
    answers = eval_set.view(gate.method.needs_on(train=False))
    assert len(applied) == len(answers) == 2 * SCANS
    rows = [applied[example.id] for example in eval_set.examples]
    picks = gate.method.picks(answers)
    assert [row["answer"] for row in rows] == [pick.reply.answer for pick in picks]
    np.testing.assert_allclose([row["confidence"] for row in rows], [pick.confidence for pick in picks], atol=1e-4)
    certified = [row for row in rows if row["certified"]]
    assert len(certified) > 0.9 * SCANS
    assert all(row["accepted"] == (row["confidence"] >= gate.certificate.thresholds["number"]) for row in certified)


def test_ask_takes_any_form_of_image_and_marks_other_questions(office, gate):
    path = office[0] / "scans" / "60.png"
    first = gate.ask(path, "number")
    assert (first.accepted, first.certified, first.cause) == (True, True, None)
    for image, question in ((Image.open(path), "what is the  number in this image?"), (path.read_bytes(), "Number")):
        assert gate.ask(image, question).confidence == pytest.approx(first.confidence, abs=1e-5)
    other = gate.ask(path, "What is the number in this picture?")
    assert (other.accepted, other.certified, other.answer is None) == (False, False, False)


def test_every_file_and_page_gets_its_rows_in_order_and_unreadable_ones_go_to_review(office, fitted, cli, tmp_path):
    inbox, page = tmp_path / "inbox", sign("No 5", (112, 56))
    (inbox / "later").mkdir(parents=True)
    page.save(inbox / "=a.png")
    (inbox / "b.jpg").write_bytes(b"torn")
    (inbox / "c.pdf").write_bytes(b"%PDF-1.4 torn")
    (inbox / ".hidden").touch()
    for name in ("d.pdf", "e.tiff"):
        page.save(inbox / "later" / name, save_all=True, append_images=[page], resolution=200)
    flags = ["--model", office[1]["model"], "--question", "number", "--format=csv", "--separate_pages"]
    done = cli("gate", "apply", office[0] / "gate", inbox, tmp_path / "gone.png", *flags)
    rows = list(csv.DictReader(io.StringIO(done.out)))
    assert done.status == 3
    assert [(row["file"].rpartition("/")[2], row["page"], bool(row["confidence"])) for row in rows] == [
        ("=a.png", "", True),
        ("b.jpg", "", False),
        ("c.pdf", "", False),
        *((name, page, True) for name in ("d.pdf", "e.tiff") for page in "12"),
        ("gone.png", "", False),
    ]
    assert all(row["accepted"] == "false" and row["file"] in row["cause"] for row in rows if not row["confidence"])
    assert float(rows[5]["confidence"]) == pytest.approx(float(rows[0]["confidence"]), abs=1e-5)


def test_decisions_stream_before_the_inputs_end(office, gate):
    drawn = []
    paths = (drawn.append(index) or office[0] / "scans" / "0.png" for index in range(1000))
    with closing(gate.apply(paths)) as decisions:
        next(decisions)
    assert len(drawn) < 20


def test_a_table_may_bring_its_own_questions(tmp_path):
    sign("1").save(tmp_path / "a.png")
    (tmp_path / "asked.csv").write_text("\ufeffImage;Question\r\n.\\a.png;Who?\r\na.png;\r\n;Why?\r\n")
    found = [(isinstance(each.media, str), each.question) for each in find_documents([tmp_path / "asked.csv"])]
    assert found == [(False, "Who?"), (False, None), (True, None)]


def test_another_model_other_settings_or_a_changed_gate_is_refused(office, fitted, tmp_path):
    folder, model = shutil.copytree(office[0] / "gate", tmp_path / "gate"), office[1]["model"]
    for changes, message in (
        ({"model": str(save_tiny_model("qwen2_5_vl", tmp_path / "model", seed=1))}, "revision="),
        ({"model": model, "model_args": {"longest_edge": 100}}, "longest_edge=100"),
        ({"model": model, "model_args": {"dtype": "bfloat16"}}, "dtype=bfloat16"),
    ):
        with pytest.raises(HarnessError, match=message):
            Gate.load(folder, **changes)
    record = (folder / "gate.json").read_text()
    (folder / "gate.json").write_text(record.replace('"model_args": {', '"model_args": {"trust_remote_code": true,'))
    with pytest.raises(HarnessError, match="never writes"):
        Gate.load(folder, model=model)
    (folder / "gate.json").write_text(record)
    weights = next(folder.rglob("*.safetensors"))
    weights.write_bytes(weights.read_bytes()[:-4] + b"torn")
    with pytest.raises(HarnessError, match="not the one that was certified"):
        Gate.load(folder, model=model)
    (folder / "gate.json").write_text('{"format": 4}')
    with pytest.raises(HarnessError, match="upgrade harness"):
        Gate.load(folder, model=model)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"max_error": 5}, "max_error"),
        ({"calibration_share": 0.2}, "calibration_share"),
        ({"method": "vlm_judge"}, "cannot use vlm_judge"),
        ({"method": "prompt_abstain"}, "cannot use prompt_abstain"),
        ({"method": "fast"}, "one method"),
        ({"folds": 5}, "unknown key 'folds'"),
        ({"output_path": "scans"}, "something else than a gate"),
    ],
)
def test_a_mistake_is_named_before_any_model_loads(office, changes, message, asked, monkeypatch):
    monkeypatch.chdir(office[0])
    with pytest.raises(HarnessError, match=message):
        harness.fit_gate(**office[1], **{"max_error": 0.1, "output_path": "new"} | changes)
    assert asked == []


def test_an_upgrade_voids_a_gate_only_if_it_changes_the_pixels_or_prompt(office, fitted, asked, monkeypatch, tmp_path):
    folder, settings = office
    assert (Gate.load(folder / "gate").void, asked) == (None, [])
    processor = type(AutoProcessor.from_pretrained(settings["model"]))
    render, process = processor.apply_chat_template, processor.__call__
    with monkeypatch.context() as patch:
        patch.setattr(processor, "apply_chat_template", lambda *given, **named: render(*given, **named) + " ")
        assert "pixels or prompt" in Gate.load(folder / "gate").void

    def brighter(*given, **named):
        inputs = process(*given, **named)
        inputs["pixel_values"] += 0.02
        return inputs

    monkeypatch.setattr(processor, "__call__", brighter)
    assert "pixels or prompt" in Gate.load(folder / "gate").void
    harness.fit_gate(**settings, method="fused", max_error=0.4, output_path=tmp_path)
    assert len(asked) >= SCANS
    assert Gate.load(tmp_path).void is None
