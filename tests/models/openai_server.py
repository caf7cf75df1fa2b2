"""A scripted chat server on loopback, and small helpers for asking it through the real client."""

import io
import json
import math
import threading
from base64 import b64decode
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from PIL import Image

from harness.core.example import Decoding, Prompt
from harness.core.needs import GREEDY
from harness.models import ImageRequests, ModelConfig, Request, find_backend
from harness.models.openai.server import CHECK_QUESTION
from tests.pictures import as_media, sign

END = "<end>"
HANG = "hang"
DROP = "drop"
SIGN = as_media(sign("Pier 9", (64, 32)))


@dataclass
class Response:
    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Call:
    path: str
    headers: dict
    body: dict

    @property
    def turns(self):
        return [message for message in self.body["messages"] if message["role"] != "system"]

    @property
    def question(self):
        return self.turns[0]["content"][-1]["text"]

    @property
    def is_check(self):
        return "messages" in self.body and self.question == CHECK_QUESTION

    @property
    def follow_up(self):
        return self.turns[2]["content"] if len(self.turns) > 1 else None

    @property
    def images(self):
        urls = [part["image_url"]["url"] for part in self.turns[0]["content"][:-1]]
        return [Image.open(io.BytesIO(b64decode(url.removeprefix("data:image/png;base64,")))) for url in urls]


def step(listed):
    """One position from {token: probability}. The first token is the chosen one."""
    top = [{"token": token, "logprob": math.log(p), "bytes": list(token.encode())} for token, p in listed.items()]
    return {**top[0], "top_logprobs": top}


def completion(content, steps=None, finish="stop"):
    message = {"role": "assistant", "content": content}
    logprobs = None if steps is None else {"content": steps}
    return Response({"choices": [{"index": 0, "message": message, "finish_reason": finish, "logprobs": logprobs}]})


def says(call, *tokens, probability=0.5):
    """Writes `tokens` and ends its turn, heeding the request's stop strings and length as vLLM does."""
    text, steps, finish = "", [], "length"
    for token in (*tokens, END)[: call.body["max_completion_tokens"]]:
        steps.append(step({token: probability}))
        text += token
        if stops := [stop for stop in (END, *call.body.get("stop", ())) if stop in text]:
            text, finish = text[: min(map(text.index, stops))], "stop"
            break
    return completion(text, steps if call.body.get("logprobs") else None, finish)


def refuses(status, message="no", code=None, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Response({"error": {"message": message, "code": code}}, status, headers)


class ScriptedServer(ThreadingHTTPServer):
    """`script(call)` gives a `Response`, or `HANG` to stay silent, or `DROP` to close the connection."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script = lambda call: says(call, " Pier", " 9")
        self.calls = []
        self.closing = threading.Event()

    def asked(self):
        """The calls that were not the backend's own check."""
        return [call for call in self.calls if not call.is_check]

    def backend(self, **arguments):
        return backend_for(**{"base_url": self.url, **arguments})

    def ask(self, *needs, question="What is written?", decoding=None, **arguments):
        """The outcome of one question."""
        [outcome] = outcomes_of(self.backend(**arguments), [requests_for([question], needs, decoding=decoding)])
        return outcome


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        call = Call(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        self.server.calls.append(call)
        response = self.server.script(call)
        if response == HANG:
            self.server.closing.wait()
        if response in (HANG, DROP):
            return
        content = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        self.send_response(response.status)
        for name, value in {"content-type": "application/json", **response.headers}.items():
            self.send_header(name, value)
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def handle(self):
        try:
            super().handle()
        except (ConnectionError, json.JSONDecodeError):  # the client cancelled midway
            return

    def log_message(self, *arguments):
        pass


@contextmanager
def serving():
    with ScriptedServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


@pytest.fixture(name="server")
def server_fixture(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr("harness.models.openai.server.FIRST_DELAY", 0.001)
    with serving() as server:
        yield server


def backend_for(**arguments):
    return find_backend(ModelConfig(model="openai", model_args={"pretrained": "reader", **arguments}), Path())


def requests_for(questions, needs=(), media=SIGN, decoding=None):
    prompts = (Prompt(media, question, decoding or Decoding()) for question in questions)
    return ImageRequests(media, [Request(prompt, (GREEDY, *needs)) for prompt in prompts])


def outcomes_of(backend, image_requests):
    return [outcome for batch in backend.collect(image_requests) for outcome in batch]
