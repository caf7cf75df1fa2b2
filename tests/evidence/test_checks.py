"""What a plugin's author is told: by `check-method`, and by a run that meets a mistake."""

import pytest

from harness import check_method
from tests.evidence.guide import EXAMPLES
from tests.evidence.kinds import NEEDS, Reads
from tests.models.openai_server import completion, server_fixture, step  # noqa: F401
from tests.projects import by_method

PLUGIN = """
from dataclasses import dataclass, replace
import numpy as np
from harness import Capture, Computed, Method, Variant
from harness.core.candidates import Candidates, Marked
from harness.core.evidence import Greedy, Samples

{kind}

class Mine(Method):
    name = "mine"

    def needs(self):
        return [{need}]

    def score(self, answers):
        return {score}
"""


def plugin(kind, need="Kind()", score="[0.5] * len(answers)"):
    return PLUGIN.format(kind=kind, need=need, score=score)


def computed(result="1", more="pass", decorator=""):
    return f"{decorator}\nclass Kind(Computed):\n {more}\n def compute(self, prompt, earlier): return {result}"


def hook(base, signature, result):
    return f"class Kind({base}):\n def {signature}: return {result}"


DATACLASS = "@dataclass(frozen=True)"
MISTAKES = {
    "Kind.compute raised ZeroDivisionError: division by zero (plugin.py, line 11)": plugin(computed("1 / 0")),
    "Kind.states raised AttributeError": plugin(hook("Capture", "states(self, layer)", "layer.hidden")),
    "Kind.image raised TypeError": plugin(hook("Variant", "image(self, image)", "image")),
    "Kind.prompt raised KeyError": plugin(hook("Variant", "prompt(self, prompt, earlier)", "earlier[Greedy()]")),
    "Kind.tool_version raised OSError": plugin(computed(more="def tool_version(self): raise OSError('no tool')")),
    "Kind.states must return a tensor, not float": plugin(hook("Capture", "states(self, layer)", "1.0")),
    "Kind.logits must return a tensor, not NoneType": plugin(hook("Capture", "logits(self, logprobs)", "None")),
    "Kind.logits must return a row for each token": plugin(hook("Capture", "logits(self, rows)", "rows.max()")),
    "Kind.image must return the changed Image": plugin(hook("Variant", "image(self, image, earlier)", "None")),
    "Kind.prompt must return the changed Prompt": plugin(hook("Variant", "prompt(self, prompt, earlier)", "'Why?'")),
    "Kind.states must return the same shape": plugin(
        hook("Capture", "states(self, layer)", "layer.prompt_end[: layer.layer + 1]")
    ),
    "0 hooks of Kind kept something": plugin("class Kind(Capture): pass"),
    "Kind must define `compute`": plugin("class Kind(Computed): pass"),
    "a setting of Kind cannot be hashed": plugin(computed(more="sizes: list", decorator=DATACLASS), "Kind([1])"),
    "settings of Kind must be JSON": plugin(computed(more="mark: bytes", decorator=DATACLASS), "Kind(b'')"),
    "cannot have a setting named 'tool'": plugin(computed(more="tool: str", decorator=DATACLASS), "Kind('a')"),
    "a setting named 'prompt'": plugin(f"{DATACLASS}\nclass Kind(Variant): prompt: str = 'Why?'"),
    "Kind.prompt cannot change the image": plugin(
        hook("Variant", "prompt(self, prompt, earlier)", "replace(prompt, media=replace(prompt.media, page=1))")
    ),
    "so put @dataclass(frozen=True) above it": plugin(computed(more="size: int = 1"), "Kind(2)"),
    "Kind has settings, so put": plugin(computed(more="def __init__(self, size): self.size = size"), "Kind(2)"),
    "Kind.need is a setting, so give it a type": plugin("class Kind(Variant): need = Samples()"),
    "it gave a set": plugin(computed("{1}")),
    "Kind must give an array of numbers": plugin(computed("float('nan')")),
    "it gave a object": plugin(computed("np.array([object()])")),
    "made from itself: Kind → Kind": plugin(computed(more="after = property(lambda self: (self,))")),
    "Kind → Variant → Kind": plugin(computed(more="after = property(lambda self: (Variant(need=self),))")),
    "Kind.after must be a tuple": plugin(computed(more="after = (Greedy())")),
    "is not a need; write an instance": plugin(computed(), "Kind"),
    "Kind is per_image, but is made from greedy": plugin(computed(more="per_image, after = True, (Greedy(),)")),
    "which only some splits hold": plugin("", "Variant(need=Marked(Candidates()))"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_told_in_one_line(lab, cli, message):
    folder = lab.plugin("faulty", MISTAKES[message])
    checked = cli("check-method", "mine", "--include_path", folder)
    assert (checked.status, message in checked.out) == (3, True), checked.out
    run = cli(*lab.flags(methods="mine", include_path=folder, scorer="exact"))
    assert (run.status, message in run.err.splitlines()[-1]) == (2, True), run.err


@pytest.mark.parametrize("need", ["Kind()", "Variant(need=Kind())"])
def test_a_server_is_refused_what_it_cannot_give(lab, cli, server, need):
    folder = lab.plugin("inside", plugin(hook("Capture", "states(self, layer)", "layer.prompt_end"), need))
    served = {"model": "openai", "model_args": f"base_url={server.url},pretrained=reader"}
    run = cli(*lab.flags(methods="mine", include_path=folder, scorer="exact", **served))
    assert run.status == 2
    assert run.err.splitlines()[-1].startswith("harness: error: mine cannot run on this backend: ")
    assert "--model hf" in run.err


def test_the_guides_margin_runs_on_a_server(lab, server):
    server.script = lambda call: completion("7", [step({"7": 0.7, "1": 0.2, "9": 0.05})], "stop")
    served = {"model": "openai", "model_args": {"base_url": server.url, "pretrained": "reader"}}
    run = lab.run(methods="margin", include_path=lab.plugin("served", EXAMPLES["margin"]), scorer="exact", **served)
    assert by_method(run)["margin"].questions.confidence == pytest.approx([0.5] * 16)


def test_a_second_model_that_is_not_there_is_named(lab, cli):
    folder = lab.plugin("typo", plugin("", "Variant(model='opnai')"))
    run = cli(*lab.flags(methods="mine", include_path=folder, scorer="exact"))
    assert "the model of Variant: unknown backend 'opnai'; did you mean 'openai'?" in run.err


def test_the_guides_other_examples_pass_and_run(project, cli):
    (mine := project.folder / "mine").mkdir()
    for name in ("legible", "typical_norms"):
        (mine / f"{name}.py").write_text(EXAMPLES[name])
    assert cli("check-method", "legible", "typical_norms", "--include_path", mine).status == 0
    assert project.run(methods="legible,typical_norms", include_path=mine, limit=40).complete


def test_chains_of_kinds_need_no_synthetic_of_their_own():
    method = Reads(kinds=[name for name in NEEDS if not name.startswith("narrow")])
    assert [finding for finding in check_method(method) if finding.fault] == []


SAME = "[ours.text == theirs for ours, theirs in zip(answers.replies, {}, strict=True)]"
SIGNALS = {
    "Capture": (hook("Capture", "logits(self, rows)", "rows.max(-1).values.exp()"), "[*map(min, answers[Kind()])]"),
    "Variant": (
        hook("Variant", "image(self, image, earlier)", "image.rotate(2)"),
        SAME.format("(reply.text for reply in answers[Kind()])"),
    ),
    "Computed": (
        "from harness.core.synthetic import WORDS, _drawn\n"
        + computed("next(word for word in WORDS if _drawn(word) == prompt.media)", "per_image = True"),
        SAME.format("answers[Kind()]"),
    ),
}


@pytest.mark.parametrize("base", SIGNALS)
def test_a_sound_signal_passes_and_its_inverse_fails(lab, cli, base):
    kind, score = SIGNALS[base]
    assert cli("check-method", "mine", "--include_path", lab.plugin("sound", plugin(kind, score=score))).status == 0
    inverse = lab.plugin("inverse", plugin(kind, score=f"1 - np.array({score}, float)"))
    checked = cli("check-method", "mine", "--include_path", inverse)
    assert (checked.status, checked.out.count("FAILED"), "ranks wrong answers above" in checked.out) == (3, 1, True)


@pytest.mark.parametrize("brightness", ["np.mean(prompt.image())", "255 - np.mean(prompt.image())"])
def test_the_look_of_the_made_up_images_fails_no_method(lab, cli, brightness):
    folder = lab.plugin("look", plugin(computed(f"({brightness}) / 255", "per_image = True"), score="answers[Kind()]"))
    assert cli("check-method", "mine", "--include_path", folder).status == 0
