import gzip
import io
import tarfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random

import pytest

from harness.core.errors import HarnessError
from harness.data import download
from harness.data.download import WrongContentError, download_archive, download_file

PHOTO = Random(0).randbytes(50_000)


class Host(ThreadingHTTPServer):
    """A loopback server. `files` maps a path to its bytes, or to a function that answers badly."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.requests, self.closing = {}, Counter(), threading.Event()

    def url(self, path):
        return f"http://127.0.0.1:{self.server_port}{path}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *details):
        self.closing.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests[self.path] += 1
        reply = self.server.files.get(self.path)
        if reply is None:
            self.send_error(404)
        elif callable(reply):
            reply(self)
        else:
            self.send(reply, {"Content-Length": len(reply)})

    def send(self, body, headers, status=200):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *details):
        pass


def tgz(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def broken_replies(good):
    """For a gzipped file: each way that its download goes wrong."""
    half = good[: len(good) // 2]
    return {
        "missing": None,
        "html": b"<html>Sign in to use this network</html>",
        "empty": b"",
        "cut off": lambda handler: handler.send(half, {"Content-Length": len(good)}),
        "cut off, of no stated length": lambda handler: handler.send(half, {}),
        "bad checksum": good[:-8] + bytes(byte ^ 1 for byte in good[-8:-4]) + good[-4:],
        "other content": tgz({"notes.txt": b"hello"}),
        "hung up": lambda handler: None,
    }


ARCHIVE = tgz({"set/a.jpg": PHOTO})


@pytest.fixture
def host():
    with Host() as server:
        yield server


def holds_photo(folder):
    if not (folder / "set" / "a.jpg").is_file():
        raise WrongContentError("it holds no photo")


def kept_files(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file() and path.name != "lock")


def test_a_finished_download_needs_no_network(tmp_path):
    with Host() as host:
        host.files = {"/a.tgz": ARCHIVE, "/b": b"plain"}
        download_archive(host.url("/a.tgz"), tmp_path, holds_photo)
        download_file(host.url("/b"), tmp_path, lambda path: None)
    assert (download_archive(host.url("/a.tgz"), tmp_path, holds_photo) / "set/a.jpg").read_bytes() == PHOTO
    assert download_file(host.url("/b"), tmp_path, lambda path: None).read_bytes() == b"plain"
    assert kept_files(tmp_path) == ["a.jpg", "file"]


@pytest.mark.parametrize("fault", broken_replies(ARCHIVE))
def test_a_broken_archive_leaves_nothing_and_the_next_run_recovers(host, tmp_path, fault):
    host.files["/a.tgz"] = broken_replies(ARCHIVE)[fault]
    with pytest.raises(HarnessError, match=r"\Acannot download http://.*/a.tgz: .*run the command again.*\Z"):
        download_archive(host.url("/a.tgz"), tmp_path, holds_photo)
    assert kept_files(tmp_path) == []
    host.files["/a.tgz"] = ARCHIVE
    assert (download_archive(host.url("/a.tgz"), tmp_path, holds_photo) / "set/a.jpg").read_bytes() == PHOTO


def test_a_stalled_download_gives_up(host, tmp_path, monkeypatch):
    def stall(handler):
        handler.send(b"start", {"Content-Length": 100})
        host.closing.wait()

    monkeypatch.setattr(download, "STALL_SECONDS", 0.2)
    host.files["/b"] = stall
    with pytest.raises(HarnessError, match=r"sent nothing for 0\.2 seconds"):
        download_file(host.url("/b"), tmp_path, lambda path: None)
    assert kept_files(tmp_path) == []


@pytest.mark.parametrize("kind", ["relative", "absolute", "link"])
def test_an_archive_cannot_write_outside_its_folder(host, tmp_path, kind):
    members = {
        "relative": {"../../../../outside": b"x"},
        "absolute": {str(tmp_path / "outside"): b"x"},
        "link": {"door": str(tmp_path), "door/outside": b"x"},
    }
    host.files["/a.tgz"] = tgz({"set/a.jpg": PHOTO} | members[kind])
    with pytest.raises(HarnessError, match="not a plain file inside its folder"):
        download_archive(host.url("/a.tgz"), tmp_path / "cache", holds_photo)
    assert kept_files(tmp_path) == []


def test_what_a_killed_run_left_is_cleared(host, tmp_path):
    host.files["/a.tgz"] = ARCHIVE
    folder = download_archive(host.url("/a.tgz"), tmp_path, holds_photo)
    (folder / "set" / "half.jpg").write_bytes(b"x")
    folder.rename(folder.with_name("unpacked.partial"))
    folder.with_name(".1234.partial").write_bytes(b"x")
    assert download_archive(host.url("/a.tgz"), tmp_path, holds_photo) == folder
    assert kept_files(tmp_path) == ["a.jpg"]


def test_runs_that_share_a_cache_download_once(host, tmp_path):
    host.files["/a.tgz"] = ARCHIVE
    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(download_archive, host.url("/a.tgz"), tmp_path, holds_photo) for _ in range(4)]
    assert len({run.result() for run in runs}) == 1
    assert host.requests == {"/a.tgz": 1}


def test_a_redirect_is_followed_and_a_gz_file_stays_packed(host, tmp_path):
    packed = gzip.compress(b"text")
    host.files["/old"] = lambda handler: handler.send(b"", {"Location": "/new"}, status=302)
    host.files["/new"] = lambda handler: handler.send(packed, {"Content-Encoding": "gzip"})
    assert download_file(host.url("/old"), tmp_path, lambda path: None).read_bytes() == packed


def test_a_cache_that_cannot_be_written_is_named(host, tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(HarnessError, match=r"cannot write to .*taken.*--cache_dir"):
        download_file(host.url("/b"), tmp_path / "taken", lambda path: None)
