"""`harness run --model openai`, from end to end."""

import json
import re
import signal
import subprocess
import sys
import threading

import pytest

import harness
from tests.models.openai_server import (
    HANG,
    completion,
    refuses,
    says,
    server_fixture,  # noqa: F401
    serving,
    step,
)
from tests.pictures import sign

QUESTIONS = 20
TASK = """
task: berths
dataset_path: json
dataset_kwargs: {data_files: rows.jsonl}
test_split: train
doc_to_id: id
doc_to_visual: image
doc_to_text: question
doc_to_target: answer
scorer: exact
"""
SERVED = {"token_prob", "p_true", "ask_calibration", "self_consistency", "prompt_abstain", "question_only"}
SERVED |= {"sequence_prob", "min_token_prob", "cocoa", "fused"}
SECOND_LOOKS = {"ocr_agreement", "ocr_only", "grounded", "zoom", "view_consistency"}


def reader(call):
    """Reads the even berths, and knows that it misreads the odd ones."""
    number = 0 if call.is_check else int(call.question.split()[-1])
    right = number % 2 == 0
    if call.follow_up and "True" in call.follow_up:
        return completion("True", [step({"True": 0.9, "False": 0.05} if right else {"True": 0.5, "False": 0.4})])
    if call.follow_up:
        return completion(" 5", [step({" ": 0.9}), step({"5" if right else "2": 0.9})])
    if not right and "don't know" in call.question:
        return says(call, "I don't know")
    return says(call, f"B{number}" if right else f"X{call.body['seed']}", probability=0.9 if right else 0.3)


@pytest.fixture
def flags(server, tmp_path):
    server.script = reader
    (tmp_path / "berths.yaml").write_text(TASK)
    with (tmp_path / "rows.jsonl").open("w") as rows:
        for index in range(QUESTIONS):
            sign(f"B{index}", (64, 32)).save(tmp_path / f"{index}.png")
            row = {"id": index, "image": f"{index}.png", "question": f"Read berth {index}", "answer": f"B{index}"}
            print(json.dumps(row), file=rows)

    def made(methods="token_prob", extra="", url=server.url):
        return [
            *("run", "--tasks", str(tmp_path / "berths.yaml"), "--output_path", str(tmp_path / "runs")),
            *("--methods", methods, "--model", "openai", "--model_args", f"model=reader,base_url={url},{extra}"),
        ]

    return made


def results(tmp_path):
    return {result.identity.method: result for result in harness.load_results(tmp_path / "runs")}


def test_all_runs_what_a_server_can_serve_and_a_second_run_asks_nothing(cli, flags, server, costs, tmp_path):
    first = cli(*flags("all"), "--folds", 3)
    assert first.status == 0
    for name in harness.find_methods().keys() - SERVED - SECOND_LOOKS - {"cross_model"}:
        assert re.search(f"Skipped {name} on berths: .*; use --model hf", first.out)
    assert all(f"{name} (evidence=logprobs)" in first.out for name in ("fused", "grounded"))
    assert "zoom (attention=false)" in first.out
    found = results(tmp_path)
    assert found.keys() >= SERVED | SECOND_LOOKS
    assert {found[name].metrics["auroc"].value for name in SERVED - {"question_only", "prompt_abstain"}} == {1}
    assert len(server.calls) == QUESTIONS * 14
    server.calls.clear()
    assert cli(*flags("all"), "--folds", 3).out.partition("Cost")[0] == first.out.partition("Cost")[0]
    cost = results(tmp_path)["self_consistency"].cost
    assert (cost.timed, cost.flops, cost.seconds_spread) == (6, None, found["self_consistency"].cost.seconds_spread)
    assert not server.calls


@pytest.mark.parametrize(
    ("method", "extra", "reason"),
    [("concat_hidden", "", "cannot give the model's states"), ("p_true", "logprobs=false", "logprobs=false")],
)
def test_a_method_that_cannot_be_served_is_an_error_when_named(cli, flags, server, method, extra, reason):
    finished = cli(*flags(method, extra))
    assert finished.status == 2
    assert reason in finished.err
    assert not server.calls


def test_a_model_that_names_no_option_keeps_its_questions(cli, flags, server, tmp_path):
    server.script = lambda call: says(call, "Well") if call.follow_up else reader(call)
    finished = cli(*flags("p_true,ask_calibration"))
    assert finished.status == 0
    assert f"On {QUESTIONS} of {QUESTIONS} questions the server listed none of True, False" in finished.err
    assert results(tmp_path)["p_true"].questions.confidence == [0.5] * QUESTIONS
    assert results(tmp_path)["ask_calibration"].questions.confidence == [0] * QUESTIONS


def test_a_failure_is_recorded_without_private_text_and_asked_again(cli, flags, server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-hush")
    bad = "Read berth 7"
    server.script = lambda call: refuses(500, f"{bad} for sk-hush") if call.question == bad else reader(call)
    command = flags(url=f"{server.url}?token=hush")
    for _ in range(2):
        finished = cli(*command)
        assert finished.status == 3
        assert "hush" not in finished.out + finished.err
    assert [failure.cause for failure in results(tmp_path)["token_prob"].failures] == ["the server answered HTTP 500"]
    written = b"".join(path.read_bytes() for path in tmp_path.glob("[rc]*/**/*") if path.is_file())
    assert b"HTTP 500" in written
    assert not any(private in written for private in (b"hush", b"127.0.0.1"))
    assert not any(bad in path.read_text() for path in (tmp_path / "runs").rglob("*.json"))
    server.script, server.calls = reader, []
    assert cli(*command).status == 0
    assert [call.question for call in server.calls] == [bad]


def test_two_servers_with_one_model_name_share_no_evidence(cli, flags):
    cli(*flags())
    with serving() as other:
        cli(*flags(url=other.url))
        assert len(other.calls) == QUESTIONS


def test_a_server_that_dies_midway_stops_the_run_which_then_resumes(cli, flags, server):
    server.script = lambda call: reader(call) if len(server.calls) <= 5 else refuses(503)
    finished = cli(*flags(extra="concurrency=1"))
    assert finished.status == 2
    assert finished.err.splitlines()[-1].startswith(f"harness: error: reader at {server.url}: ")
    server.script, server.calls = reader, []
    assert cli(*flags()).status == 0
    assert len(server.calls) == QUESTIONS - 5


def test_ctrl_c_does_not_wait_for_the_server(cli, flags, server):
    stuck = threading.Event()
    server.script = lambda call: reader(call) if len(server.calls) <= 5 else stuck.set() or HANG
    command = [sys.executable, "-m", "harness", *flags(extra="concurrency=1,timeout=3600")]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert stuck.wait(120)
            process.send_signal(signal.SIGINT)
            _, err = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == 130
    assert "Traceback" not in err
    server.script, server.calls = reader, []
    assert cli(*flags()).status == 0
    assert len(server.calls) == QUESTIONS - 5
