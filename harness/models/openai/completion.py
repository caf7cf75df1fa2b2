"""What a server sends back, checked. The `openai` client itself lets any shape through."""

from collections.abc import Sequence
from itertools import accumulate

from pydantic import BaseModel, ValidationError

from harness.core.errors import QuestionError
from harness.core.evidence import Reply

FLOOR = -9999
"""Servers write this, or less, for a log-probability that they do not know."""


class Token(BaseModel):
    token: str
    logprob: float | None
    bytes: list[int] | None = None

    @property
    def known(self) -> float | None:
        """Rounding can leave a certain token's just above 0."""
        return min(self.logprob, 0.0) if self.logprob is not None and FLOOR < self.logprob < 0.01 else None


class Step(Token):
    """A chosen token, with the likeliest tokens in its place."""

    top_logprobs: list[Token] | None = None


class Logprobs(BaseModel):
    content: list[Step] | None = None


class Message(BaseModel):
    content: str | None = None


class Choice(BaseModel):
    message: Message
    finish_reason: str | None = None
    logprobs: Logprobs | None = None

    @property
    def steps(self) -> list[Step]:
        return (self.logprobs and self.logprobs.content) or []

    @property
    def truncated(self) -> bool:
        return self.finish_reason == "length"

    def reply(self, until: Sequence[str]) -> Reply:
        """Cut at the first stop string, in case the server was not sent it or ran past it."""
        if not self.message.content and self.truncated:
            raise QuestionError("the model used up max_new_tokens before it wrote any text; raise it in --gen_kwargs")
        text = whole = (self.message.content or "").lstrip()
        for stop in until:
            text = text.partition(stop)[0]
        steps = self.steps if text == whole else _through_stop(self.steps, until)
        logprobs = tuple(logprob for step in steps if (logprob := step.known) is not None)
        if len(logprobs) < len(steps):
            raise QuestionError("the server gave no valid log-probability for one of the reply's tokens")
        return Reply(text.rstrip(), (), logprobs or None, None, truncated=self.truncated and text == whole)


class Completion(BaseModel):
    choices: list[Choice] | None = None


def read_choice(body: bytes) -> Choice:
    """No cause quotes the body, which may hold the question or its answer."""
    try:
        choices = Completion.model_validate_json(body).choices
    except ValidationError as error:
        kind = "malformed JSON" if error.errors()[0]["type"] == "json_invalid" else "not a chat completion"
        raise QuestionError(f"the server's reply is {kind}") from None
    if not choices:
        raise QuestionError("the server's reply has no choices")
    choice = choices[0]
    if choice.finish_reason == "content_filter":
        raise QuestionError("the server's content filter withheld the reply")
    if choice.message.content is None and not choice.truncated:
        raise QuestionError("the server's reply has null content")
    if choice.finish_reason not in ("stop", "eos", "length"):
        raise QuestionError("the server broke off the reply: its finish reason is neither stop nor length")
    return choice


def _through_stop(steps: list[Step], until: Sequence[str]) -> list[Step]:
    """The tokens up to the one that completes a stop string."""
    pieces = [bytes(byte % 256 for byte in step.bytes) if step.bytes else step.token.encode() for step in steps]
    written = b"".join(pieces)
    start = len(written) - len(written.lstrip())
    stops = [stop.encode() for stop in until]
    ends = [at + len(stop) for stop in stops if (at := written.find(stop, start)) >= 0]
    if steps and not ends:
        raise QuestionError("the server's tokens do not spell its reply, so they cannot be cut at the stop string")
    return steps[: 1 + sum(length < min(ends) for length in accumulate(map(len, pieces)))]
