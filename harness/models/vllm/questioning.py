"""One round of questions: write the replies, then ask about the greedy one."""

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from harness.core.cost import CostOf, Measurement
from harness.core.errors import QuestionError
from harness.core.evidence import FollowUp, Greedy, Need, Reply, Reprompt, Samples
from harness.core.example import Decoding
from harness.models.base import OVERFLOW, Outcome, Request
from harness.models.chat import Chat
from harness.models.vllm.process import Completion, EngineProcess, Job
from harness.models.vllm.scene import Scene

Tokens = tuple[int, ...]


class Plan(NamedTuple):
    """The jobs that meet one need of one question."""

    scene: Scene
    outcome: Outcome
    need: Need[Any]
    jobs: list[Job]


class Questioning:
    def __init__(self, chat: Chat, process: EngineProcess, asked: Sequence[tuple[Scene, Request]]) -> None:
        self.chat, self.process = chat, process
        self.asked = [(scene, Outcome(request)) for scene, request in asked]

    def run(self) -> list[Outcome]:
        self._write()
        self._follow_up()
        for scene, outcome in self.asked:
            costs = [need for need in outcome.request.needs if isinstance(need, CostOf) and outcome.error is None]
            outcome.values.update({cost: self._time(scene, outcome, cost) for cost in costs})
        return [outcome for _, outcome in self.asked]

    def _time(self, scene: Scene, outcome: Outcome, cost: CostOf) -> Measurement:
        """Collects one kind of evidence again, alone, with the image in vLLM's caches."""
        alone = replace(outcome.request, needs=(cost.need,), reply=outcome.reply)
        start = time.perf_counter()
        Questioning(self.chat, self.process, [(scene, alone)]).run()
        return Measurement(seconds=time.perf_counter() - start, hardware="vLLM")

    def _write(self) -> None:
        plans = [
            Plan(scene, outcome, need, jobs)
            for scene, outcome in self.asked
            for need in outcome.request.needs
            if (jobs := _writing_jobs(scene, outcome.request, need))
        ]
        # vLLM also stops at a line break that opens the reply. Such replies are written again, without stop texts.
        again = [
            plan._replace(jobs=[Job(job.prompt, job.sampling | {"stop": []}) for job in plan.jobs])
            for plan, completions in self._complete(plans)
            if not self._keep_replies(plan, completions)
        ]
        for plan, completions in self._complete(again):
            self._keep_replies(plan, completions)

    def _keep_replies(self, plan: Plan, completions: Sequence[Completion]) -> bool:
        """Returns whether vLLM wrote each to its end."""
        decoding = plan.outcome.request.prompt.decoding
        replies = tuple(as_reply(self.chat, completion, decoding) for completion in completions)
        plan.outcome.values[plan.need] = replies if isinstance(plan.need, Samples) else replies[0]
        return all(not reply.truncated or len(reply.tokens) == decoding.max_new_tokens for reply in replies)

    def _follow_up(self) -> None:
        """One job for each start of a spelling gives the tokens that can follow it, on a cached prompt."""
        needs = (need for _, outcome in self.asked for need in outcome.request.needs if isinstance(need, FollowUp))
        for need in dict.fromkeys(needs):
            options = [self.chat.spellings(option) for option in need.options]
            branches = _branches(tokens for spellings in options for tokens in spellings)
            plans = [
                Plan(scene, outcome, need, _scoring_jobs(scene, outcome, need, branches))
                for scene, outcome in self.asked
                if need in outcome.request.needs and outcome.error is None
            ]
            for plan, completions in self._complete(plans):
                after = {start: each.steps[0] for start, each in zip(branches, completions, strict=True)}
                logprobs = [[_logprob(tokens, after) for tokens in spellings] for spellings in options]
                plan.outcome.values[need] = np.array([np.logaddexp.reduce(each) for each in logprobs], np.float32)

    def _complete(self, plans: Sequence[Plan]) -> Iterator[tuple[Plan, list[Completion]]]:
        """Runs all the jobs at once. A question that is too long or overflows gets its error, and is left out."""
        for plan in plans:
            try:
                for job in plan.jobs:
                    plan.scene.check_room(job, self.process.context)
            except QuestionError as error:
                plan.outcome.error = str(error)
        live = [plan for plan in plans if plan.outcome.error is None]
        completions = iter(self.process.generate([job for plan in live for job in plan.jobs]))
        for plan in live:
            own = list(islice(completions, len(plan.jobs)))
            if np.isfinite([value for each in own for step in each.steps for value in step.values()]).all():
                yield plan, own
            else:
                plan.outcome.error = OVERFLOW


def as_reply(chat: Chat, completion: Completion, decoding: Decoding) -> Reply:
    """Up to and with the token that ends it, by the rule of the transformers backend."""

    def ends_by(last: int) -> bool:
        text = chat.decode(completion.tokens[: last + 1]).lstrip() if decoding.until else ""
        return completion.tokens[last] in chat.end_tokens or any(stop in text for stop in decoding.until)

    last = bisect_left(range(len(completion.tokens)), True, key=ends_by)
    tokens = completion.tokens[: last + 1]
    logprobs = tuple(completion.steps[index][token] for index, token in enumerate(tokens))
    return Reply(chat.reply_text(tokens, decoding.until), tokens, logprobs, None, truncated=last == len(tokens))


def _writing_jobs(scene: Scene, request: Request, need: Need[Any]) -> list[Job]:
    prompt, decoding = request.prompt, request.prompt.decoding
    length = {"max_tokens": decoding.max_new_tokens, "stop": list(decoding.until)}
    match need:
        case Greedy():
            return [scene.job(scene.tokens(prompt.turns()), **length)]
        case Reprompt():
            return [scene.job(scene.tokens(prompt.turns(need.ask(prompt.text))), **length)]
        case Samples(count, temperature):  # not `n`, which would number the seeds itself
            tokens, seeds = scene.tokens(prompt.turns()), map(request.sample_seed, range(count))
            return [scene.job(tokens, **length, temperature=temperature, seed=seed) for seed in seeds]
    return []


def _scoring_jobs(scene: Scene, outcome: Outcome, need: FollowUp, branches: dict[Tokens, set[int]]) -> list[Job]:
    tokens = scene.tokens((outcome.request.prompt.text, outcome.reply.text, need.prompt))
    return [
        scene.job([*tokens, *start], logprob_token_ids=sorted(following), logprobs=len(following))
        for start, following in branches.items()
    ]


def _branches(spellings: Iterable[Tokens]) -> dict[Tokens, set[int]]:
    """Each start of a spelling, with the tokens that come next."""
    branches = defaultdict(set)
    for tokens in spellings:
        for index, token in enumerate(tokens):
            branches[tokens[:index]].add(token)
    return branches


def _logprob(tokens: Tokens, after: dict[Tokens, dict[int, float]]) -> float:
    return sum(after[tokens[:index]][token] for index, token in enumerate(tokens))
