"""Finds where a model's reasoning ends and its answer starts."""

import re

MARKS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<reasoning>": "</reasoning>",
    "<thought>": "</thought>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis": "<|channel|>final<|message|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
}
"""What opens reasoning in each family, and what closes it."""
THINKING_SWITCH = "enable_thinking"
"""The chat template's variable."""
UNFINISHED = "the reply never left its reasoning"

_SPACE_BEFORE = 3
_CLOSING = re.compile(rf"(?:{'|'.join(map(re.escape, MARKS.values()))})\s*")


def answer_start(text: str, *, opened: bool = False) -> int | None:
    """0 if there is no reasoning, and `None` if it never ends. `opened` says that the prompt has opened it."""
    if closing := _CLOSING.search(text):
        return closing.end()
    return None if opened or text.lstrip().startswith(tuple(MARKS)) else 0


def may_open_reasoning(text: str) -> bool:
    """Whether `text` is the first part of an opening mark, or the little white space that may come before one."""
    begun = text.lstrip()
    return len(text) - len(begun) <= _SPACE_BEFORE and any(mark.startswith(begun) for mark in MARKS)
