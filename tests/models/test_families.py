"""Each family against a plain eager pass, on small random models of the real classes.

LLaVA and Qwen2-VL stand for the models on the general path.
"""

from dataclasses import replace

import numpy as np
import pytest

from harness.core.evidence import ImageSimilarity, Samples
from harness.core.needs import GREEDY
from harness.models import runtime
from harness.models.families import Family
from harness.models.hf import engine, fast, passes, tree
from tests.models.reference import assert_same_values, clip, collect, requests_for
from tests.pictures import as_media, sign
from tests.tiny_models import BUILDERS, FAST, WINDOW

TOLERANCE = {"float32": 1e-5, "bfloat16": 0.04}
NOISY = ("qwen3_5", "qwen3_5_moe", "gemma4")  # in bfloat16, their plain pass too is further from float32
QUESTIONS = ("Why?", "What does the sign say, exactly?", "What does the sign show?")
IMAGES = [sign("50", (128, 64)), sign("EXIT", (60, 120)), sign("B7", (100, 100))]


def assert_sighted(eager, one, other):
    """A model that ignores its image would pass every equality test."""
    first, second = (eager.forward(eager.inputs(each, QUESTIONS[0]), [])[0] for each in (one, other))
    assert np.abs(first - second).max() > 0.01


def assert_exact(backend, eager, shown, dtype="float32", questions=QUESTIONS):
    """`shown` maps each media of one batch to its pixels."""
    values = collect(backend, [requests_for(media, questions) for media in shown])
    noisy = dtype == "bfloat16" and eager.model.config.model_type in NOISY
    for prompt, own in values.items():
        eager.check(shown[prompt.media], prompt.text, own, TOLERANCE[dtype] * (2 if noisy else 1))
    return values


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("family", BUILDERS)
def test_images_of_different_sizes_in_one_batch(load, family, dtype, device):
    backend, eager = load(family, dtype, device)
    assert_sighted(eager, IMAGES[0], sign("99", (128, 64)))
    assert len(QUESTIONS[1]) - len(QUESTIONS[0]) > WINDOW  # branches differ in length by more than Gemma's window
    assert_exact(backend, eager, {as_media(image): image for image in IMAGES}, dtype, QUESTIONS[:2])


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("family", BUILDERS)
def test_a_video_and_a_one_frame_clip_beside_an_image(load, family, dtype, device, tmp_path):
    backend, eager = load(family, dtype, device)
    shown = dict([clip(tmp_path, ["A1", "B2", "C3", "D4", "E5"]), clip(tmp_path, ["F6"])])
    frames = next(iter(shown.values()))
    assert_sighted(eager, frames, frames[::-1])
    assert_exact(backend, eager, shown | {as_media(IMAGES[1]): IMAGES[1]}, dtype, QUESTIONS[1:2])


def test_a_video_shows_nothing_after_the_questions_time(load, tmp_path):
    backend, eager = load("qwen3_vl")
    media, frames = clip(tmp_path, ["A1", "B2", "C3", "D4", "E5"])
    assert_exact(backend, eager, {replace(media, until=2): frames[:3]}, questions=QUESTIONS[:1])


@pytest.mark.parametrize("family", FAST)
def test_every_chunk_boundary_is_exact(load, family, device, monkeypatch, tmp_path):
    """Long prompts and replies are read in pieces. Here the pieces are made tiny."""
    monkeypatch.setattr(passes, "MASKED_ROWS", 5)
    monkeypatch.setattr(passes, "PRUNED_ROWS", 5)
    monkeypatch.setattr(passes, "OBSERVED_ROWS", 2)
    monkeypatch.setattr(fast, "OBSERVED_TOKENS", 4)
    monkeypatch.setattr(runtime, "CPU_SEQUENCES", 2)
    monkeypatch.setattr(tree, "SPARE_SLOTS", 1)
    monkeypatch.setattr(engine, "ROUND_TOKENS", 70)
    assert_exact(*load(family, "float32", device), dict([clip(tmp_path, ["A1", "B2", "C3"])]))


@pytest.mark.parametrize("family", FAST)
def test_kept_and_recomputed_image_states_agree(load, family, monkeypatch):
    runs = []
    for share in (0, 1000):
        monkeypatch.setattr(fast, "KEPT_STATES_SHARE", share)
        runs += collect(
            load(family)[0], [requests_for(as_media(IMAGES[0]), QUESTIONS[:1], (GREEDY, ImageSimilarity()))]
        ).values()
    assert_same_values(*runs, TOLERANCE["float32"])


def shifted_positions(monkeypatch):
    monkeypatch.setattr(fast, "first_position", lambda inputs, plain=fast.first_position: plain(inputs) + 1)


def positions_from_length(monkeypatch):
    monkeypatch.setattr(fast, "first_position", lambda inputs: inputs["inputs_embeds"].shape[1])


def branches_see_each_other(monkeypatch):
    def append(self, parent, token, plain=tree.TokenTree.append):
        node = plain(self, parent, token)
        node.ancestry = (1 << len(self.nodes)) - 1
        return node

    monkeypatch.setattr(tree.TokenTree, "append", append)


def window_counts_slots(monkeypatch):
    monkeypatch.setattr(tree.TokenTree, "indices", lambda self: self.prefix_length + np.arange(len(self.nodes)))


def one_way_images(monkeypatch):
    monkeypatch.setattr(fast, "PrefixPass", lambda kept, is_image, _: passes.PrefixPass(kept, is_image, Family()))


def two_way_in_every_layer(monkeypatch):
    family = Family(two_way_images="always")
    monkeypatch.setattr(fast, "PrefixPass", lambda kept, is_image, _: passes.PrefixPass(kept, is_image, family))


def convolution_counts_slots(monkeypatch):
    monkeypatch.setattr(tree.Node, "latest", lambda self, count: [*range(self.slot + 1 - count, self.slot + 1)])


def state_is_forgotten(monkeypatch):
    def keep(self, name, own, values, *rest, plain=tree.Cache.keep, **options):
        plain(self, name, own, values * (name[1] != "state"), *rest, **options)

    monkeypatch.setattr(tree.Cache, "keep", keep)


@pytest.mark.parametrize(
    ("family", "fault"),
    [
        *((family, fault) for family in FAST for fault in (shifted_positions, branches_see_each_other)),
        ("qwen2_5_vl", positions_from_length),
        ("qwen3_vl", positions_from_length),
        *((family, fault) for family in ("gemma3", "gemma4") for fault in (window_counts_slots, one_way_images)),
        ("gemma4", two_way_in_every_layer),
        *(("qwen3_5", fault) for fault in (positions_from_length, convolution_counts_slots, state_is_forgotten)),
    ],
)
def test_the_check_fails_when_positions_or_masks_are_broken(load, family, fault, monkeypatch):
    backend, eager = load(family)
    fault(monkeypatch)
    values = collect(backend, [requests_for(as_media(IMAGES[0]), QUESTIONS[:2], (GREEDY,))])
    prompt, own = list(values.items())[-1]
    with pytest.raises(AssertionError, match="log-probabilities"):
        eager.check(IMAGES[0], prompt.text, own, TOLERANCE["float32"])


@pytest.mark.parametrize("family", BUILDERS)
def test_the_checkpoints_sampling_defaults_are_not_inherited(load, family):
    """These checkpoints say top_k=1, under which every sample would be the same."""
    [values] = collect(load(family)[0], [requests_for(as_media(IMAGES[0]), QUESTIONS[:1], (Samples(5),))]).values()
    assert len({sample.tokens for sample in values[Samples(5)]}) == 5
