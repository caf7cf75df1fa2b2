"""A scripted stand-in for the Gemini API on loopback, for the real google-genai client to talk to."""

import base64
import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "dummy-key-for-the-loopback-server"
HANG = object()
"""Script this to say nothing until the server closes."""
DROP = object()
"""Script this to close the connection without a reply."""


@dataclass
class Request:
    model: str
    key: str
    body: dict

    @property
    def parts(self):
        return [part for content in self.body["contents"] for part in content["parts"]]

    @property
    def prompt(self):
        return "".join(part.get("text", "") for part in self.parts)

    @property
    def images(self):
        return [base64.urlsafe_b64decode(part["inlineData"]["data"]) for part in self.parts if "inlineData" in part]

    @property
    def fields(self):
        """The keys that the reply is asked to have."""
        return set(self.body["generationConfig"]["responseJsonSchema"]["properties"])


@dataclass
class Raw:
    """A whole HTTP response, in place of the JSON that the model writes."""

    body: dict | list | str
    status: int = 200
    headers: dict = field(default_factory=dict)


def written(text, finish="STOP", version="gemini-3.8-flash"):
    candidate = {"content": {"role": "model", "parts": [{"text": text}]}, "finishReason": finish}
    return Raw({"candidates": [candidate], "modelVersion": version})


def blocked(reason="SAFETY"):
    return Raw({"promptFeedback": {"blockReason": reason}})


def refused(status, message="No.", details=()):
    return Raw({"error": {"code": status, "message": message, "details": list(details)}}, status)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        request = Request(self.path.rpartition("/")[2].partition(":")[0], self.headers["x-goog-api-key"], body)
        self.server.requests.append(request)
        reply = self.server.reply(request)
        if reply is HANG:
            self.server.closing.wait()
        elif isinstance(reply, Raw):
            self._send(reply)
        elif reply is not DROP:
            self._send(written(json.dumps(reply), version=self.server.version or request.model))

    def _send(self, reply):
        content = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
        with suppress(ConnectionError):  # the client may have given up
            self.send_response(reply.status)
            for name, value in {"content-length": len(content), **reply.headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, reply, version):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.reply, self.version = reply, version
        self.requests, self.closing = [], threading.Event()


@contextmanager
def gemini_server(monkeypatch, reply, version=None):
    """`reply(request)` gives the model's JSON, a `Raw`, `HANG` or `DROP`. `version` defaults to the name asked for."""
    with _Server(reply, version) as server:
        monkeypatch.setenv("GEMINI_API_KEY", KEY)
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
