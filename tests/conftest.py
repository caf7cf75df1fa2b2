import functools
import logging
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from harness.cli import main

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"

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
    for key in ("GEMINI_API_KEY", "GOOGLE_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.delenv(key, raising=False)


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
        return Finished(status, *capsys.readouterr())

    yield run
    logging.getLogger("harness").handlers.clear()  # they write to this test's captured stderr


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a family's small random checkpoint."""

    @functools.cache
    def folder(family="qwen2_5_vl"):
        from tests.tiny_models import save_tiny_model

        return save_tiny_model(family, tmp_path_factory.mktemp("models") / family)

    return folder


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")
        torch.backends.cudnn.allow_tf32 = False  # float32 must mean float32 for the equality tests
