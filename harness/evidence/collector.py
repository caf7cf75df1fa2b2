"""Finds which evidence a store lacks, and has that alone made. Nothing else asks a backend for any."""

import shutil
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import Any

from filelock import FileLock

from harness.core.errors import QuestionError
from harness.core.evidence import Samples
from harness.core.example import Prompt
from harness.core.hashing import digest
from harness.core.media import Media
from harness.core.needs import GREEDY, Need, Variant, decode_json, encode_json, with_dependencies
from harness.core.progress import log, progress_bar
from harness.core.tuning import Adapter, FineTuneJob
from harness.evidence import keys
from harness.evidence.backends import Backends
from harness.evidence.keys import Evidence
from harness.evidence.resources import check_resources
from harness.evidence.store import NO_MODEL, EntrySource, MemoryStore, Store
from harness.models import Backend, ImageRequests, Outcome, Request
from harness.models.base import VARIANTS
from harness.models.registry import collect_from
from harness.models.requests import Measurement

PACED_IMAGES = 50
"""Fewer take too little time beside the model's loading."""

Wants = Mapping[Prompt, Iterable[Need[Any]]]
Timed = Iterable[tuple[Sequence[Prompt], Need[Any]]]
"""For each pair, a few of the prompts have the need's cost measured as it is collected."""
Missing = dict[Prompt, list[Need[Any]]]
Timing = Collection[tuple[Prompt, Need[Any]]]


class Collector(Evidence):
    def __init__(self, backends: Backends, store: Store, seed: int = 0, model: Backend | None = None) -> None:
        """`model` is a second one, in place of the main."""
        super().__init__(model or backends.main, store, seed)
        self.backends, self.quiet = backends, False
        self.errors: dict[Prompt, str] = {}
        """Of the latest round. Failures are not stored."""
        self.all_errors: dict[Prompt, str] = {}

    def collect(self, wants: Wants, timed: Timed = (), title: str | None = None) -> dict[Prompt, str]:
        """Returns why each of these questions failed, if it did. With a `title`, it logs how many were stored."""
        for _ in self.stream(wants, timed, title):
            pass
        return self.errors

    def stream(self, wants: Wants, timed: Timed = (), title: str | None = None) -> Iterator[Prompt]:
        """Each prompt, as soon as it has all its evidence or has failed."""
        self.errors = {}
        missing = self.missing(wants)
        if title and wants:
            log.info("%s: %d of %d questions are in the store", title, len(wants) - len(missing), len(wants))
        self._check_resources(missing, always=bool(title))
        yield from (prompt for prompt in wants if prompt not in missing)
        for prompt, made in self._make(missing, self._to_time(missing, timed)):
            missing[prompt] = [need for need in missing[prompt] if need not in made and prompt not in self.errors]
            if not missing[prompt]:
                yield prompt

    def adapter(self, job: FineTuneJob) -> Adapter:
        """It is trained once, and then read from the store. A second run that wants it waits for the first."""
        if not (tensors := self.store.get(key := self.adapter_key(job))):
            checkpoints = self.store.training_folder(key)
            self._check_resources({each.prompt: [job.need] for each in (*job.train, *job.validation)})
            with FileLock(checkpoints.with_suffix(".lock")):
                if not (tensors := self.store.get(key)):
                    tensors = self.backends.use(self._stage(job.need)).fine_tune(job, checkpoints).encode()
                    self.store.put(key, tensors, EntrySource(self.backend.name, "adapter"))
                    shutil.rmtree(checkpoints)
        return Adapter.decode(tensors)

    def refusal(self, need: Need[Any]) -> str | None:
        """Why this kind of evidence cannot be had here, if it cannot."""
        for each in with_dependencies([need]):
            other = self._asked_by(each) if isinstance(each, Variant) else None
            inner = other and (other.backend.reasons.get(VARIANTS) or other.refusal(each.parts[-1]))
            if reason := inner or self.backends.refusal(self.backend, each):
                return reason
        return None

    def maker(self, need: Need[Any]) -> dict[str, Any]:
        if isinstance(need, Variant):
            other, inner = self._asked_by(need), with_dependencies([need.need])
            asks, on_small = ([other.kind_key(each, own) for each in inner] for own in (keys.VIDEO, keys.SECTIONS))
            return {"asks": asks} | ({"small_images": on_small} if on_small != asks else {})
        return self._stage(need).identity()

    def _stage(self, need: Need[Any]) -> Backend:
        return self.backends.stage(self.backend, need)

    def stages_for(self, needs: Iterable[Need[Any]]) -> Iterator[Backend]:
        for need in needs:
            if isinstance(need, Variant):
                yield from self._asked_by(need).stages_for(with_dependencies([need.need]))
            else:
                yield self._stage(need)

    def _check_resources(self, missing: Missing, *, always: bool = False) -> None:
        """Once in a run: before its first model loads, or else for its main pass."""
        if not missing or self.quiet or self.backends.stored_only or not self.can_collect or self.backends.sized:
            return
        stages = dict.fromkeys(self.stages_for(dict.fromkeys(need for needs in missing.values() for need in needs)))
        models = {stage: footprint for stage in stages if (footprint := stage.footprint())}
        self.backends.sized = bool(models)
        if models or always:
            check_resources(models, missing, self.store.folder)

    def _asked_by(self, variant: Variant[Any]) -> "Collector":
        other = Collector(self.backends, self.store, self.seed, self.backends.model_of(variant, self.backend))
        other.quiet = self.quiet
        return other

    def missing(self, wants: Wants) -> Missing:
        missing, damaged = {}, len(self.store.damaged)
        with progress_bar("Checking the store", len(wants), "question", quiet=self.quiet) as bar:
            for prompt, wanted in wants.items():
                if prompt not in self.replies:
                    self.load_reply(prompt)
                if own := [need for need in self.collected_for(wanted) if not self.has(prompt, need)]:
                    missing[prompt] = own
                bar.update()
        if damaged := max(len(self.store.damaged) - damaged, 0):
            log.warning("%d damaged entries in the store will be collected again", damaged)
        return missing

    def _to_time(self, missing: Missing, timed: Timed) -> Timing:
        """A missing cost alone never loads the model. What is made for each image is timed on several."""
        chosen = set()
        for prompts, need in ((prompts, self.served_as(need)) for prompts, need in timed):
            asking = [prompt for prompt in dict.fromkeys(prompts) if need in missing.get(prompt, ())]
            if not need.requires:
                asking = list({prompt.media: prompt for prompt in reversed(asking)}.values())[::-1]
            if asking:
                lacking = max(keys.timed_among(len(prompts)) - len(self.measurements(prompts, need)), 0)
                chosen |= {(prompt, need) for prompt in asking[:lacking]}
        return chosen

    def _make(self, missing: Missing, timing: Timing) -> Iterator[tuple[Prompt, Sequence[Need[Any]]]]:
        """Each prompt with the needs that it has just got. A stage takes all that it can of a level at once."""
        for level in self._levels(dict.fromkeys(need for needs in missing.values() for need in needs)):
            variants = [need for need in level if isinstance(need, Variant)]
            stages: dict[Backend, set[Need[Any]]] = defaultdict(set)
            for need in sorted((need for need in level if need not in variants), key=lambda need: need != GREEDY):
                stages[self._stage(need)].add(need)
            for stage, own in stages.items():
                wanted = {prompt: [need for need in needs if need in own] for prompt, needs in missing.items()}
                yield from self._ask(stage, {prompt: needs for prompt, needs in wanted.items() if needs}, timing)
            for variant in variants:
                prompts = [prompt for prompt, needs in missing.items() if variant in needs]
                yield from ((prompt, [variant]) for prompt in self._vary(variant, prompts, timing))

    def _levels(self, needs: Collection[Need[Any]]) -> Iterator[Sequence[Need[Any]]]:
        """The needs in groups, each made from earlier groups alone.

        Samples that another engine draws come first, so that the model loads once and reads each image once.
        """
        every = with_dependencies(needs)
        first = [need for need in every if isinstance(need, Samples) and self._stage(need) is not self._stage(GREEDY)]
        yield [need for need in first if need in needs]
        order = TopologicalSorter(
            {need: [each for each in map(self.served_as, need.after) if each not in first] for need in every}
        )
        order.prepare()
        while level := order.get_ready():
            yield [need for need in level if need in needs and need not in first]
            order.done(*level)

    def _ask(self, stage: Backend, wanted: Missing, timing: Timing) -> Iterator[tuple[Prompt, Sequence[Need[Any]]]]:
        by_media: dict[Media, list[Prompt]] = defaultdict(list)
        for prompt in wanted:
            by_media[prompt.media].append(prompt)

        def request(prompt: Prompt) -> Request:
            needs, reply = tuple(wanted[prompt]), self.replies.get(prompt)
            timed = tuple(need for need in needs if (prompt, need) in timing)
            return Request(prompt, needs, reply, self.seed, timed, self.earlier(prompt, needs))

        if not wanted:
            return
        images = (ImageRequests(media, [*map(request, prompts)]) for media, prompts in by_media.items())
        title = f"Collecting evidence ({stage.identity()['backend']})"
        start = time.perf_counter()
        with progress_bar(title, len(wanted), "question", quiet=self.quiet) as bar:
            for outcomes in collect_from(self.backends.use(stage), images):
                for outcome in outcomes:
                    self._keep(outcome)
                bar.update(len(outcomes))
                yield from ((outcome.request.prompt, outcome.request.needs) for outcome in outcomes)
        if len(by_media) >= PACED_IMAGES and not self.quiet and stage.name != NO_MODEL:
            pace = {"record": encode_json((time.perf_counter() - start) / len(by_media))}
            self.store.put(self._pace_key(stage), pace, EntrySource(stage.name, "cost"))

    def pace(self, stage: Backend) -> float | None:
        """The seconds an image that it took on this hardware the last time, if that is known."""
        stored = self.store.get(self._pace_key(stage))
        return None if stored is None else float(decode_json(stored["record"]))

    def _pace_key(self, stage: Backend) -> str:
        return digest("pace", stage.identity(), stage.hardware())

    def _vary(self, variant: Variant[Any], prompts: Sequence[Prompt], timing: Timing) -> Iterator[Prompt]:
        """Its own need is collected as any other is, so that it too is made once."""
        other = self._asked_by(variant)
        askers: dict[Prompt, list[Prompt]] = defaultdict(list)
        costs = {}
        for prompt in prompts:
            try:
                earlier_keys = [self.key(prompt, need) for need in variant.after]
                changed = variant.changed(prompt, self.earlier(prompt, [variant]), earlier_keys)
                costs[prompt] = other._time_alone(changed, variant.need) if (prompt, variant) in timing else None
            except QuestionError as error:
                self._keep(Outcome(Request(prompt, (variant,)), error=str(error)))
                yield prompt
            else:
                askers[changed].append(prompt)
        for changed in other.stream(dict.fromkeys(askers, (variant.need,))):
            error_text = other.errors.get(changed)
            values: dict[Need[Any], Any] = {} if error_text else {variant: other.read(changed, variant.need)}
            for prompt in askers[changed]:
                cost = costs[prompt]
                self._keep(Outcome(Request(prompt, (variant,)), values, error_text, {variant: cost} if cost else {}))
                yield prompt

    def _time_alone(self, prompt: Prompt, need: Need[Any]) -> Measurement | None:
        """From nothing, whatever is stored: with the image's encoding, but not the model's loading."""
        if isinstance(need, Variant) and not need.after:
            return self._asked_by(need)._time_alone(need.changed(prompt, {}), need.need)
        stage = self._stage(max(with_dependencies([need]), key=lambda each: bool(each.requires and each.stored)))
        if not self.missing({prompt: [need]}) and not self.backends.is_ready(stage):
            return None
        scratch = Collector(self.backends, MemoryStore(), self.seed, self.backend)
        scratch.quiet = True
        self.backends.use(stage).load()
        start = time.perf_counter()
        if scratch.collect({prompt: [need]}):
            return None
        seconds = time.perf_counter() - start
        if prompt not in self.replies:  # so that it is not paid for twice
            lacking = [each for each in self.collected_for([need]) if not self.has(prompt, each)]
            self._keep(Outcome(Request(prompt, (need,)), {each: scratch.read(prompt, each) for each in lacking}))
        return {"seconds": seconds, "hardware": stage.hardware()}

    def _keep(self, outcome: Outcome) -> None:
        """Costs are written first: after a kill, nothing would ask for them again."""
        prompt = outcome.request.prompt
        if outcome.error is not None:
            self.errors[prompt] = self.all_errors[prompt] = outcome.error
            return
        if GREEDY in outcome.values:
            self.replies[prompt] = outcome.values[GREEDY]
        for need, cost in outcome.costs.items():
            self.store.put(self.cost_key(prompt, need), {"record": encode_json(cost)}, self._source(need, "cost"))
        for need, value in outcome.values.items():
            self.store.put(self.key(prompt, need), need.encode(value), self._source(need, need.kind))

    def _source(self, need: Need[Any], kind: str) -> EntrySource:
        if isinstance(need, Variant):
            return EntrySource(self._asked_by(need).backend.name, kind)
        return EntrySource(
            self.backend.name if any(each.requires for each in with_dependencies([need])) else NO_MODEL, kind
        )
