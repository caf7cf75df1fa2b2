"""Which faults of a server are retried, which fail one question, and which stop the run."""

import logging
import socket
import time
import traceback
from base64 import b64encode
from email.utils import formatdate

import anyio
import pytest

from harness.core.errors import HarnessError
from harness.core.evidence import FollowUp
from harness.core.media import InMemory, Media
from harness.core.needs import GREEDY
from tests.models.openai_server import (
    DROP,
    HANG,
    Response,
    completion,
    outcomes_of,
    refuses,
    requests_for,
    says,
    server_fixture,  # noqa: F401
    step,
)

PRIVATE = "What is the door code?"


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The seconds that the client would have slept before each retry."""
    seconds, sleep = [], anyio.sleep
    monkeypatch.setattr(anyio, "sleep", lambda delay: seconds.append(delay) or sleep(0))
    return seconds


@pytest.mark.parametrize("fault", [refuses(429), refuses(500), refuses(503), DROP, HANG])
def test_a_passing_fault_is_retried(server, fault):
    server.script = lambda call: fault if len(server.calls) == 1 else says(call, "ok")
    assert server.ask(timeout=0.5 if fault == HANG else 60).values[GREEDY].text == "ok"
    assert server.calls[0].body == server.calls[1].body


@pytest.mark.parametrize("header", [{"retry_after": "17"}, {"retry_after": "17.2"}, {"retry_after_ms": "17000"}])
def test_retry_after_is_heeded(server, waits, header):
    server.script = lambda call: refuses(429, **header) if len(server.calls) == 1 else says(call, "ok")
    assert server.ask().error is None
    assert max(waits) == pytest.approx(17, abs=1)


def test_retry_after_may_be_a_date(server, waits):
    server.script = lambda call: (
        refuses(503, retry_after=formatdate(time.time() + 60, usegmt=True))
        if len(server.calls) == 1
        else says(call, "ok")
    )
    assert server.ask().error is None
    assert 50 < max(waits) < 61


@pytest.mark.parametrize("wait", ["soon", "-5", "nan"])
def test_a_retry_after_that_makes_no_sense_leaves_the_usual_backoff(server, waits, wait):
    server.script = lambda call: refuses(429, retry_after=wait) if len(server.calls) < 4 else says(call, "ok")
    assert server.ask().error is None
    assert [delay for delay in waits if delay] == pytest.approx([0.0011, 0.0022, 0.0044], rel=0.15)


@pytest.mark.parametrize(
    ("fault", "cause", "attempts"),
    [
        (refuses(429, PRIVATE), "HTTP 429 (rate limit)", 2),
        (refuses(500, PRIVATE), "HTTP 500", 2),
        (refuses(500, PRIVATE, x_should_retry="false"), "HTTP 500", 1),
        (refuses(503, PRIVATE, retry_after="3600"), "HTTP 503", 1),
        (HANG, "timed out", 2),
        (DROP, "connection failed", 2),
        (refuses(400, f"{PRIVATE} is over the maximum context length"), "lower longest_edge", 1),
        (refuses(403, f"flagged: {PRIVATE}"), "HTTP 403", 1),
        (completion(None), "null content", 1),
        (completion("Part", finish="content_filter"), "content filter", 1),
        (completion("Part", finish="abort"), "broke off", 1),
        (completion(None, finish="length"), "used up max_new_tokens", 1),
        (completion(""), "logprobs=false keeps it", 1),
        (completion("Text"), "left out the log-probabilities", 1),
        (completion("Text", [step({"Text": 1}) | {"logprob": -9999}]), "no valid log-probability", 1),
        (completion("Text", [step({"Text": 1}) | {"logprob": float("nan")}]), "no valid log-probability", 1),
        (Response({"choices": []}), "no choices", 1),
        (Response({"error": {"message": PRIVATE}}), "no choices", 1),
        (Response({"choices": [{"message": PRIVATE}]}), "not a chat completion", 1),
        (Response(b'{"choices": [{"message": {"content": "door'), "malformed JSON", 1),
        (Response(b""), "malformed JSON", 1),
        (Response(b"[" * 100_000), "malformed JSON", 1),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_on_one_question_fails_it_alone(server, fault, cause, attempts):
    server.script = lambda call: fault if call.question == PRIVATE else says(call, "ok")
    backend = server.backend(retries=1, timeout=0.5 if fault == HANG else 60)
    outcomes = {each.request.prompt.text: each for each in outcomes_of(backend, [requests_for([PRIVATE, "Other?"])])}
    assert outcomes["Other?"].values[GREEDY].text == "ok"
    assert cause in outcomes[PRIVATE].error
    assert "door" not in outcomes[PRIVATE].error
    assert not outcomes[PRIVATE].values
    assert sum(call.question == PRIVATE for call in server.calls) == attempts


def test_a_broken_image_fails_its_questions_and_is_not_sent(server):
    broken = requests_for(["A?", "B?"], media=Media.of("torn.png", InMemory(b"torn")))
    errors = [outcome.error for outcome in outcomes_of(server.backend(), [broken, requests_for(["C?"])])]
    assert [error and error.split(":")[0] for error in errors] == ["torn.png", "torn.png", None]
    assert len(server.calls) == 1


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        (refuses(401), "set OPENAI_API_KEY"),
        (refuses(404, "The model `reader` does not exist."), "does not exist.*check that pretrained"),
        (refuses(400, "Unknown parameter: 'top_k'."), "hosted=true"),
        (refuses(400, "Unsupported parameter: 'seed'"), "omit=seed"),
        (refuses(400, "logprobs are not offered"), "logprobs=false"),
        (refuses(400, "not a multimodal model"), "takes images"),
        (refuses(429, code="insufficient_quota"), "quota is used up"),
        (refuses(429, retry_after="3600"), "quota is used up"),
        (refuses(502, "engine\ndead"), "HTTP 502.*engine dead"),
        (refuses(307, location="/elsewhere"), "redirects are not followed"),
        (Response(b"<p>Welcome", headers={"content-type": "text/html"}), "web page"),
        (completion("Text"), "left out the log-probabilities; add logprobs=false"),
        (HANG, "timed out"),
        (DROP, "connection failed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_on_every_request_stops_the_run(server, fault, advice):
    server.script = lambda call: fault
    backend = server.backend(concurrency=2, retries=0, timeout=0.1 if fault == HANG else 60)
    with pytest.raises(HarnessError, match=advice) as caught:
        next(backend.collect(requests_for([f"Q{index}"]) for index in range(1000)))
    assert "\n" not in str(caught.value)
    assert len(server.asked()) <= 2


def test_a_server_that_is_not_listening_stops_the_run(server):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(HarnessError, match=r"connection failed.*server is running"):
            server.ask(base_url=f"http://127.0.0.1:{reserved.getsockname()[1]}/v1")


def test_a_server_without_top_logprobs_stops_the_run(server):
    server.script = lambda call: completion("True", [{"token": "True", "logprob": -0.1, "top_logprobs": []}])
    with pytest.raises(HarnessError, match="left out the top log-probabilities"):
        server.ask(FollowUp("True or False?", ("True", "False")))


def test_the_key_is_sent_without_its_line_end(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-hush\r\n")
    server.ask()
    assert server.calls[0].headers["authorization"] == "Bearer sk-hush"


@pytest.mark.parametrize("key", ["sk-hush\nhush", "“sk-hush”"])
def test_a_key_that_cannot_be_sent_is_not_shown(server, monkeypatch, key):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    with pytest.raises(HarnessError, match="OPENAI_API_KEY holds") as caught:
        server.ask()
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize("status", [400, 401, 500])
def test_secrets_reach_the_server_and_no_error_or_log(server, monkeypatch, caplog, status):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-hush")
    server.script = lambda call: refuses(status, f"{call.path} {call.headers['authorization']} sk-hush hush/pw")
    url = server.url.replace("//", "//hush-user:hush%2Fpw@") + "?token=hush%2Btoken"
    with caplog.at_level(logging.DEBUG), pytest.raises(HarnessError) as caught:
        server.ask(base_url=url)
    login = b64encode(b"hush-user:hush/pw").decode()
    assert server.calls[0].headers["authorization"] == f"Basic {login}"
    assert server.calls[0].path == "/v1/chat/completions?token=hush%2Btoken"
    shown = "".join(traceback.format_exception(caught.value)) + caplog.text
    assert "chat/completions" in caplog.text
    assert "hush" not in shown
    assert login not in shown
