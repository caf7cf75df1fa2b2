"""What a result may say of a task's questions. Of a user's own data, that is no name, text or guessable hash."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from harness.core.example import Example, Failure
from harness.core.hashing import digest
from harness.data import TaskData

LEAST_REPEATS, LEAST_SHARE = 5, 0.02
"""A question that is asked this often is a kind of its own, in a task that names none."""


class Anonymizer:
    def __init__(self, task: TaskData) -> None:
        self.task = task
        # Only someone who has all the images can make this salt, and so test a guess at a name.
        self._salt = () if task.public else (digest("salt", sorted({each.media.sha256 for each in task.examples})),)

    def hashed(self, name: str) -> str:
        return digest(*self._salt, name)[:12]

    def failure(self, failure: Failure) -> Failure:
        if self.task.public:
            return failure
        cause = failure.cause.rpartition(": ")[2] if failure.stage == "read" else self._without_name(failure.cause)
        return Failure(self.hashed(failure.id) if self.task.examples else "", failure.stage, cause)

    def fields(self, examples: Sequence[Example]) -> list[str]:
        """The field or kind of each of the task's questions, perturbed or not."""
        return [self._fields[example.id] for example in examples]

    def _without_name(self, cause: str) -> str:
        """A cause starts with the name of its file, which may be that of a copy in another task."""
        ends = (found.start() for found in re.finditer(": ", cause))
        named = [end for end in ends if cause[:end] in self._names or re.search(r"\.[a-zA-Z]\w{1,4}$", cause[:end])]
        return cause[named[-1] + 2 :] if named else cause

    @cached_property
    def _names(self) -> set[str]:
        return {example.media.name for example in self.task.examples}

    @cached_property
    def _fields(self) -> dict[str, str]:
        examples = self.task.examples
        if tags := [tag for tag in ("field", *self.task.report_by) if any(each.tags.get(tag) for each in examples)]:
            return {example.id: example.tags[tags[0]] or "other" for example in examples}
        counts = Counter(example.question for example in examples)
        often = sorted(text for text in counts if counts[text] >= max(LEAST_REPEATS, LEAST_SHARE * len(examples)))
        kinds = {text: f"question {number}" for number, text in enumerate(often, 1)}
        return {example.id: kinds.get(example.question, "other" if kinds else "all") for example in examples}
