"""The tasks' own downloads, with the Hub's real client, from a loopback server."""

import hashlib
import json
import shutil
from urllib.parse import urlsplit

import datasets
import pytest
from huggingface_hub import constants

from harness.core.errors import HarnessError
from harness.data import find_task
from tests.benchmarks import layouts
from tests.benchmarks.layouts import invented, load, write
from tests.data.test_download import Handler, Host

VIDEOS = "/datasets/mirror/drives/resolve/main/EgoTextVQA-Outdoor"


class HubHandler(Handler):
    def do_HEAD(self):
        if (content := self.server.files.get(urlsplit(self.path).path)) is None:
            self.send(b"", {"X-Error-Code": "EntryNotFound"}, status=404)
        else:
            etag = hashlib.sha256(content).hexdigest()
            self.send(b"", {"Content-Length": len(content), "ETag": etag, "X-Repo-Commit": "c" * 40})


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Host() as host:
        host.RequestHandlerClass = HubHandler
        monkeypatch.setattr(constants, "ENDPOINT", host.url(""))
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", host.url("/{repo_id}/resolve/{revision}/{filename}")
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        yield host


@pytest.fixture
def drives(hub, tmp_path):
    """A task file that gets EgoTextVQA from `hub`."""
    rows = layouts.ego_rows(videos=10)
    hub.files = {f"{VIDEOS}/{video}.mp4": b"video %d" % video for video in range(1, 11)}
    hub.files["/total.json"] = json.dumps(layouts.ego_total(rows)).encode()
    sources = {"questions_url": hub.url("/total.json"), "repository": "mirror/drives"}
    return write(tmp_path / "drives.yaml", {"include": "egotextvqa", "task": "drives", "dataset_kwargs": sources})


def fetched_videos(hub):
    return [path for path in hub.requests.elements() if path.endswith(".mp4")]


def test_a_limit_fetches_only_its_videos_and_each_once(hub, drives):
    few = load(drives, limit=7).examples
    assert (len(few), len(fetched_videos(hub))) == (6, 2)
    every = load(drives).examples
    assert (len(every), len(fetched_videos(hub)), every[:6]) == (30, 10, few)
    assert all(one.media.video and one.media.read_bytes() == f"video {one.group}".encode() for one in every)
    assert load(drives).commits == [f"mirror/drives@{'c' * 40}"]
    assert every[0].media.name.endswith(f"{every[0].group}.mp4")
    hub.files = {}
    assert load(drives).examples == every


def test_a_video_that_the_hub_lacks_is_named(hub, drives):
    del hub.files[f"{VIDEOS}/4.mp4"]
    with pytest.raises(HarnessError, match=r"cannot download EgoTextVQA-Outdoor/4\.mp4 from mirror/drives.*--data_dir"):
        load(drives)


def test_a_wrong_question_file_is_not_kept(hub, drives):
    good, hub.files["/total.json"] = hub.files["/total.json"], b"<html>Sign in</html>"
    with pytest.raises(HarnessError, match=r"cannot download .*total\.json: it is not EgoTextVQA's"):
        load(drives)
    hub.files["/total.json"] = good
    assert len(load(drives, limit=3).examples) == 3


@pytest.mark.parametrize("task", ["ocrbench_v2", "seedbench_2_plus", "spdocvqa", "infovqa"])
def test_the_repository_is_a_setting_that_load_dataset_gets(task, tmp_path, monkeypatch):
    """A folder with a card stands for the repository, so nothing is fetched."""
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.chdir(tmp_path)
    folder = invented(task, tmp_path / "mirror" / "copy")
    settings = find_task(task).definition.dataset_kwargs | {"repository": "mirror/copy"}
    if "config" in settings:
        configs = [
            {"config_name": name, "data_files": [{"split": "validation", "path": f"{name}/validation-*"}]}
            for name in ("DocVQA", "InfographicVQA")
        ]
        write(folder / "README.md", f"---\n{json.dumps({'configs': configs})}\n---\n".encode())
    path = write(tmp_path / "mine.yaml", {"include": task, "task": "mine", "dataset_kwargs": settings})
    assert load(path).examples == load(task, folder).examples != ()


def test_a_dataset_that_was_loaded_once_needs_no_hub(hub, tmp_path, monkeypatch):
    """The first time, a folder stands for the repository."""
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.chdir(tmp_path)
    folder = invented("seedbench_2_plus", tmp_path / "copy")
    expected = load("seedbench_2_plus", folder).examples
    datasets.load_dataset("copy")
    shutil.rmtree(folder)
    hub.shutdown()
    hub.server_close()
    source = {"repository": "copy", "split": "test"}
    path = write(tmp_path / "mine.yaml", {"include": "seedbench_2_plus", "task": "mine", "dataset_kwargs": source})
    assert load(path).examples == expected
