"""The fields that a server refuses, and the `--model_args` that leave them out."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import get_args

from harness.core.remote import FaultError
from harness.models.openai.arguments import Omissible
from harness.models.openai.completion import EXTENSIONS, Json

NOT_HOSTED = {*EXTENSIONS, "max_tokens"}
LOGPROBS = {"logprobs", "top_logprobs"}
PENALTIES = {"frequency_penalty", "presence_penalty"}


@dataclass(eq=False, repr=False)
class RefusedFieldsError(FaultError):
    fields: Collection[str] = ()
    """Those that the server's answer is about, if any."""


def named_in(message: str) -> set[str]:
    """With each, the others that the same argument leaves out. Gemini may say just "penalty"."""
    words = set(re.findall(r"\w+", message.lower()))
    named = (words & set(get_args(Omissible))) | (PENALTIES if "penalty" in words else set())
    return named.union(*(group for group in (NOT_HOSTED, LOGPROBS) if words & group))


def leaving_out(refused: Collection[str], omitted: Collection[str] = (), *, thinking: bool = False) -> str:
    """The advice. `omitted` is the present value of `omit`."""
    names = set(refused)
    omit = names - NOT_HOSTED - LOGPROBS
    needed = {
        "hosted=true": names & NOT_HOSTED,
        f"omit={','.join(sorted({*omitted, *omit}))}": omit,
        "logprobs=false": names & LOGPROBS,
        "thinking=true": thinking,
    }
    cost = " to run the methods that need no log-probabilities, or try a lower top_logprobs" if names & LOGPROBS else ""
    return f"add {','.join(filter(needed.get, needed))} to --model_args{cost}"


def without(fields: Json, refused: Collection[str]) -> Json:
    return {name: value for name, value in fields.items() if name not in refused}
