"""The requests that one question takes, sent in turn so that the server can reuse the image's prefix."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from harness.core.cost import CostOf, Measurement
from harness.core.errors import QuestionError
from harness.core.evidence import GREEDY, Features, FollowUp, Greedy, Need, Reply, Reprompt, Samples
from harness.core.example import Decoding
from harness.models.base import Outcome, Request
from harness.models.openai.fields import Json, messages, sampling
from harness.models.openai.options import find_options, steps_needed
from harness.models.openai.server import Server


class Questioning:
    def __init__(self, server: Server) -> None:
        self.server, self.arguments = server, server.arguments
        self.follow_ups: Counter[FollowUp] = Counter()
        self.blind: Counter[FollowUp] = Counter()
        """The follow-ups on which the server listed none of the options."""

    async def answer(self, images: Sequence[Json], request: Request) -> Outcome:
        """Each need has requests of its own, so timing them costs no further one."""
        outcome, seconds = Outcome(request), {}
        try:
            for need in sorted(request.needs, key=lambda need: need != GREEDY):
                if not isinstance(need, CostOf):
                    start = time.perf_counter()
                    outcome.values[need] = await self._value(images, outcome, need)
                    seconds[need] = time.perf_counter() - start
        except QuestionError as error:
            return Outcome(request, error=str(error))
        for cost in (need for need in request.needs if isinstance(need, CostOf)):
            outcome.values[cost] = Measurement(seconds=seconds[cost.need], hardware="a server")
        return outcome

    async def _value(self, images: Sequence[Json], outcome: Outcome, need: Need[Any]) -> Any:
        request = outcome.request
        question, decoding = request.prompt.text, request.prompt.decoding
        match need:
            case Greedy():
                return await self._greedy(messages(images, question), decoding)
            case Reprompt():
                return await self._write(
                    messages(images, need.ask(question)), decoding, sampling(self.arguments, decoding)
                )
            case Samples(count, temperature):
                draws = (sampling(self.arguments, decoding, temperature, request.sample_seed(i)) for i in range(count))
                return tuple([await self._write(messages(images, question), decoding, fields) for fields in draws])
            case FollowUp():
                return await self._follow_up(messages(images, question, outcome.reply.text, need.prompt), need)
        raise TypeError(f"a server cannot give {need.kind} evidence")

    async def _greedy(self, conversation: list[Json], decoding: Decoding) -> Reply:
        wanted = _logprobs(1) if self.arguments.logprobs else {}  # llama.cpp gives none at all for a top 0
        reply = await self._write(conversation, decoding, sampling(self.arguments, decoding) | wanted)
        if wanted and reply.logprobs is None:
            raise QuestionError(
                "the reply is empty, and the server gave no log-probability for its end; logprobs=false keeps it"
            )
        return reply

    async def _write(self, conversation: list[Json], decoding: Decoding, fields: Json) -> Reply:
        """Leading white space ends no reply. A server that may have stopped there is asked again without stops."""
        choice = await self.server.complete(conversation, fields)
        blank = not (choice.message.content or "").strip() and not choice.truncated
        if blank and any(stop[:1].isspace() for stop in fields.get("stop", ())):
            choice = await self.server.complete(conversation, {name: fields[name] for name in fields if name != "stop"})
        return choice.reply(decoding.until)

    async def _follow_up(self, conversation: list[Json], need: FollowUp) -> Features:
        fields = sampling(self.arguments, Decoding(max_new_tokens=steps_needed(need.options)))
        choice = await self.server.complete(conversation, fields | _logprobs(self.arguments.top_logprobs))
        if choice.steps and choice.steps[0].known is None:
            raise QuestionError("the server gave no valid log-probability for the follow-up's first token")
        sighting = find_options(need.options, choice.steps)
        self.follow_ups[need] += 1
        self.blind[need] += sighting.blind
        return sighting.logprobs()


def _logprobs(top: int) -> Json:
    return {"logprobs": True, "top_logprobs": top}
