import functools
import logging
import shutil
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from harness.cli import main
from harness.evidence.keys import TIMED_QUESTIONS

pytest_plugins = ["tests.projects"]

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores Ctrl-C, as its children would
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the real test data in ../shared/data")
    return SHARED_DATA


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    """No test reads or fills the user's own cache, or finds their keys."""
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))
    for key in ("GEMINI_API_KEY", "GOOGLE_API_KEY", "OPENAI_API_KEY", "HARNESS_GATE_TOKEN"):
        monkeypatch.delenv(key, raising=False)


@pytest.fixture(autouse=True, scope="session")
def no_costs():
    """Measuring costs would take most of a small run's time, so only tests that ask for `costs` do it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("harness.evidence.keys.TIMED_QUESTIONS", 0)
        yield


@pytest.fixture
def costs(monkeypatch):
    monkeypatch.setattr("harness.evidence.keys.TIMED_QUESTIONS", TIMED_QUESTIONS)


@dataclass
class Finished:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Runs `harness ARGS...` in this process."""

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        logging.getLogger("harness").handlers.clear()  # they write to the stderr of this moment
        return Finished(status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a family's small random checkpoint."""

    @functools.cache
    def folder(family="qwen2_5_vl"):
        from tests.tiny_models import save_tiny_model

        return save_tiny_model(family, tmp_path_factory.mktemp("models") / family)

    return folder


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="module")
def browser():
    """For one module only: Playwright keeps an event loop running, which other tests must not meet."""
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")
        torch.backends.cudnn.allow_tf32 = False  # float32 must mean float32 for the equality tests
