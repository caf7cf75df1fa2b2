"""Which files and which commit `datasets` reads of a repository, from a Hub on loopback."""

import hashlib
import json
import re
from urllib.parse import unquote, urlsplit

import datasets
import pytest
from huggingface_hub import HfFileSystem, constants

from harness.core.errors import HarnessError
from tests.benchmarks.layouts import load, write, write_shards
from tests.benchmarks.test_downloads import hub  # noqa: F401
from tests.data.test_download import Handler
from tests.data.test_hiertext import photo

OLD, NEW = "a" * 40, "b" * 40
SPLITS = ("validation", "test")
ROUTE = re.compile(r"(?:/api)?/datasets/shop/pages(?:/(resolve|revision|tree|paths-info)/([^/]+)/?(.*))?")


class Repository(Handler):
    """`server.files` holds each commit's files."""

    def do_GET(self):
        match = ROUTE.fullmatch(unquote(urlsplit(self.path).path))
        kind, revision, path = match.groups() if match else ("resolve", NEW, "")
        commit = revision if revision in self.server.files else NEW
        files, headers = self.server.files[commit], {"X-Repo-Commit": commit}
        if kind == "resolve":
            body = files.get(path)
            self.server.requests[path] += self.command == "GET"
        else:
            body = json.dumps(self.described(kind, path, commit)).encode()
        if body is None:
            self.send(b"", headers | {"X-Error-Code": "EntryNotFound", "Content-Length": 0}, status=404)
        else:
            headers |= {"Content-Length": len(body), "ETag": hashlib.sha256(body).hexdigest()}
            self.send(b"" if self.command == "HEAD" else body, headers)

    def do_HEAD(self):
        self.do_GET()

    def described(self, kind, path, commit):
        if kind != "tree":
            return {"id": "shop/pages", "sha": commit}
        files = self.server.files[commit]
        return [{"type": "file", "path": name, "size": len(files[name]), "oid": commit} for name in files]


@pytest.fixture
def pages(hub, tmp_path, monkeypatch):  # noqa: F811
    """Gives a task on a repository whose answers name their split and commit."""
    hub.RequestHandlerClass = Repository
    monkeypatch.setattr(datasets.config, "HF_ENDPOINT", constants.ENDPOINT)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(datasets.config, "USE_PARQUET_EXPORT", False)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr(datasets.config, "DOWNLOADED_DATASETS_PATH", tmp_path / "datasets" / "downloads")
    card = {
        "configs": [{"config_name": "a", "data_files": [{"split": name, "path": f"{name}-*"} for name in SPLITS]}],
        "dataset_info": {"config_name": "a", "splits": [{"name": name, "num_examples": 2} for name in SPLITS]},
    }
    for commit in (OLD, NEW):
        write(tmp_path / commit / "README.md", f"---\n{json.dumps(card)}\n---\n".encode())
        for split in SPLITS:
            rows = [{"image": photo(shade), "question": split, "answer": f"{split} {commit[0]}"} for shade in (0, 99)]
            write_shards(tmp_path / commit, split, rows)
        hub.files[commit] = {path.name: path.read_bytes() for path in (tmp_path / commit).iterdir()}

    def task(split="validation", **options):
        source = {"dataset_path": "shop/pages", "dataset_name": "a", "test_split": split, "dataset_kwargs": options}
        columns = {"doc_to_visual": "image", "doc_to_text": "question", "doc_to_target": "answer"}
        return write(tmp_path / "pages.yaml", {"task": "pages", **source, **columns})

    yield task
    HfFileSystem.clear_instance_cache()


def read(task):
    data = load(task)
    return {answer for example in data.examples for answer in example.answers}, data.commits


def fetched(hub):  # noqa: F811
    return {name.partition("-")[0] for name in +hub.requests if name.endswith(".parquet")}


def test_only_the_tasks_split_is_fetched_and_the_others_stay_within_reach(hub, pages):  # noqa: F811
    assert read(pages()) == ({"validation b"}, [f"shop/pages@{NEW}"])
    with pytest.raises(HarnessError, match="did you mean 'test'"):
        load(pages("tests"))
    assert fetched(hub) == {"validation"}
    assert read(pages("validation[:1]+test", verification_mode="basic_checks"))[0] == {"validation b", "test b"}
    assert set(datasets.load_dataset("shop/pages", "a")) == set(SPLITS)


def test_a_pinned_commit_is_the_one_read_with_or_without_the_hub(hub, pages):  # noqa: F811
    expected = {OLD: ({"validation a"}, [f"shop/pages@{OLD}"]), None: ({"validation b"}, [f"shop/pages@{NEW}"])}
    assert {revision: read(pages(revision=revision)) for revision in expected} == expected
    datasets.load_dataset("shop/pages", "a")
    hub.shutdown()
    hub.server_close()
    assert {revision: read(pages(revision=revision)) for revision in expected} == expected
    with pytest.raises(HarnessError, match=f"did not serve commit {OLD} of shop/pages"):
        load(pages("test", revision=OLD))
