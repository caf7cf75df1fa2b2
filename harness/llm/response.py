"""Reads a response's body. google-genai's own reading can raise on the model's text, and warns with the service's."""

import re

from google.genai.types import BlockedReason, FinishReason
from pydantic import BaseModel
from pydantic.alias_generators import to_camel

from harness.llm.cache import Reply
from harness.llm.key import without_key

_KNOWN_REASONS = {*BlockedReason.__members__, *FinishReason.__members__}


class _Message(BaseModel, alias_generator=to_camel):
    """The fields that we read. Others are ignored."""


class _Part(_Message):
    text: str = ""
    thought: bool = False


class _Content(_Message):
    parts: list[_Part] = []


class _Candidate(_Message):
    content: _Content = _Content()
    finish_reason: str | None = None


class _Feedback(_Message):
    block_reason: str | None = None


class _Response(_Message):
    candidates: list[_Candidate] = []
    prompt_feedback: _Feedback = _Feedback()
    model_version: str = ""


def read_reply(body: str) -> Reply:
    """Raises `ValueError` if the body is not the API's."""
    response = _Response.model_validate_json(without_key(body))
    if not response.model_fields_set:
        raise ValueError("some other JSON")
    version = re.sub(r"[^\w.*/@-]", "", response.model_version)[:100].removeprefix("models/") or "unreported"
    if fault := _fault(response):
        return Reply(version=version, text="", fault=fault)
    parts = response.candidates[0].content.parts
    return Reply(version=version, text="".join(part.text for part in parts if not part.thought), fault=None)


def _fault(response: _Response) -> str | None:
    if block := response.prompt_feedback.block_reason:
        return f"Gemini blocked the prompt ({_known(block)})"
    if not response.candidates:
        return "Gemini's reply is empty"
    finish = response.candidates[0].finish_reason
    if finish in ("MAX_TOKENS", "CONTINUATION"):
        return "Gemini's reply was cut off"
    return None if finish == "STOP" else f"Gemini did not finish its reply ({_known(finish)})"


def _known(reason: str | None) -> str | None:
    return reason if reason in _KNOWN_REASONS else "no known reason"
