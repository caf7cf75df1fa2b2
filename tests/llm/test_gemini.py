import io
import logging
import shutil
import signal
import socket
import threading
import traceback
from contextlib import ExitStack

import pytest
from PIL import Image
from pydantic import BaseModel

from harness import llm
from harness.core.errors import HarnessError, QuestionError
from harness.core.media import InMemory, Media
from harness.core.progress import log
from harness.llm import Call, Gemini, service
from harness.llm.service import describe
from tests.llm.gemini_server import DROP, HANG, KEY, Raw, blocked, gemini_server, refused, written

MODEL = "gemini-3.8-flash"
DAILY = {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": "RequestsPerDayPerModel"}]}


class Echo(BaseModel):
    said: str


def echo(request):
    return {"said": request.prompt}


def retry_in(delay):
    return refused(429, details=[{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}])


def only(prompt, reply):
    """A server that is sound for every other prompt."""
    return lambda request: reply if request.prompt == prompt else echo(request)


def prompts(server):
    return sorted(request.prompt for request in server.requests if request.prompt != service.CHECK_PROMPT)


@pytest.fixture
def serve(monkeypatch):
    with ExitStack() as stack:
        yield lambda reply, **options: stack.enter_context(gemini_server(monkeypatch, reply, **options))


@pytest.fixture
def ask(tmp_path):
    """Each use is a new client on the same cache, as a new run would be."""

    def ask(*calls, model=MODEL, schema=Echo):
        calls = [Call(call) if isinstance(call, str) else call for call in calls]
        return Gemini(model, tmp_path).ask(calls, schema, "Echoing")

    return ask


@pytest.fixture
def logged(caplog, monkeypatch):
    """What every library logs, at every level."""
    monkeypatch.setattr(log, "propagate", True)
    monkeypatch.setattr(log, "handlers", [])
    caplog.set_level(logging.DEBUG)
    return caplog


def picture(size=(40, 20), colour="red", **options):
    encoded = io.BytesIO()
    Image.new("RGB", size, colour).save(encoded, "JPEG", **options)
    return Media.of("picture.jpg", InMemory(encoded.getvalue()))


def test_replies_come_in_order_and_are_paid_for_once(serve, ask, logged):
    server, asked = serve(echo), [f"call {number % 20}" for number in range(30)]
    assert [reply.said for reply in ask(*asked)] == asked
    assert [reply.said for reply in ask(*asked, "new")] == [*asked, "new"]
    assert prompts(server) == sorted({*asked, "new"})
    assert {(request.key, request.model, *request.fields) for request in server.requests} == {(KEY, MODEL, "said")}
    assert f"Echoing: 20 calls to {MODEL} (0 more cached)" in logged.messages
    assert f"Echoing: 1 call to {MODEL} (20 more cached)" in logged.messages


def test_calls_run_side_by_side(serve, ask):
    together = threading.Barrier(llm.CONCURRENCY, timeout=30)
    serve(lambda request: {"said": str(together.wait())})
    assert len({reply.said for reply in ask(*map(str, range(llm.CONCURRENCY)))}) == llm.CONCURRENCY


def test_the_cache_tells_model_prompt_image_and_schema_apart(serve, ask):
    class Other(Echo):
        more: int = 0

    server = serve(echo)
    for _ in range(2):
        ask("a", "b", Call("a", picture()), Call("a", picture(colour="blue")))
        ask("a", model="gemini-4-neon")
        ask("a", schema=Other)
    assert len(server.requests) == 6


def test_an_image_goes_upright_and_without_its_metadata(serve, ask):
    server, exif = serve(echo), Image.Exif()
    exif.update({0x0112: 6, 0x013B: "the photographer"})
    broken = Media.of("broken.png", InMemory(b"no image"))
    _, error = ask(Call("a", picture((4000, 200), exif=exif, comment="the photographer")), Call("b", broken))
    [[sent]] = [request.images for request in server.requests]
    assert Image.open(io.BytesIO(sent)).size == (154, 3072)
    assert b"photographer" not in sent
    assert "broken.png: not an image" in str(error)


def test_the_version_that_answered_is_kept_and_named(serve, ask, tmp_path, logged):
    serve(echo, version="gemini-9-later")
    ask("a", "b")
    from_cache = Gemini(MODEL, tmp_path)
    from_cache.ask([Call("a")], Echo, "Echoing")
    assert from_cache.versions == {"gemini-9-later"}
    assert logged.text.count(f"asked for {MODEL}, but the version that answered is gemini-9-later") == 2


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (blocked(), "Gemini blocked the prompt (SAFETY)"),
        (written('{"said": "private"}', "RECITATION"), "Gemini did not finish its reply (RECITATION)"),
        (written('{"said": "private"}', None), "Gemini did not finish its reply (no known reason)"),
        (written('{"said": "priv', "MAX_TOKENS"), "Gemini's reply was cut off"),
        (written('{"said": "private"}', "CONTINUATION"), "Gemini's reply was cut off"),
        (Raw({"modelVersion": MODEL}), "Gemini's reply is empty"),
        *(
            (reply, "Gemini's reply is not in the shape that was asked for")
            for reply in ({"sad": "private"}, {"said": 1}, written("private"), written(""), written("[" * 5000))
        ),
    ],
)
def test_an_unusable_reply_fails_alone_and_is_not_paid_for_again(serve, ask, reply, cause):
    server = serve(only("private", reply))
    for _ in range(2):
        error, fine = ask("private", "fine")
        assert (type(error), str(error), fine.said) == (QuestionError, cause, "fine")
    assert len(server.requests) == 2


def test_deleting_the_unusable_replies_asks_only_those_again(serve, ask, logged):
    serve(only("a", blocked()))
    ask("a", "b")
    shutil.rmtree(logged.messages[-1].partition("delete ")[2])
    server = serve(echo)
    assert [reply.said for reply in ask("a", "b")] == ["a", "b"]
    assert prompts(server) == ["a"]


@pytest.mark.parametrize("damage", [b"", b'{"version": "x"', b"[]", b"\xff"])
def test_a_damaged_entry_is_asked_again(serve, ask, tmp_path, damage):
    server = serve(echo)
    ask("a")
    [entry] = tmp_path.rglob("*.json")
    entry.write_bytes(damage)
    assert ask("a") == ask("a") == [Echo(said="a")]
    assert len(server.requests) == 2


@pytest.mark.parametrize("fault", [refused(429), retry_in("0.01s"), refused(500), Raw("<html>", 503), DROP])
def test_a_passing_fault_is_retried(serve, ask, fault):
    server = serve(lambda request: fault if len(server.requests) < 3 else echo(request))
    assert ask("a") == [Echo(said="a")]
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (HANG, "Gemini did not answer in time"),
        (refused(500, "private"), "Gemini answered HTTP 500"),
        (refused(400, "private"), "Gemini answered HTTP 400"),
        (DROP, "the connection to Gemini broke"),
    ],
)
def test_a_call_with_no_reply_fails_alone_and_is_tried_in_the_next_run(serve, ask, monkeypatch, fault, cause):
    if fault is HANG:  # only the first call is given a short time, however slow this machine is
        monkeypatch.setattr(llm, "CONCURRENCY", 1)
        monkeypatch.setattr(service, "TIMEOUT", 0.3)
        monkeypatch.setattr(service, "describe", lambda *how: setattr(service, "TIMEOUT", None) or describe(*how))
    serve(only("private", fault))
    error, fine = ask("private", "fine")
    assert (type(error), str(error), fine.said) == (QuestionError, cause, "fine")
    server = serve(echo)
    assert ask("private", "fine")[0].said == "private"
    assert prompts(server) == ["private"]


@pytest.mark.parametrize(
    ("fault", "words", "tries"),
    [
        (refused(400, "API key not valid.\nPass a valid one."), "refused the key", 1),
        (refused(403), "refused the key", 1),
        (refused(404), f"no model {MODEL}.*--gemini_model", 1),
        (refused(429, details=[DAILY]), "quota is used up", 1),
        (retry_in("3600s"), "quota is used up", 1),
        (Raw("", 429, {"retry-after": "3600"}), "quota is used up", 1),
        (refused(429), "quota is used up", 7),
        (refused(400, "Your region is not served."), "HTTP 400.*region is not served", 1),
        (refused(503), "HTTP 503", 5),
        (Raw("", 307, {"location": "/elsewhere"}), "HTTP 307", 1),
        (Raw("<html>Sign in</html>"), "not a reply from Gemini", 1),
        (Raw({"hello": 1}), "not a reply from Gemini", 1),
        (Raw([1, 2]), "not a reply from Gemini", 1),
        (HANG, "did not answer in time", 1),
    ],
)
def test_a_service_that_can_answer_nothing_stops_the_run(serve, ask, monkeypatch, fault, words, tries):
    if fault is HANG:
        monkeypatch.setattr(service, "TIMEOUT", 0.2)
    server = serve(lambda request: fault)
    with pytest.raises(HarnessError, match=rf"\A.*{words}.*--gemini none\Z") as stop:
        ask(*map(str, range(100)))
    assert not isinstance(stop.value, QuestionError)
    assert len(prompts(server)) <= tries * llm.CONCURRENCY


def test_a_rate_limit_is_outlasted_while_other_calls_get_through(serve, ask):
    """Each other call is answered only when the limited one has been refused once more."""
    refusals = threading.Semaphore(0)

    def reply(request):
        if request.prompt != "limited":
            refusals.acquire(timeout=30)
        elif prompts(server).count("limited") <= 10:
            refusals.release()
            return retry_in("0.05s")
        return echo(request)

    server, asked = serve(reply), ["limited", *"0123456789"]
    assert [each.said for each in ask(*asked)] == asked


def test_an_unreachable_service_stops_the_run(ask, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(HarnessError, match=r"cannot be reached.*--gemini none"):
            ask("a", "b")


def test_a_key_is_needed_only_for_what_is_not_cached(serve, ask, monkeypatch):
    server = serve(echo)
    ask("a")
    monkeypatch.delenv("GEMINI_API_KEY")
    assert ask("a") == [Echo(said="a")]
    with pytest.raises(HarnessError, match="set GEMINI_API_KEY"):
        ask("a", "b")
    monkeypatch.setenv("GEMINI_API_KEY", "two\nlines")
    with pytest.raises(HarnessError, match="holds a line break"):
        ask("b")
    assert len(server.requests) == 1


def test_nothing_is_paid_for_that_cannot_be_kept(serve, tmp_path):
    server = serve(echo)
    (tmp_path / "file").touch()
    with pytest.raises(HarnessError, match="file"):
        Gemini(MODEL, tmp_path / "file").ask([Call("a")], Echo, "Echoing")
    assert not server.requests


@pytest.mark.parametrize("stop", [KeyboardInterrupt, HarnessError])
def test_a_stopped_run_resumes(serve, ask, monkeypatch, stop):
    """The server never answers the interrupted call, so Ctrl-C cannot be waiting for it."""

    def reply(request):
        if request.prompt != "c":
            return echo(request)
        if stop is HarnessError:
            return refused(429, details=[DAILY])
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return HANG

    monkeypatch.setattr(llm, "CONCURRENCY", 1)
    monkeypatch.setattr(service, "TIMEOUT", None)
    serve(reply)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with pytest.raises(stop):
            ask(*"abcd")
    finally:
        signal.signal(signal.SIGINT, previous)
    server = serve(echo)
    assert [reply.said for reply in ask(*"abcd")] == [*"abcd"]
    assert prompts(server) == ["c", "d"]


@pytest.mark.parametrize(
    "reply",
    [
        {"said": f"your key is {KEY}"},
        written(KEY, version=KEY),
        written('{"said": ""}', version=KEY),
        written("", finish=KEY),
        blocked(KEY),
        Raw(KEY),
        *(refused(status, f"api_key:{KEY} will not do") for status in (400, 403, 404, 429, 500)),
    ],
)
def test_an_echoed_key_reaches_no_log_error_or_cache(serve, ask, tmp_path, logged, recwarn, reply):
    serve(lambda request: reply)
    try:
        seen = repr(ask("a"))
    except HarnessError as error:
        seen = "".join(traceback.format_exception(error))
    cached = [path.read_text() for path in tmp_path.rglob("*.json")]
    assert KEY not in "".join([seen, logged.text, *cached, *(str(warning.message) for warning in recwarn)])
