"""Turns one round's calls into vLLM's jobs."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from harness.core.calls import Features, Generate, Reply, ScoreOptions
from harness.core.errors import QuestionError
from harness.core.example import Decoding
from harness.models.chat import FIRST_TOKEN, Chat, Draft, Reasoning, Turns
from harness.models.requests import OVERFLOW, Outcome, Request, RequestState, complete
from harness.models.vllm.process import Completion, EngineProcess, Job
from harness.models.vllm.scene import Scene

VLLM_CAPABILITIES = frozenset({"generate", "sampling", "instructions", "follow_up", "logprobs", "sample_logprobs"})

Tokens = tuple[int, ...]
State = RequestState[Scene]


@dataclass(frozen=True, eq=False)
class Wanted:
    """One reply to be written."""

    state: State
    turns: Turns
    decoding: Decoding
    draw: dict[str, Any] = field(default_factory=dict)
    """A sample's temperature and seed."""


class VLLMCalls:
    """A question that is too long, overflows or never leaves its reasoning is failed, and its results are `None`."""

    def __init__(self, chat: Chat, process: EngineProcess) -> None:
        self.chat, self.process = chat, process

    def run(self, asked: Sequence[tuple[Scene, Request]]) -> list[Outcome]:
        states = [RequestState(request, VLLM_CAPABILITIES, scene) for scene, request in asked]
        outcomes = complete(states, {Generate: self._generate, ScoreOptions: self._score})
        for state in states:
            for need in state.request.timed if state.outcome.error is None else ():
                start = time.perf_counter()  # the image is in vLLM's caches
                self.run([(state.image, state.outcome.alone(need))])
                state.outcome.costs[need] = {"seconds": time.perf_counter() - start, "hardware": "vLLM"}
        return outcomes

    def _generate(self, calls: Sequence[tuple[State, Generate]]) -> list[Reply | None]:
        wanted = [
            Wanted(state, state.prompt.turns(call.question), state.prompt.decoding, _draw(state.request, call))
            for state, call in calls
        ]
        drafts = self._drafts(wanted)
        return [replace(drafts[each].reply(), entropies=None) if each in drafts else None for each in wanted]

    def _score(self, calls: Sequence[tuple[State, ScoreOptions]]) -> list[Features | None]:
        """After any reasoning, one job for each start of a spelling gives the tokens that can follow it."""
        options = {
            Wanted(state, (state.prompt.text, call.reply.text, call.prompt), FIRST_TOKEN): [
                *map(self.chat.spellings, call.options)
            ]
            for state, call in calls
        }
        branches = {
            each: _branches(tokens for spellings in own for tokens in spellings) for each, own in options.items()
        }
        drafts = self._drafts(list(options))
        found = self._complete({each: _scoring_jobs(each, draft, branches[each]) for each, draft in drafts.items()})
        return [
            _option_logprobs(own, branches[each], found[each]) if each in found else None
            for each, own in options.items()
        ]

    def _drafts(self, wanted: Sequence[Wanted]) -> dict[Wanted, Draft]:
        """vLLM's limit and stop strings know no reasoning, and it stops even at a line break that opens a reply.

        What it cuts short is written again, with no stop strings and with room to reason.
        """
        finished = {}
        for roomy in (True,) if self.chat.closing else (False, True):
            jobs, wanted = {each: [self._writing_job(each, roomy=roomy)] for each in wanted}, []
            for each, [completion] in self._complete(jobs).items():
                draft = replayed(self._new_draft(each), completion)
                if not roomy and not draft.done:
                    wanted.append(each)
                elif error := draft.error():
                    each.state.fail(error)
                else:
                    finished[each] = draft
        return finished

    def _new_draft(self, wanted: Wanted) -> Draft:
        scene = wanted.state.image
        room = scene.room(scene.tokens(wanted.turns), self.process.context)
        reasoning = Reasoning(self.chat, wanted.turns, room - wanted.decoding.max_new_tokens)
        return Draft(self.chat, wanted.decoding, reasoning=reasoning)

    def _writing_job(self, wanted: Wanted, *, roomy: bool) -> Job:
        length = {"max_tokens": wanted.decoding.max_new_tokens, "stop": list(wanted.decoding.until)}
        if roomy:
            length = {"max_tokens": self._new_draft(wanted).most_tokens}
        return wanted.state.image.job(wanted.state.image.tokens(wanted.turns), **length, **wanted.draw)

    def _complete(self, jobs: Mapping[Wanted, list[Job]]) -> dict[Wanted, list[Completion]]:
        """Runs all the jobs at once."""
        for wanted, own in jobs.items():
            try:
                for job in own:
                    wanted.state.image.check_room(job, self.process.context)
            except QuestionError as error:
                wanted.state.fail(error)
        live = {wanted: own for wanted, own in jobs.items() if wanted.state.outcome.error is None}
        completions = iter(self.process.generate([job for own in live.values() for job in own]))
        found = {wanted: list(islice(completions, len(own))) for wanted, own in live.items()}
        for wanted, done in found.items():
            if not np.isfinite([value for each in done for step in each.steps for value in step.values()]).all():
                wanted.state.fail(OVERFLOW)
        return {wanted: done for wanted, done in found.items() if wanted.state.outcome.error is None}


def replayed(draft: Draft, completion: Completion) -> Draft:
    """The draft takes vLLM's tokens until it is done, so that a reply ends where transformers would end it."""
    for token, step in zip(completion.tokens, completion.steps, strict=True):
        if not draft.done:
            draft.add(token, step[token])
    return draft


def _draw(request: Request, call: Generate) -> dict[str, Any]:
    """Each sample is a job: `n` would number the seeds itself."""
    return {"temperature": call.temperature, "seed": request.sample_seed(call.sample)} if call.temperature else {}


def _scoring_jobs(wanted: Wanted, draft: Draft, branches: dict[Tokens, set[int]]) -> list[Job]:
    scene = wanted.state.image
    tokens = [*scene.tokens(wanted.turns), *draft.before_answer()]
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


def _option_logprobs(options: list[list[Tokens]], starts: Iterable[Tokens], completions: list[Completion]) -> Features:
    after = {start: each.steps[0] for start, each in zip(starts, completions, strict=True)}
    logprobs = [
        [sum(after[tokens[:index]][token] for index, token in enumerate(tokens)) for tokens in spellings]
        for spellings in options
    ]
    return np.array([np.logaddexp.reduce(own) for own in logprobs], np.float32)
