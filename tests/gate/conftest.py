"""An office with drawn scans, and a scripted server that knows each page by its pixels."""

import csv
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from PIL import Image, ImageDraw, ImageFont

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

    def fit(self, rows=None, also=(), **settings):
        rows = rows or [("image", "total"), *((self.scan(number), number) for number in range(100, 160))]
        model = {"model": "openai", "model_args": {"base_url": self.server.url, "pretrained": "reader", "retries": 0}}
        return harness.fit_gate(
            tasks=[self.table(rows), *also], **model, **{"method": "token_prob", "max_error": 0.3} | settings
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


def lines_on_paper(lines, size):
    image = Image.new("RGB", size, "white")
    for row, line in enumerate(lines):
        ImageDraw.Draw(image).text((16, 14 + 34 * row), line, fill="black", font=ImageFont.load_default(22))
    return image


def total_of(number):
    return f"{10 + number * 7919 % 90}.{number % 100:02}"


def bill(number):
    """Only the first names its customer."""
    heading = "Paper for Quillon" if number == 100 else "Paper and pens"
    lines = [heading, f"Order A-{number}", f"Cash {100 + number % 7}.00", f"Total {total_of(number)}", "Thank you"]
    return lines_on_paper(lines, (300, 220))


def letter(number=0):
    return lines_on_paper(["Dear neighbour,", f"our gate fell over {number} times", "Kind regards"], (360, 500))


@pytest.fixture(scope="session")
def bills():
    """A folder that keeps their OCR from one test to the next, and the first gate that is fitted on them."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.fixture
def shop(desk, bills):
    """The default method, on drawn bills whose total the model misreads. Its gate was certified at another address."""
    desk.reply = lambda *_: said("1.00", 0.99)
    if not (bills / "gate").exists():
        rows = [(desk.scan(number, bill(number)), total_of(number)) for number in range(100, 140)]
        desk.fit([("image", "total"), *rows], method="grounded", max_error=0.25, cache_dir=bills)
        shutil.copytree("gate", bills / "gate")
    shutil.copytree(bills / "gate", "gate", dirs_exist_ok=True)
    desk.certificate = desk.load().certificate
    return desk


@contextmanager
def running(*arguments, **environment):
    """A command that serves until it is stopped, with the address that it prints."""
    command = [sys.executable, "-m", "harness", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment) as process:
        try:
            process.address = process.stdout.readline().strip()
            assert process.address.startswith("http://127.0.0.1:")
            yield process
        finally:
            process.kill()
