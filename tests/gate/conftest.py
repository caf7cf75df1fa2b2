"""An office with drawn scans, and a scripted server that knows each page by its pixels."""

import csv
import hashlib
import json
from contextlib import closing
from pathlib import Path

import pytest

import harness
from harness.core.media import Media, load_image
from tests.models.openai_server import completion, says, server_fixture, step  # noqa: F401
from tests.pictures import speckled


def said(text, probability=0.9, finish="stop"):
    return completion(text, [step({text or "<end>": probability})], finish)


class Desk:
    """`reply(number, question)` is what the model says. By default it reads the page's number, and is sure."""

    def __init__(self, server):
        self.server, self.numbers = server, {}
        self.model = {"model_args": {"base_url": server.url}}
        self.reply = lambda number, question: said(str(number))
        server.script = lambda call: (
            says(call, "Yes") if call.is_check else self.reply(self.number(call), call.question)
        )

    def number(self, call):
        return self.numbers.get(hashlib.sha256(call.images[0].tobytes()).digest())

    def scan(self, number, image=None, name=None):
        """By default the pages share no template, so that `fit` tells them apart quickly."""
        path = Path(name or f"scans/{number}.png")
        path.parent.mkdir(exist_ok=True)
        (image or speckled(number)).save(path)
        self.numbers[hashlib.sha256(load_image(Media.of("", path)).tobytes()).digest()] = number
        return str(path)

    def table(self, rows, name="table.csv"):
        with Path(name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
        return name

    def fit(self, rows=None, **settings):
        rows = rows or [("image", "total"), *((self.scan(number), number) for number in range(100, 160))]
        model = {"model": "openai", "model_args": {"base_url": self.server.url, "pretrained": "reader", "retries": 0}}
        return harness.fit_gate(
            tasks=self.table(rows), **model, **{"method": "token_prob", "max_error": 0.3} | settings
        )

    def load(self, **settings):
        return harness.Gate.load("gate", **self.model, **settings)

    def apply(self, *paths, **settings):
        with closing(self.load()) as gate:
            return list(gate.apply(paths, **settings))

    def command(self, *arguments):
        return ["gate", "apply", "gate", *arguments, "--model_args", f"base_url={self.server.url},retries=0"]

    def edit(self, change):
        change(record := json.loads(Path("gate/gate.json").read_text()))
        Path("gate/gate.json").write_text(json.dumps(record))


@pytest.fixture
def desk(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Desk(server)
