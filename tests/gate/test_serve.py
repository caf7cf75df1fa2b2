"""A gate behind its real server on loopback, and one that threads share."""

import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path

import httpx2
import pytest

from harness.gate import web
from harness.gate.batching import RequestBatcher
from harness.gate.serve import TOKEN, ServeConfig, make_app
from tests.gate.conftest import running, said
from tests.gate.test_pages import BLANK, several
from tests.models.openai_server import refuses

SECRET = "a-long-enough-secret"


@contextmanager
def served(desk, **limits):
    config = ServeConfig(port=0, **limits)
    with closing(desk.load()) as gate, closing(RequestBatcher(gate)) as batcher, config.listen() as listener:
        server = web.http_server(make_app(batcher, config))
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            with httpx2.Client(base_url=web.address_of(listener), trust_env=False, timeout=60) as client:
                client.gate = gate
                yield client
        finally:
            server.should_exit = True
            thread.join()


def upload(client, path, **options):
    return client.post("/decisions", files={"file": (path, Path(path).read_bytes())}, **options)


def timeless(row):
    return json.loads(json.dumps(row | {"time": None}))


def started(client, body, length):
    """A connection that has sent part of an upload."""
    line = socket.create_connection((client.base_url.host, client.base_url.port))
    line.sendall(f"POST /decisions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode() + body)
    return line


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_eight_clients_get_applys_decisions_in_shared_batches_and_nothing_is_kept(desk, tmp_path, monkeypatch):
    desk.fit()
    desk.reply = lambda number, _: said(str(number), 0.9 if number % 2 else 0.1)
    paths, sizes = [*map(desk.scan, range(32))], []
    expected = [timeless(asdict(each)) for each in desk.apply(*paths)]
    before = set(tmp_path.rglob("*"))
    with served(desk) as client, ThreadPoolExecutor(8) as pool:
        decide = client.gate.decide
        monkeypatch.setattr(client.gate, "decide", lambda jobs: sizes.append(len(own := [*jobs])) or decide(own))
        found = [each.json() for each in pool.map(lambda path: upload(client, path), paths)]
    assert [timeless(each["decisions"][0]) for each in found] == expected
    assert {each["status"] for each in found} == {"accepted", "review"}
    assert (sum(sizes), max(sizes) > 1, set(tmp_path.rglob("*"))) == (32, True, before)


def test_threads_may_share_a_gate_even_while_one_holds_an_unfinished_stream(desk):
    desk.fit()
    paths = [*map(desk.scan, range(24))]
    with closing(desk.load()) as gate, ThreadPoolExecutor(6) as pool:
        stream = gate.apply(paths)
        first = next(stream)
        asked = list(pool.map(lambda path: gate.ask(path, "total").answer, paths))
        applied = list(pool.map(lambda _: [each.answer for each in gate.apply(paths[:10])], range(3)))
        assert [first.answer, *(each.answer for each in stream)] == asked == [*map(str, range(24))]
    assert applied == [asked[:10]] * 3


def test_broken_oversized_and_abandoned_uploads_get_an_answer_and_harm_no_other(desk, monkeypatch):
    monkeypatch.setattr(web, "UPLOAD_SECONDS", 2)
    desk.fit()
    desk.reply = lambda number, _: refuses(400) if number == 13 else said(str(number))
    good, form = desk.scan(7), {"Content-Type": "multipart/form-data; boundary=x"}
    with served(desk, max_megabytes=1, max_pages=2, max_queue=2) as client:
        stalled = [started(client, b"\x89PNG", 1000) for _ in range(5)]
        started(client, b"\x89PNG", 1000).close()
        refused = [
            (422, "not an image", client.post("/decisions", content=b"torn")),
            (422, "not an image", client.post("/decisions")),
            (413, "1,000,000 bytes", client.post("/decisions", content=bytes(10**6 + 1))),
            (413, "1,000,000 bytes", client.post("/decisions", content=iter([bytes(10**5)] * 11))),
            (413, "3 pages", upload(client, several("three.tif", *[BLANK.convert("1")] * 3))),
            (400, "form", client.post("/decisions", content=b"--x\r\njunk", headers=form)),
            (400, "one file", client.post("/decisions", files={"a": b"1", "b": b"2"})),
            (422, "is empty", upload(client, good, params={"question": " "})),
            (422, "questoin", upload(client, good, params={"questoin": "total"})),
        ]
        assert [(own.status_code, said in own.text) for _, said, own in refused] == [(own[0], True) for own in refused]
        Path("cut.png").write_bytes(Path(good).read_bytes()[:200])
        assert [upload(client, path).status_code for path in ("cut.png", desk.scan(13))] == [422, 502]
        assert client.get("/health").json()["failures"] == 1
        assert client.post("/decisions", content=Path(good).read_bytes()).json()["status"] == "accepted"
        for line in stalled:
            with line:
                assert line.recv(100).startswith(b"HTTP/1.1 408")


def test_a_full_queue_refuses_at_once_and_a_client_that_leaves_frees_its_place(desk):
    desk.fit()
    asked, release = [], threading.Event()
    desk.reply = lambda number, _: asked.append(number) or (release.wait(60) and said(str(number)))
    with served(desk, max_queue=2) as client, ThreadPoolExecutor(1) as pool:
        first = pool.submit(upload, client, desk.scan(1))
        until(lambda: asked)
        with started(client, content := Path(desk.scan(2)).read_bytes(), len(content)):
            until(lambda: client.get("/health").json()["waiting"] == 2)
            full = upload(client, desk.scan(3))
            assert (full.status_code, full.headers["Retry-After"]) == (503, "1")
        until(lambda: client.get("/health").json()["waiting"] == 1)
        release.set()
        assert [own.json()["status"] for own in (first.result(), upload(client, desk.scan(4)))] == ["accepted"] * 2
    assert asked == [1, 4]


def test_a_fault_in_one_document_fails_no_other_of_its_batch(desk, monkeypatch):
    desk.fit()
    with served(desk) as client, ThreadPoolExecutor(4) as pool:
        score = type(client.gate.method).score

        def faulty(method, answers):
            assert answers.replies[0].text != "2"
            return score(method, answers)

        monkeypatch.setattr(type(client.gate.method), "score", faulty)
        found = pool.map(lambda path: upload(client, path).status_code, [*map(desk.scan, range(4))])
        assert list(found) == [200, 200, 502, 200]


def test_without_a_token_it_is_for_this_machine_alone(desk, cli, monkeypatch):
    desk.fit()
    with served(desk) as client:
        for header in ({"Origin": "https://example.test"}, {"Host": "example.test"}):
            assert upload(client, desk.scan(7), headers=header).status_code == 403
    assert f"set {TOKEN}" in cli("gate", "serve", "gate", "--host", "0.0.0.0").err
    monkeypatch.setenv(TOKEN, "short")
    assert "at least 16" in cli("gate", "serve", "gate").err


@pytest.mark.parametrize("is_void", [False, True])
def test_the_command_serves_with_a_token_a_schema_and_a_health_check(desk, is_void):
    desk.fit()
    desk.edit(lambda record: is_void and record.pop("seal"))
    command = ["gate", "serve", "gate", "--port=0", "--model_args", f"base_url={desk.server.url}"]
    with (
        running(*command, **{TOKEN: SECRET}) as process,
        httpx2.Client(base_url=process.address, trust_env=False) as client,
    ):
        assert client.get("/health").status_code == (503 if is_void else 200)
        schema = client.get("/openapi.json").json()
        assert "multipart/form-data" in schema["paths"]["/decisions"]["post"]["requestBody"]["content"]
        assert {"value", "box", "audit"} <= schema["components"]["schemas"]["Decision"]["properties"].keys()
        for wrong in ({}, {"Authorization": "Bearer " + SECRET[:-1]}):
            assert (
                upload(client, desk.scan(7), headers=wrong).status_code
                == client.get("/gate", headers=wrong).status_code
                == 401
            )
        client.headers["Authorization"] = f"Bearer {SECRET}"
        assert client.get("/gate").json()["certificate"]["max_error"] == 0.3
        assert upload(client, desk.scan(7), timeout=60).json()["status"] == ("review" if is_void else "accepted")
