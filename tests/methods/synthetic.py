"""Evidence that is written by hand, and changes to made-up splits."""

from dataclasses import replace

import numpy as np

from harness.core.calls import Reply
from harness.core.method import Answers
from harness.core.needs import GREEDY


def reply(text, logprobs=(-0.1,), extracted=None):
    count = len(logprobs)
    return Reply(text, tuple(range(count)), tuple(logprobs), (0.5,) * count, extracted=extracted)


def given(need, values, replies=None):
    """Answers that hold exactly this evidence."""
    replies = replies or [reply("exit")] * len(values)
    return Answers(["What does it say?"] * len(values), {GREEDY: replies, need: values})


def relabelled(split, labels):
    return replace(split, labels=np.asarray(labels, dtype=np.float64))


def shuffled(split, seed):
    return relabelled(split, np.random.default_rng(seed).permutation(split.labels))


def fitted(method, source, size=160):
    method.fit(source.split(method, size, seed=1, train=True), source.split(method, size // 2, seed=2))
    return method
