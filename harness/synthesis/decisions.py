"""The file that the review page saves, and how it joins a question file."""

from pathlib import Path

from harness.core.errors import HarnessError
from harness.core.schema import Settings
from harness.data.questions.documents import Document
from harness.data.questions.question_file import QuestionFile, Review


class Decision(Settings):
    id: str
    fingerprint: str
    review: Review


class Decisions(Document):
    format: str = "harness-decisions"
    decisions: tuple[Decision, ...]


def with_decisions(file: QuestionFile, path: Path) -> QuestionFile:
    """Each question keeps all its reviews, so the order in which files are read, or how often, changes nothing."""
    entries = {entry.id: entry for entry in file.questions}
    for decision in Decisions.read(path).decisions:
        entry = entries.get(decision.id)
        if entry is None or file.fingerprint(entry) != decision.fingerprint:
            raise HarnessError(
                f"{path} was made for another question file: {decision.id!r} is "
                f"{'not in this one' if entry is None else 'a different question here'}; "
                "give --output_path the folder whose page saved it"
            )
        reviews = sorted({*entry.reviews, decision.review}, key=lambda one: (one.decided_at, one.model_dump_json()))
        entries[entry.id] = entry.model_copy(update={"reviews": tuple(reviews)})
    return file.model_copy(update={"questions": tuple(entries.values())})
