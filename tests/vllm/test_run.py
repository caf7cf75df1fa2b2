"""`harness run` on a real vLLM engine, and on a real `vllm serve`."""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx2
import pytest

import harness
from harness.core.candidates import Candidates
from harness.core.evidence import Samples
from harness.core.needs import Capture
from harness.core.tuning import Tuned
from harness.evidence import Collector
from harness.models.hf import HFBackend
from harness.models.vllm.process import EngineProcess, child_environment
from tests.vllm.conftest import CONTEXT, DEVICE, needs_vllm

pytestmark = needs_vllm

START_SECONDS = 600
COMMON = {"device": DEVICE, "folds": 3}


def results(project):
    return {result.identity.method: result for result in harness.load_results(project.folder / "runs")}


def labels_by_transformers(project):
    settings = {"methods": "token_prob", "model_args": {"dtype": "float32"}, "output_path": project.folder / "hf"}
    run = project.run(**COMMON, **settings)
    return next(result.questions for result in run.results if result.identity.method == "token_prob")


def test_vllm_samples_and_ends_before_transformers_loads(project, cli, monkeypatch):
    events, children, samples = [], [], []
    load, start, keep = HFBackend.load_engine, EngineProcess.__init__, Collector._keep

    def started(process, *arguments):
        events.append("vllm starts")
        start(process, *arguments)
        children.append(process.child)

    def kept(collector, outcome):
        samples.extend(value for need, value in outcome.values.items() if isinstance(need, Samples))
        keep(collector, outcome)

    monkeypatch.setattr(HFBackend, "load_engine", lambda backend: events.append(children[0].poll()) or load(backend))
    monkeypatch.setattr(EngineProcess, "__init__", started)
    monkeypatch.setattr(Collector, "_keep", kept)
    flags = project.flags(**COMMON, methods="self_consistency", sampler="vllm")
    done = cli(*flags)
    assert done.status == 0, done.err
    assert events == ["vllm starts", 0]
    assert len(samples) == 80
    assert all(len({sample.tokens for sample in five}) == 5 for five in samples)
    assert results(project)["self_consistency"].identity.model_settings["sampler"] == "vllm"

    assert "80 of 80 questions are in the store" in cli(*flags).err
    assert len(children) == 1
    entries = len(project.entries())
    assert cli(*project.flags(**COMMON, methods="self_consistency", sampler="hf")).status == 0
    assert len(project.entries()) == entries + 80  # new samples, for the same answers


def test_vllm_alone_runs_every_method_that_needs_no_internals(project, costs, cli):
    arguments = f"pretrained={project.model},dtype=float32"
    done = cli(*project.flags(**COMMON, methods="all", model="vllm", model_args=arguments))
    assert done.status == 0, done.err
    found = results(project)
    methods = {name: method() for name, method in harness.find_methods().items() if not method().unset()}
    for name, method in methods.items():
        needs = (method.reduced() or method).needs()
        inside = any(isinstance(need, Capture | Candidates | Tuned) for need in needs)
        assert (f"Skipped {name} on signs: --model vllm cannot give" in done.out) == inside
        assert (name in found) != inside
    assert found["self_consistency"].cost.timed == 6
    expected = labels_by_transformers(project)
    assert found["token_prob"].questions.label == expected.label
    assert found["token_prob"].questions.confidence == pytest.approx(expected.confidence, abs=1e-4)


@pytest.fixture
def server(project, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [Path(sys.executable).with_name("vllm"), "serve", project.model, "--served-model-name=tiny"]
    command += ["--host=127.0.0.1", f"--port={port}", "--dtype=float32", f"--max-model-len={CONTEXT}"]
    command += ["--enforce-eager", f"--kv-cache-memory-bytes={1 << 28}", "--generation-config=vllm"]
    log = tmp_path / "server.log"
    with log.open("w") as output:
        child = subprocess.Popen(command, stdout=output, stderr=output, env=child_environment(os.environ, DEVICE, 1))
    try:
        deadline = time.monotonic() + START_SECONDS
        while not answers(f"http://127.0.0.1:{port}/health"):
            assert child.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(1)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        child.terminate()
        child.wait()


def answers(url):
    try:
        return httpx2.get(url, trust_env=False).is_success
    except httpx2.TransportError:
        return False


def test_vllm_serve_serves_the_openai_backend(project, costs, cli, server):
    def replies():
        """The random model often stops inside a character, which the server leaves out."""
        return [sample["reply"].rstrip("\ufffd").strip() for sample in project.samples()]

    project.run(**COMMON, methods="token_prob", model_args={"dtype": "float32"}, log_samples=True)
    expected, confidences = replies(), results(project)["token_prob"].questions.confidence
    shutil.rmtree(project.folder / "runs")
    arguments = f"pretrained=tiny,base_url={server}"
    done = cli(*project.flags(folds=3, methods="all", model="openai", model_args=arguments), "--log_samples")
    assert done.status == 0, done.err
    found = results(project)
    assert {"token_prob", "self_consistency", "prompt_abstain", "p_true"} <= found.keys()
    assert "Skipped concat_hidden" in done.out
    assert replies() == expected
    assert found["token_prob"].questions.confidence == pytest.approx(confidences, abs=1e-4)
