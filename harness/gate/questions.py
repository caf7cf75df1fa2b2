"""What a gate asks."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from harness.core.example import Decoding, Example
from harness.core.media import Media
from harness.core.schema import Settings
from harness.gate.values import TEXT

OTHER = "other questions"
"""The field of the questions that have none, and are worded for their own document."""
_FEWEST_TO_SHARE = 5


class Question(Settings):
    field: str
    """A table's heading, a task's `field` tag, or else the question."""
    text: str | None
    """Without the instruction. With `None`, each document brings its own wording."""
    instruction: str
    decoding: Decoding
    structured: bool
    everywhere: bool = True
    """Whether it was certified as asked of every document, be the answer there or not."""
    type: str = TEXT

    def example(self, media: Media, text: str) -> Example:
        """As it is asked of a new document, with no gold answer."""
        asked = Example("", "", media, text + self.instruction, (), self.decoding)
        return replace(asked, structured=self.structured, instruction=self.instruction)


def questions_of(examples: Sequence[Example], *, by_field: bool, gaps_allowed: bool) -> list[Question]:
    """The kind of each example.

    A wording is the gate's own if it is a table's heading, or if most documents with its field share it. Any other may
    be private, so it is not kept: all such wordings of one field are one kind.
    """
    wordings = [(example.tags.get("field", ""), example.prompt.bare_question) for example in examples]
    asked = {(wording, example.media) for wording, example in zip(wordings, examples, strict=True)}
    with_wording = Counter(wording for wording, _ in asked)
    with_field = Counter(field for field, _ in {(field, media) for (field, _), media in asked})
    documents = len({example.media for example in examples})

    kinds = {}
    for (field, text), count in with_wording.items():
        shared = by_field or (count >= min(_FEWEST_TO_SHARE, documents) and 2 * count > with_field[field])
        kinds[field, text] = (field or text, text) if shared else (field or OTHER, None)
    members = defaultdict(list)
    for wording, example in zip(wordings, examples, strict=True):
        members[kinds[wording]].append(example)

    questions = {}
    for (field, own), alike in members.items():
        longest = max(alike, key=lambda example: example.decoding.max_new_tokens)
        complete = by_field or gaps_allowed or len({example.media for example in alike}) == documents
        questions[field, own] = Question(
            field=field,
            text=own,
            instruction=longest.instruction,
            decoding=longest.decoding,
            structured=longest.structured,
            everywhere=own is not None and complete,
        )
    return [questions[kinds[wording]] for wording in wordings]
