"""One round of questions: write the replies, then ask about the greedy one."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from harness.core.cost import CostOf, Measurement
from harness.core.errors import QuestionError
from harness.core.evidence import FollowUp, Greedy, Need, Reprompt, Samples
from harness.core.example import Decoding
from harness.models.base import OVERFLOW, Outcome, Request
from harness.models.chat import FIRST_TOKEN, Chat, Draft, Reasoning, Turns
from harness.models.vllm.process import Completion, EngineProcess, Job
from harness.models.vllm.scene import Scene

Tokens = tuple[int, ...]


class Wanted(NamedTuple):
    """The replies that one need of one question takes."""

    scene: Scene
    outcome: Outcome
    need: Need[Any]
    turns: Turns
    decoding: Decoding
    draws: Sequence[dict[str, Any]] = ({},)
    """The temperature and seed of each."""


class Plan(NamedTuple):
    wanted: Wanted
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
        wanted = [
            each
            for scene, outcome in self.asked
            for need in outcome.request.needs
            if (each := _wanted(scene, outcome, need))
        ]
        for each, drafts in self._drafts(wanted):
            replies = tuple(replace(draft.reply(), entropies=None) for draft in drafts)
            each.outcome.values[each.need] = replies if isinstance(each.need, Samples) else replies[0]

    def _follow_up(self) -> None:
        """After any reasoning, one job for each start of a spelling gives the tokens that can follow it."""
        needs = (need for _, outcome in self.asked for need in outcome.request.needs if isinstance(need, FollowUp))
        for need in dict.fromkeys(needs):
            options = [self.chat.spellings(option) for option in need.options]
            branches = _branches(tokens for spellings in options for tokens in spellings)
            wanted = [
                Wanted(
                    scene, outcome, need, (outcome.request.prompt.text, outcome.reply.text, need.prompt), FIRST_TOKEN
                )
                for scene, outcome in self.asked
                if need in outcome.request.needs and outcome.error is None
            ]
            plans = [Plan(each, _scoring_jobs(each, draft, branches)) for each, (draft,) in self._drafts(wanted)]
            for each, completions in self._complete(plans):
                after = {start: own.steps[0] for start, own in zip(branches, completions, strict=True)}
                logprobs = [[_logprob(tokens, after) for tokens in spellings] for spellings in options]
                each.outcome.values[need] = np.array([np.logaddexp.reduce(own) for own in logprobs], np.float32)

    def _drafts(self, wanted: Sequence[Wanted]) -> list[tuple[Wanted, list[Draft]]]:
        """vLLM's limit and stop strings know no reasoning, and it stops even at a line break that opens a reply.

        What it cuts short is written again, with no stop strings and with room to reason.
        """
        finished = []
        for roomy in (True,) if self.chat.closing else (False, True):
            plans, wanted = [Plan(each, self._writing_jobs(each, roomy=roomy)) for each in wanted], []
            for each, completions in self._complete(plans):
                drafts = [replayed(self._new_draft(each), completion) for completion in completions]
                if not roomy and not all(draft.done for draft in drafts):
                    wanted.append(each)
                elif failure := next(filter(None, (draft.failure() for draft in drafts)), None):
                    each.outcome.error = failure
                else:
                    finished.append((each, drafts))
        return finished

    def _new_draft(self, wanted: Wanted) -> Draft:
        room = wanted.scene.room(wanted.scene.tokens(wanted.turns), self.process.context)
        reasoning = Reasoning(self.chat, wanted.turns, room - wanted.decoding.max_new_tokens)
        return Draft(self.chat, wanted.decoding, reasoning=reasoning)

    def _writing_jobs(self, wanted: Wanted, *, roomy: bool) -> list[Job]:
        length = {"max_tokens": wanted.decoding.max_new_tokens, "stop": list(wanted.decoding.until)}
        if roomy:
            length = {"max_tokens": self._new_draft(wanted).most_tokens}
        tokens = wanted.scene.tokens(wanted.turns)
        return [wanted.scene.job(tokens, **length, **draw) for draw in wanted.draws]

    def _complete(self, plans: Sequence[Plan]) -> Iterator[tuple[Wanted, list[Completion]]]:
        """Runs all the jobs at once. A question that is too long or overflows gets its error, and is left out."""
        for wanted, jobs in plans:
            try:
                for job in jobs:
                    wanted.scene.check_room(job, self.process.context)
            except QuestionError as error:
                wanted.outcome.error = str(error)
        live = [plan for plan in plans if plan.wanted.outcome.error is None]
        completions = iter(self.process.generate([job for plan in live for job in plan.jobs]))
        for wanted, jobs in live:
            own = list(islice(completions, len(jobs)))
            if np.isfinite([value for each in own for step in each.steps for value in step.values()]).all():
                yield wanted, own
            else:
                wanted.outcome.error = OVERFLOW


def replayed(draft: Draft, completion: Completion) -> Draft:
    """The draft takes vLLM's tokens until it is done, so that a reply ends where transformers would end it."""
    for token, step in zip(completion.tokens, completion.steps, strict=True):
        if not draft.done:
            draft.add(token, step[token])
    return draft


def _wanted(scene: Scene, outcome: Outcome, need: Need[Any]) -> Wanted | None:
    request, prompt = outcome.request, outcome.request.prompt
    match need:
        case Greedy():
            return Wanted(scene, outcome, need, prompt.turns(), prompt.decoding)
        case Reprompt():
            return Wanted(scene, outcome, need, prompt.turns(need.ask(prompt.text)), prompt.decoding)
        case Samples(count, temperature):  # not `n`, which would number the seeds itself
            draws = [{"temperature": temperature, "seed": request.sample_seed(index)} for index in range(count)]
            return Wanted(scene, outcome, need, prompt.turns(), prompt.decoding, draws)
    return None


def _scoring_jobs(wanted: Wanted, draft: Draft, branches: dict[Tokens, set[int]]) -> list[Job]:
    tokens = [*wanted.scene.tokens(wanted.turns), *draft.before_answer()]
    return [
        wanted.scene.job([*tokens, *start], logprob_token_ids=sorted(following), logprobs=len(following))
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
