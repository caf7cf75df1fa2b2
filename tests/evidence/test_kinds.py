"""A plugin's kinds of evidence, through runs, bundles and gates on the small random model."""

import shutil
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import pytest
from PIL import ImageOps

from harness import Capture, Computed, HarnessError, Reply, Variant
from harness.core.candidates import Candidates
from harness.core.evidence import HiddenStates, Samples, TokenLogprobs
from harness.core.example import Box, Decoding, Prompt, Word
from harness.core.needs import GREEDY
from harness.evidence import Backends, Collector, MemoryStore, Store
from harness.models import ModelConfig, find_backend
from tests.documents.conftest import checkpoint  # noqa: F401
from tests.evidence.conftest import QUESTIONS
from tests.evidence.kinds import CALLS, NEEDS, SHOWN, Angle, Ink, Mirrored, Norms, Reworded, Turned
from tests.pictures import as_media, sign
from tests.projects import by_method, timeless

SOUND = tuple(name for name in NEEDS if not name.startswith("narrow"))
IMAGE = sign("No 7", (112, 56))


def prompt_on(image, text="What is written?"):
    return Prompt(as_media(image), text, Decoding(max_new_tokens=4))


@pytest.fixture(scope="module")
def value(tiny_model, tmp_path_factory):
    """What a need gives on a prompt, from an empty store."""
    config, cache = ModelConfig(model=str(tiny_model()), device="cpu"), tmp_path_factory.mktemp("cache")
    with closing(Backends(find_backend(config, cache), config, cache)) as backends:

        def collect(need, prompt, beside=()):
            collector = Collector(backends, MemoryStore())
            assert collector.collect({prompt: [GREEDY, *beside, need]}) == {}
            return collector.read(prompt, need)

        yield collect


def assert_same(one, other):
    """But for the last bits, which depend on the batch."""
    assert type(one) is type(other)
    if isinstance(one, np.ndarray):
        assert (one.dtype, one.flags.writeable) == (other.dtype, other.flags.writeable)
        np.testing.assert_allclose(one, other, rtol=1e-3, atol=1e-4)
    elif isinstance(one, Reply):
        assert (one.text, one.tokens, one.extracted) == (other.text, other.tokens, other.extracted)
    elif isinstance(one, tuple):
        for pair in zip(one, other, strict=True):
            assert_same(*pair)
    else:
        assert one == other


def calls(name):
    return [argument for hook, argument in CALLS if hook == name]


@pytest.mark.parametrize(
    "need", [GREEDY, TokenLogprobs(), HiddenStates(), Norms(), Angle(), Ink(), Reworded()], ids=repr
)
def test_a_variant_is_its_need_on_the_changed_image(value, need):
    assert_same(value(Mirrored(need=need), prompt_on(IMAGE)), value(need, prompt_on(ImageOps.mirror(IMAGE))))


@pytest.mark.parametrize("need", [GREEDY, Samples(3), Candidates(2)], ids=repr)
def test_a_variant_is_its_need_on_the_changed_text(value, need):
    assert_same(value(Reworded(need=need), prompt_on(IMAGE, "Why?")), value(need, prompt_on(IMAGE, "Look. Why?")))


def test_a_variant_follows_a_computed_that_follows_a_capture(value):
    angle = np.round(value(Norms(), prompt_on(IMAGE)).sum()) % 90
    assert value(Angle(), prompt_on(IMAGE)) == angle > 0
    turned = value(Turned(need=HiddenStates()), prompt_on(IMAGE))
    assert_same(turned, value(HiddenStates(), prompt_on(IMAGE.rotate(angle))))


def test_model_args_alone_change_the_runs_model(value):
    small = Variant(need=HiddenStates(), model_args={"longest_edge": 56})
    assert not np.allclose(value(small, prompt_on(IMAGE)), value(HiddenStates(), prompt_on(IMAGE)), atol=1e-2)


def test_a_hook_that_writes_to_its_tensors_spoils_no_other_evidence(value):
    class Zeroing(Capture):
        def states(self, layer):
            return layer.answer.zero_().sum()

    assert_same(value(HiddenStates(), prompt_on(IMAGE), beside=[Zeroing()]), value(HiddenStates(), prompt_on(IMAGE)))


def test_a_need_among_the_settings_counts_by_its_kind():
    @dataclass(frozen=True)
    class Mean(Computed):
        of: Capture

        def compute(self, prompt, earlier):
            return 0

    assert Mean(Norms()).identity() != Mean(HiddenStates()).identity()


def test_hooks_get_no_words_of_the_dataset(value):
    CALLS.clear()
    annotated = replace(prompt_on(IMAGE), words=(Word("gold", Box(0, 0, 1, 1)),))
    value(Reworded(need=Angle()), annotated, beside=[Ink(), Angle()])
    assert {hook for hook, _ in CALLS} == {"ink", "angle", "reworded"}
    assert [prompt.words for _, prompt in CALLS] == [()] * len(CALLS)


def test_hooks_get_no_gold_answer_or_region(lab):
    lab.read("ink", "turned", "reworded", perturb="occlusion")
    assert any(prompt.media.edits for _, prompt in CALLS)
    assert not any("gold" in repr(prompt) or "0.75" in repr((prompt, prompt.identity())) for _, prompt in CALLS)


def test_values_are_the_same_fresh_stored_bundled_and_in_a_gate(lab, asked):
    def shown():
        """The second sign's first question."""
        for answers in SHOWN:
            for row, ink in enumerate(answers[Ink()]):
                if answers.questions[row] == QUESTIONS[0] and ink["mean"] == np.mean(sign("No 1", (112, 56))):
                    found = tuple(answers[NEEDS[name]][row] for name in SOUND)
        SHOWN.clear()
        return found

    first, fresh = lab.read(*SOUND, export=lab.folder / "all.zip"), shown()
    assert first.complete
    asked.clear()
    CALLS.clear()
    assert timeless(lab.read(*SOUND).results) == timeless(first.results)
    assert_same(shown(), fresh)
    assert lab.from_bundle(*SOUND).complete
    assert_same(shown(), fresh)
    assert asked == CALLS == []

    lab.fit_gate(method="reads", **lab.reading(*SOUND))
    SHOWN.clear()
    with lab.gate() as gate:
        assert gate.ask(lab.folder / "1.png", QUESTIONS[0]).accepted
    assert_same(shown(), fresh)


def test_the_image_alone_is_worked_on_once_for_all_questions_and_models(lab, tiny_model):
    lab.read("ink")
    lab.read("ink", model=str(tiny_model("idefics3")))
    assert sorted(prompt.media.name for prompt in calls("ink")) == [f"{index}.png" for index in range(8)]
    assert {prompt.text for prompt in calls("ink")} == {""}


@pytest.mark.parametrize("names", [("norms",), ("ink",), ("turned",), ("twice",), ("smaller",), ("logprobs", "states")])
def test_costs_are_in_the_result_and_in_its_bundle(lab, costs, monkeypatch, names):
    monkeypatch.setattr("harness.evidence.keys.TIMED_QUESTIONS", 2)
    cost = by_method(lab.read(*names, export=lab.folder / "all.zip"))["reads"].cost
    assert (cost.timed, bool(cost.hardware)) == (2, True)
    assert cost.seconds > 1e-4
    assert by_method(lab.from_bundle(*names))["reads"].cost.seconds_spread == cost.seconds_spread > 0


@pytest.mark.parametrize("name", [name for name in NEEDS if name.startswith("narrow")])
def test_a_question_error_fails_its_question_alone(lab, name):
    for run in (lab.read(name, export=lab.folder / "all.zip"), lab.from_bundle(name)):
        failures = {(failure.id, failure.cause) for failure in run.failures["signs"]}
        assert failures == {(f"0/{question}", "too wide") for question in QUESTIONS}
        assert len(by_method(run)["reads"].questions.id) == 14
    assert lab.fit_gate(method="reads", **lab.reading(name)).failures == 2
    with lab.gate() as gate:
        decisions = list(gate.apply([lab.folder / "0.png", lab.folder / "1.png"]))
    assert [(each.accepted, each.cause) for each in decisions] == [(False, "too wide")] * 2 + [(True, None)] * 2


def test_a_gate_keeps_both_models_loaded_and_stores_nothing(lab, asked, tmp_path):
    lab.fit_gate(method="reads", **lab.reading("smaller", "ink"))
    files = set(tmp_path.rglob("*"))
    asked.clear()
    with lab.gate() as gate:
        assert all(gate.ask(lab.folder / f"{index}.png", QUESTIONS[0]).accepted for index in (1, 2, 3))
    assert (asked.count(None), len(asked)) == (2, 2 + 2 * 3)
    assert set(tmp_path.rglob("*")) == files


@pytest.mark.skipif(not shutil.which("tesseract"), reason="needs Tesseract")
def test_a_gates_second_model_leaves_no_ocr_text_behind(lab, checkpoint, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("OMP_THREAD_LIMIT", "1")
    monkeypatch.setitem(NEEDS, "reader", Variant(model=str(checkpoint("layoutlmv3"))))
    lab.fit_gate(method="reads", **lab.reading("reader"))
    files = set(tmp_path.rglob("*"))
    with lab.gate() as gate:
        gate.ask(sign("SECRET"), QUESTIONS[0])
    assert SHOWN[-1][NEEDS["reader"]][0].answer == "SECRET"
    assert set(tmp_path.rglob("*")) == files


@pytest.mark.parametrize("writes", [10, 40, 55, 70])
def test_a_killed_run_makes_only_what_it_lacks(lab, monkeypatch, writes):
    written, write, limit = [], Store.write_bytes, None

    def dying(self, key, content):
        if len(written) == limit:
            raise KeyboardInterrupt
        written.append(key)
        write(self, key, content)

    monkeypatch.setattr(Store, "write_bytes", dying)
    lab.read("turned")
    whole, limit = sorted(written), writes
    written.clear()
    shutil.rmtree(lab.folder / "cache")
    with pytest.raises(KeyboardInterrupt):
        lab.read("turned")
    limit = None
    assert lab.read("turned").complete
    assert sorted(written) == whole


EDITABLE = """
"Trusts everything at 0.9."
import os
from harness import Computed, Method, Variant
from harness.scoring import Scorer
from tests.evidence.kinds import CALLS

lenient = Scorer("lenient", 1, lambda *_: 1.0)

SCALE: int = 2
TRUST: float = 0.9

class Width(Computed):
    def tool_version(self):
        return os.environ["RULER"]

    def compute(self, prompt, earlier):
        CALLS.append(("width", prompt))
        return SCALE * prompt.image().width  # in pixels

class Sure(Method):
    name = "sure"

    def needs(self):
        return [NEED]

    def score(self, answers):
        return [TRUST] * len(answers)
"""


@pytest.mark.parametrize("need", ["Width()", "Variant(need=Width())"])
def test_an_edit_of_a_kind_or_its_tool_makes_it_again_and_voids_a_gate(lab, monkeypatch, need):
    def made_and_void(name, code):
        CALLS.clear()
        lab.run(methods="sure", include_path=lab.plugin(name, code))
        with lab.gate(name) as gate:
            return len(calls("width")), gate.void and gate.void.partition(";")[0]

    monkeypatch.setenv("RULER", "1.0")
    code = EDITABLE.replace("NEED", need)
    lab.fit_gate(method="sure", include_path=lab.plugin("fitted", code))
    assert made_and_void("first", code) == (16, None)
    assert made_and_void("comment", code.replace("in pixels", "doubled")) == (0, None)
    made, void = made_and_void("method", code.replace("0.9", "0.8"))
    assert (made, "the method's code" in void, "evidence" in void) == (0, True, False)
    made, void = made_and_void("kind", code.replace("int = 2", "int = 3"))
    assert (made, "evidence" in void) == (16, True)
    monkeypatch.setenv("RULER", "1.1")
    made, void = made_and_void("tool", code)
    assert (made, "a tool" in void) == (16, True)


def test_a_bundle_names_the_kind_that_it_lacks(lab):
    lab.read("ink", export=lab.folder / "all.zip")
    with pytest.raises(HarnessError, match="the bundle holds no Reworded evidence"):
        lab.from_bundle("reworded")
