"""How good the answers themselves are: HonestVQA's tables 1, 2 and 6."""

from collections.abc import Mapping, Sequence

import numpy as np

from harness.core.calls import Features
from harness.core.evidence import AttentionMap
from harness.core.method import Pick, Scores
from harness.core.result import Estimate
from harness.evaluate.dataset import EvalSet, can_be_grounded
from harness.metrics import Interval, Outcomes, estimate, grounding_iou, mean_estimate, paired_difference
from harness.scoring import token_f1

LOW_IOU = 0.4

Quality = dict[str, Estimate]


def shared_quality(tested: EvalSet, seed: int) -> Quality:
    """Of the greedy answers. It has their IoU if this run, or an earlier one, collected all their attention maps."""
    collector, placed = tested.collector, [example for example in tested.examples if can_be_grounded(example)]
    complete = all(collector.has(example.prompt, AttentionMap()) for example in placed)
    found = {example.id: collector.read(example.prompt, AttentionMap()) for example in placed if complete}
    maps = [found.get(example.id) for example in tested.examples]
    return _quality(tested, [reply.answer for reply in tested.view().replies], tested.labels, maps, seed)


def picked_quality(tested: EvalSet, picks: Sequence[Pick], folds: Sequence[int], seed: int) -> tuple[Quality, Quality]:
    """How well the base model's confidence fits its answers, and all about the method's answers."""
    answers = [pick.reply.answer for pick in picks]
    labels = tested.judge(list(zip(tested.examples, answers, strict=True)))
    maps = [getattr(pick.reply, "attention", None) for pick in picks]

    answered = np.ones(len(labels), bool)
    before = Outcomes([pick.base_confidence for pick in picks], tested.labels, answered, tested.groups, folds)
    after = Outcomes([pick.confidence for pick in picks], labels, answered, tested.groups, folds)
    base, own = (as_estimates(estimate(outcomes, seed, ("h_score", "auroc"))) for outcomes in (before, after))
    gain = as_estimates({"accuracy_gain": paired_difference(after, before, "accuracy", seed)})
    return base, _quality(tested, answers, labels, maps, seed) | own | gain


def as_estimates(intervals: Mapping[str, Interval]) -> Quality:
    return {name: Estimate(**interval._asdict()) for name, interval in intervals.items()}


def _quality(
    tested: EvalSet, answers: Sequence[str], labels: Scores, maps: Sequence[Features | None], seed: int
) -> Quality:
    overlaps = [token_f1(answer, example.answers) for example, answer in zip(tested.examples, answers, strict=True)]
    found = {
        name: mean_estimate(values, tested.groups, seed)
        for name, values in (("accuracy", labels), ("token_f1", overlaps))
    }
    placed = [
        (example.group, grounding_iou(attention, example.region))
        for example, attention in zip(tested.examples, maps, strict=True)
        if attention is not None and example.region is not None
    ]
    if placed:
        groups, ious = zip(*placed, strict=True)
        found |= {
            "iou": mean_estimate(ious, groups, seed),
            "low_iou": mean_estimate(np.less(ious, LOW_IOU), groups, seed),
        }
    return as_estimates(found)
