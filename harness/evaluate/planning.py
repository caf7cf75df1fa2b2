"""What a run would take, and what it can do from the store alone. No model loads for either."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tqdm import tqdm

from harness.core.errors import HarnessError
from harness.core.evidence import Samples
from harness.core.needs import GREEDY, Need, Variant
from harness.evaluate.config import RunContext
from harness.evaluate.dataset import TaskVariant, wanted
from harness.evaluate.settings import fine_tunes
from harness.evidence import Collector
from harness.evidence.collector import Missing
from harness.evidence.resources import check_resources
from harness.models import Backend
from harness.scoring import Labeller

CORE_SECONDS, CORE_SECONDS_PER_GB, GPU_SECONDS, OCR_SECONDS = 3, 6, 0.5, 0.5
"""For an image. They are guesses, for a model that has not run on this machine yet."""


def describe_plan(context: RunContext, variants: Sequence[TaskVariant]) -> str:
    collector, methods = context.collector, [spec.method for spec in context.methods]
    lines = [f"Methods: {', '.join(dict.fromkeys(method.name for method in methods)) or 'none'}."]
    missing = collector.missing(wanted(variants, methods, collector))
    for variant in variants:
        prompts = [example.prompt for example in variant.task.examples]
        name = variant.task.name + (f", perturbed by {variant.perturbation.name}" if variant.perturbation else "")
        kinds = Counter(kind for prompt in prompts for kind in {need.kind for need in missing.get(prompt, ())})
        lacking = ", ".join(f"{kind} for {count:,}" for kind, count in sorted(kinds.items()))
        stored, images = sum(prompt not in missing for prompt in prompts), len({prompt.media for prompt in prompts})
        lines.append(f"{name}: {len(prompts):,} questions on {images:,} images, of which {stored:,} are wholly stored.")
        lines += [f"  To collect: {lacking}."] if lacking else []
    tuned = " and any fine-tuning" if any(map(fine_tunes, methods)) else ""
    needs = [*(need for own in missing.values() for need in own), *[GREEDY] * bool(tuned)]
    stages = dict.fromkeys(collector.stages_for(dict.fromkeys(needs)))
    models = {stage: footprint for stage in stages if (footprint := stage.footprint())}
    lines.append(f"Needs: {check_resources(models, missing, collector.store.folder) or 'no model, and no more disk'}.")
    lines.append(f"Paid calls: {'; '.join(_paid_calls(collector, missing, variants)) or 'none'}.")
    return "\n".join([*lines, f"Time: {_time(collector, missing)}, plus the fitting{tuned}."])


def from_store(context: RunContext, variants: Sequence[TaskVariant]) -> RunContext:
    """Without the methods whose evidence a model would have to give. It is an error if one was asked for by name."""
    collector, served, refused = context.collector, [], dict(context.refused)
    missing = collector.missing(wanted(variants, [spec.method for spec in context.methods], collector))
    counts = Counter(need for own in missing.values() for need in own if _asks_a_model(need))
    if counts[GREEDY]:
        raise HarnessError(f"--stored_only: the store lacks the answers to {counts[GREEDY]:,} questions; see --dry_run")
    for spec in context.methods:
        lacking = next((need for need in collector.collected_for(spec.method.needs()) if counts[need]), None)
        if lacking is None:
            served.append(spec)
            continue
        refused[spec.method.name] = f"the store lacks its {lacking.kind} evidence for {counts[lacking]:,} questions"
        if spec.by_name:
            raise HarnessError(f"--stored_only: {spec.method.name} cannot run, as {refused[spec.method.name]}")
    return replace(context, methods=served, refused=refused)


def _asks_a_model(need: Need[object]) -> bool:
    return bool(need.requires) or isinstance(need, Variant)


def _paid_calls(collector: Collector, missing: Missing, variants: Sequence[TaskVariant]) -> list[str]:
    needs = Counter(need for own in missing.values() for need in own)
    served = [need for need in needs if any(stage.kind == "openai" for stage in collector.stages_for([need]))]
    requests = sum(needs[need] * (need.count if isinstance(need, Samples) else 1) for need in served)
    calls = [f"about {requests:,} requests to the model's server"] if requests else []
    for variant in variants:
        if roles := variant.labeller.gemini_roles() if isinstance(variant.labeller, Labeller) else []:
            count = len(roles) * len(variant.task.examples)
            calls.append(f"up to {count:,} to Gemini for {variant.task.name}, and more for any samples or own answers")
        if (grader := variant.task.grader) and grader.may_pay:
            calls.append(f"{len(variant.task.examples):,} or more, if the code of {variant.task.name} asks a judge")
    return calls


def _time(collector: Collector, missing: Missing) -> str:
    """Each stage reads an image once for all its questions, and once more for each changed copy."""
    reads: dict[Backend, set[object]] = {}
    stages = {need: next(collector.stages_for([need])) for need in {need for own in missing.values() for need in own}}
    for prompt, need in ((prompt, need) for prompt, own in missing.items() for need in own):
        copy = (need, prompt if need.after else None) if isinstance(need, Variant) else None
        reads.setdefault(stages[need], set()).add((prompt.media, copy))
    paces = {stage: collector.pace(stage) for stage in reads}
    seconds = sum(len(own) * (paces[stage] or _guess(stage)) for stage, own in reads.items())
    is_guess = any(pace is None and stage.kind != "python" for stage, pace in paces.items())
    basis = "a guess, as this model has not run here yet" if is_guess else "at the pace of earlier runs"
    return f"roughly {tqdm.format_interval(seconds)} to collect ({basis})" if reads else "none to collect"


def _guess(stage: Backend) -> float:
    if (footprint := stage.footprint()) is None or footprint.on_gpu:
        return OCR_SECONDS if stage.kind == "python" else GPU_SECONDS
    return (CORE_SECONDS + CORE_SECONDS_PER_GB * (footprint.weights or 0) / 1e9) / (os.cpu_count() or 1)
