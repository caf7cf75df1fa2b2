"""A backend from --include_path, through every command. It is the example in docs/models.md."""

import csv
import json
import re
import shutil
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from PIL import Image

import harness
from tests.projects import by_method

DOCS = Path(__file__).parents[2] / "docs" / "models.md"
PAGES, SECRET = 60, "sk-hush-hush"
CLIENT = """
class Client:
    \"\"\"It reads a page's number from its shade, and doubts the ones that it gets wrong.\"\"\"

    def __init__(self, key):
        assert key == "sk-hush-hush", f"the key {key} is refused"

    def read(self, image, question, temperature, seed):
        with open("calls.txt", "a") as calls:
            print(repr(question), file=calls)
        number = image.getpixel((0, 0))[0]
        return (str(number), [-0.1]) if number % 20 else ("unclear", [-3.0])
"""


class Plugin:
    def __init__(self, cli):
        self.cli, self.edits = cli, 0
        example = re.search(r"## Your own backend.*?```python\n(.*?)```", DOCS.read_text(), re.DOTALL)[1]
        self.code = example.replace("from acme_ocr import Client", CLIENT)
        self.edit("", "")

    def edit(self, old, new):
        """In a new folder, since a process imports each file once."""
        assert old in self.code
        self.edits += 1
        self.code, self.folder = self.code.replace(old, new), Path(f"plugin{self.edits}")
        self.folder.mkdir()
        (self.folder / "acme.py").write_text(self.code)

    def flags(self, key=SECRET):
        return ["--include_path", self.folder, "--model", "acme", "--model_args", f"version=v2,key={key}"]

    def run(self, *more, methods="token_prob", key=SECRET):
        return self.cli("run", "--tasks", "pages.csv", "-o", "runs", "--methods", methods, *self.flags(key), *more)

    def calls(self):
        """Since this was last asked."""
        count = len(Path("calls.txt").read_text().splitlines())
        Path("calls.txt").write_text("")
        return count


@pytest.fixture
def plugin(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(PAGES):
        image = Image.effect_mandelbrot((64, 64), (-2 + number / 30, -1, 1, 1 + number / 9), 20 + number).convert("RGB")
        image.putpixel((0, 0), (number, 0, 0))
        image.save(f"{number}.png")
    with Path("pages.csv").open("w", newline="") as table:
        csv.writer(table).writerows([("image", "total"), *((f"{number}.png", number) for number in range(PAGES))])
    return Plugin(cli)


def assert_no_secret(*texts):
    written = [path for path in Path().rglob("*") if path.is_file() and not path.parts[0].startswith("plugin")]
    contents = [path.read_bytes() for path in written]
    for path in Path().glob("*.zip"):
        with zipfile.ZipFile(path) as bundle:
            contents += map(bundle.read, bundle.namelist())
    assert not [content for content in (*contents, *map(str.encode, texts)) if SECRET.encode() in content]


def test_it_is_listed(plugin):
    listed = plugin.cli("ls", "backends", "--include_path", plugin.folder)
    assert re.search(r"acme\W+Acme's document reader", listed.out)


def test_a_run_skips_what_it_cannot_serve_and_asks_again_only_after_an_edit(plugin):
    done = plugin.run("--log_samples", methods="all")
    assert done.status == 0, done.err
    results = {result.identity.method: result for result in harness.load_results("runs")}
    assert {"token_prob", "self_consistency"} <= results.keys()
    assert not {"p_true", "concat_hidden"} & results.keys()
    assert "--model acme cannot give the model's states" in done.out + done.err
    assert plugin.calls() > PAGES
    assert_no_secret(done.out, done.err)

    assert (plugin.run(methods="all").status, plugin.calls()) == (0, 0)
    plugin.edit("    def settings", "    # Only a comment.\n    def settings")
    assert (plugin.run().status, plugin.calls()) == (0, 0)
    plugin.edit("Reply(text", "Reply(text.strip()")
    assert (plugin.run().status, plugin.calls()) == (0, PAGES)


def test_its_bundle_is_scored_without_it(plugin):
    assert plugin.run("--export", "pages.zip").status == 0
    assert plugin.calls() == PAGES
    shutil.rmtree("cache")
    again = by_method(harness.run(bundle="pages.zip", methods="token_prob", output_path="again"))["token_prob"]
    [first] = (result for result in harness.load_results("runs") if result.identity.method == "token_prob")
    assert (again.identity, again.metrics) == (first.identity, first.metrics)
    assert plugin.calls() == 0
    assert_no_secret()


def test_it_serves_a_gate(plugin):
    fitted = plugin.cli(
        "gate", "fit", "--tasks", "pages.csv", "--method=token_prob", "--max_error=0.3", "-o", "gate", *plugin.flags()
    )
    assert fitted.status == 0, fitted.err
    assert json.loads(Path("gate/gate.json").read_text())["model"]["flags"]["model_args"] == {"version": "v2"}
    with closing(harness.Gate.load("gate", include_path=[plugin.folder], model_args={"key": SECRET})) as gate:
        decisions = [gate.ask(f"{number}.png", "total") for number in (7, 20)]
    assert (decisions[0].answer, decisions[0].accepted) == ("7", True)
    assert (decisions[1].answer, decisions[1].confidence < decisions[0].confidence) == ("unclear", True)
    plugin.edit("return Reply(", "return None or Reply(")
    void = plugin.cli("gate", "apply", "gate", "7.png", "-o", "decisions.csv", *plugin.flags())
    assert "--model_args version=v2,key=KEY" in Path("decisions.csv").read_text()
    assert_no_secret(fitted.out, fitted.err, void.out, void.err)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("def settings", "def other", r"the backend 'acme' in .*acme.py must define `settings`"),
        ("def generate", "def other", r"the backend 'acme' in .*acme.py must define `generate`"),
        ("return {", "return {'set': {1}} | {", r"acme failed .*TypeError: .*set is not JSON"),
        ('["key"]', '["token"]', r"the backend acme failed at acme.py:\d+: KeyError: 'token'"),
        ("assert key ==", "assert key !=", r"acme failed at acme.py:\d+: AssertionError: the key \*\*\* is refused"),
        ("return Reply(", "return text or Reply(", "`generate` of the backend acme must return a harness.Reply"),
    ],
)
def test_a_broken_one_gets_one_line(plugin, old, new, said):
    plugin.edit(old, new)
    done = plugin.run()
    assert done.status == 2
    assert re.search(said, done.err.splitlines()[-1])
    assert "Traceback" not in done.err
    assert_no_secret(done.out, done.err)


def test_one_questions_failure_is_recorded_without_the_secret(plugin):
    failing = f"if number == 3:\n            raise __import__('harness').QuestionError('{SECRET} is over its quota')"
    plugin.edit("return (str(number)", f"{failing}\n        return (str(number)")
    done = plugin.run("--log_samples")
    [samples] = Path("runs").rglob("samples-*.jsonl")
    assert "*** is over its quota" in samples.read_text() + done.err
    assert_no_secret(done.out, done.err)
