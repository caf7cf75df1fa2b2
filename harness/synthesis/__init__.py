"""Writes a shareable question file and its review page, and reads a person's decisions back in."""

from typing import Any

from harness.synthesis.steps import ReviewConfig, Synthesis, WritingConfig, read_decisions, write_questions

__all__ = ["Synthesis", "synthesize"]


def synthesize(**settings: Any) -> Synthesis:
    """`harness synthesize` as a function. The keywords are its flags."""
    if "review" in settings:
        return read_decisions(ReviewConfig.parse(settings, "synthesize"))
    return write_questions(WritingConfig.parse(settings, "synthesize"))
