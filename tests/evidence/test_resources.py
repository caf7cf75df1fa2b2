"""What a run says that it will need, before any model loads."""

import json
import re
import shutil
from collections import namedtuple

import pytest
import torch

from harness.core.errors import HarnessError
from harness.evidence import resources
from harness.models import ModelConfig, checkpoint, find_backend
from harness.models.hf import encodings
from tests.benchmarks.test_downloads import hub  # noqa: F401

COMMIT = "c" * 40
UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
TUNING = {"methods": "vlm_judge", "method_args": {"vlm_judge": {"max_steps": 1}}, "limit": 40}


@pytest.fixture
def said(caplog):
    """The lines since the last call."""
    caplog.set_level("INFO", "harness")

    def lines():
        found = [line for line in caplog.messages if line.startswith("This run needs")]
        caplog.clear()
        return found

    return lines


def size_for(use, line):
    number, unit = re.search(rf"([\d.]+) (\wiB) of (disk for |it for )?{use}", line).groups()[:2]
    return float(number) * UNITS[unit]


def with_free_disk(monkeypatch, size):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(size))


def test_it_is_said_once_and_is_near_what_is_then_used(project, said, monkeypatch):
    kept, close = [], encodings.Encodings.close
    monkeypatch.setattr(encodings.Encodings, "close", lambda self: kept.append(self._file.seek(0, 2)) or close(self))
    settings = TUNING | {"methods": "self_consistency,concat_hidden,vlm_judge"}
    project.run(**settings)
    [line] = said()
    assert size_for("weights", line) == pytest.approx((project.model / "model.safetensors").stat().st_size, rel=0.05)
    assert 1 <= size_for("fine-tuning's encoded images", line) / sum(kept) < 2
    stored = sum(-(-size // 4096) * 4096 for path in project.entries() if (size := path.stat().st_size) < 100_000)
    assert size_for("evidence", line) == pytest.approx(stored, rel=0.35)
    assert "download" not in line

    with_free_disk(monkeypatch, 0)
    assert project.run(**settings).complete
    assert said() == []


def test_it_is_said_where_only_an_adapter_is_missing(project, said):
    project.run(methods="token_prob", limit=40)
    assert "fine-tuning" not in said()[0]
    assert project.run(**TUNING, model_args={"max_encodings_gib": 2**-16}).complete
    [line] = said()
    assert size_for("fine-tuning's encoded images", line) == 16 * 1024


def test_a_disk_that_is_plainly_too_small_stops_it(project, asked, monkeypatch):
    with_free_disk(monkeypatch, 100 * 1024)
    with pytest.raises(HarnessError, match="needs about 320 KiB, and 100 KiB are free; free some space"):
        project.run(methods="token_prob")
    assert asked == []


def test_encodings_give_way_to_the_evidence(project, said, monkeypatch):
    with_free_disk(monkeypatch, 200 * 1024)
    assert project.run(**TUNING).complete
    assert size_for("fine-tuning's encoded images", said()[0]) == (200 - 160) / 2 * 1024


@pytest.fixture
def large(hub, tiny_model):  # noqa: F811
    """A checkpoint on the Hub, of 8 GiB in float32. Only the headers of its weights can be had."""

    class Shard(bytes):
        def __len__(self):
            return 4 << 30

    index = {"weight_map": {"a": "1.safetensors", "b": "2.safetensors", "c": "2.safetensors"}}
    files = {"config.json": (tiny_model() / "config.json").read_bytes(), "1.safetensors": Shard(b"1")}
    files |= {"2.safetensors": Shard(b"2"), "model.safetensors.index.json": json.dumps(index).encode()}
    hub.files = {f"/lab/large/resolve/{rev}/{name}": each for name, each in files.items() for rev in ("main", COMMIT)}
    return "lab/large"


def test_weights_that_would_not_fit_on_the_disk_are_not_downloaded(project, large, hub, said, monkeypatch):  # noqa: F811
    with_free_disk(monkeypatch, 5 << 30)
    with pytest.raises(HarnessError, match=r"the weights need about 8.0 GiB, and 5.0 GiB are free.* HF_HOME"):
        project.run(model=large, methods="token_prob", model_args={"dtype": "bfloat16"})
    assert said() == [
        "This run needs about: 6.6 GiB of memory, 4.0 GiB of it for weights; "
        "8.0 GiB of disk for weights to download; 320 KiB of disk for evidence"
    ]
    assert not any(path.endswith(".safetensors") for path in hub.requests)


def test_what_is_in_the_cache_is_not_counted_and_no_size_is_made_up(large, hub, tmp_path):  # noqa: F811
    found = checkpoint.resolve_checkpoint(large, None, tmp_path)
    hub.files[f"/lab/large/resolve/{COMMIT}/1.safetensors"] = b"12345"
    found.file("1.safetensors")
    assert found.weight_bytes() == (5 + (4 << 30), 4 << 30)
    del hub.files[f"/lab/large/resolve/{COMMIT}/2.safetensors"]
    assert found.weight_bytes() is None


@pytest.mark.parametrize(
    ("model", "arguments", "free", "outcome"),
    [
        ("hf", {}, 7, ""),
        ("hf", {}, 5, "large images may fail"),
        ("hf", {}, 3, "take 4.0 GiB, and it can have 3.0 GiB of GPU memory"),
        ("hf", {"device_map": "auto"}, 3, ""),
        ("vllm", {"gpu_memory_utilization": 0.4}, 7, "take 4.0 GiB, and it can have 3.2 GiB of GPU memory"),
        ("vllm", {"gpu_memory_utilization": 0.5, "tensor_parallel_size": 2}, 7, ""),
    ],
)
def test_gpu_memory(large, tmp_path, monkeypatch, caplog, model, arguments, free, outcome):  # noqa: PLR0913
    """What torch says of a GPU of 8 GiB is scripted."""
    monkeypatch.setattr("harness.models.vllm.require_extra", lambda *_: None)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free << 30, 8 << 30))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: namedtuple("Gpu", "total_memory")(8 << 30))
    for held in ("memory_reserved", "memory_allocated"):
        monkeypatch.setattr(torch.cuda, held, lambda _: 0)
    with_free_disk(monkeypatch, 1 << 40)
    arguments = {"pretrained": large, "dtype": "bfloat16", **arguments}
    backend = find_backend(ModelConfig(model=model, model_args=arguments, device="cpu"), tmp_path)
    backend.device = "cuda"
    backend.device_map = arguments.get("device_map", "cuda")
    if outcome.startswith("take"):
        with pytest.raises(HarnessError, match=outcome):
            resources.check_resources({backend: backend.footprint()}, {}, tmp_path)
    else:
        resources.check_resources({backend: backend.footprint()}, {}, tmp_path)
        assert [outcome in record.message for record in caplog.records if record.levelname == "WARNING"] == [
            True
        ] * bool(outcome)
