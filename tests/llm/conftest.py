import pytest

from harness.llm import service


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(service, "FIRST_DELAY", 0.001)
