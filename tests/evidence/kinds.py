"""Kinds of evidence as a plugin would write them, and a method that keeps what it is shown."""

from dataclasses import dataclass

import numpy as np
from PIL import ImageOps

from harness import Capture, Computed, Method, QuestionError, Variant
from harness.core.evidence import HiddenStates, Samples, TokenLogprobs

CALLS = []
"""Each call of a hook, as its name and its arguments."""


class Norms(Capture):
    def states(self, layer):
        return layer.answer.norm(dim=-1).mean()


class Ink(Computed):
    per_image = True

    def compute(self, prompt, earlier):
        CALLS.append(("ink", prompt))
        return {"size": prompt.image().size, "mean": np.mean(prompt.image())}


class Angle(Computed):
    after = (Norms(),)

    def compute(self, prompt, earlier):
        CALLS.append(("angle", prompt))
        return np.round(earlier[Norms()].astype(np.float64).sum()) % 90


@dataclass(frozen=True)
class Turned(Variant):
    after = (Angle(),)

    def image(self, image, earlier):
        return image.rotate(earlier[Angle()])


class Mirrored(Variant):
    def image(self, image, earlier):
        return ImageOps.mirror(image)


@dataclass(frozen=True)
class Reworded(Variant):
    before: str = "Look. "

    def prompt(self, prompt, earlier):
        CALLS.append(("reworded", prompt))
        return prompt.asking(self.before + prompt.text)


def refuse_wide(image):
    if image.width > 200:
        raise QuestionError("too wide")
    return image


class NarrowComputed(Computed):
    def compute(self, prompt, earlier):
        return refuse_wide(prompt.image()).width


class NarrowImage(Variant):
    def image(self, image, earlier):
        return refuse_wide(image)


class NarrowPrompt(Variant):
    def prompt(self, prompt, earlier):
        refuse_wide(prompt.image())
        return prompt


class NarrowCapture(Capture):
    def attention(self, layer):
        if layer.is_image.sum() > 14:
            raise QuestionError("too wide")
        return layer.mean.max()


NEEDS = {
    "norms": Norms(),
    "ink": Ink(),
    "turned": Turned(),
    "logprobs": Mirrored(need=TokenLogprobs()),
    "samples": Mirrored(need=Samples(2)),
    "states": Mirrored(need=HiddenStates()),
    "mirrored_ink": Mirrored(need=Ink()),
    "reworded": Reworded(),
    "twice": Mirrored(need=Reworded()),
    "smaller": Variant(model_args={"longest_edge": 56}),
    "narrow_computed": NarrowComputed(),
    "narrow_image": NarrowImage(),
    "narrow_prompt": NarrowPrompt(),
    "narrow_capture": NarrowCapture(),
}
SHOWN = []
"""The `Answers` of each call of `score`."""


class Reads(Method):
    """Is sure of every answer."""

    name = "reads"
    threshold = 0.5
    kinds: tuple[str, ...] = ()

    def needs(self):
        return [NEEDS[kind] for kind in self.kinds]

    def score(self, answers):
        SHOWN.append(answers)
        return np.ones(len(answers))
