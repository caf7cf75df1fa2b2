import functools

import pytest

from harness.models import ModelConfig, find_backend


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    @functools.cache
    def folder(kind):
        from tests.documents.tiny import save

        return save(kind, tmp_path_factory.mktemp("documents") / kind)

    return folder


@pytest.fixture
def backend(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_THREAD_LIMIT", "1")  # Tesseract's threads crawl on a busy machine

    def find(kind, device="cpu", **arguments):
        arguments = {"pretrained": str(checkpoint(kind)), **arguments}
        return find_backend(ModelConfig(model=kind, model_args=arguments, device=device), tmp_path)

    return find
