"""The name of each stored value: a hash of all that can change it."""

from dataclasses import dataclass, field
from typing import Any

from harness.core.candidates import ForcedState, WordDistances
from harness.core.cost import CostOf
from harness.core.evidence import GREEDY, Need, Reply
from harness.core.example import Prompt
from harness.core.hashing import digest
from harness.core.tuning import Course
from harness.models import Backend


def renewed_key(key: str) -> str:
    return digest(key, "after reasoning")


@dataclass(frozen=True)
class Keys:
    backend: Backend
    seed: int
    renewed: dict[Prompt, bool] = field(default_factory=dict)
    """Whether a prompt's evidence has new keys, as what is under the plain ones took reasoning for the answer."""
    _kinds: dict[tuple[Need[Any], bool], str] = field(default_factory=dict)

    def of(self, prompt: Prompt, need: Need[Any], reply: Reply | None = None) -> str:
        """It covers even the reply that the value describes."""
        described = (reply.text, reply.tokens) if need.about_answer and reply else None
        words = (prompt.words, prompt.instruction) if self.backend.reads_words else None
        key = digest(self._kind(need, video=prompt.media.video), prompt.identity(), words, described)
        if described and reply and reply.reasoning:
            key = digest(key, reply.reasoning)
        return renewed_key(key) if self.renewed.get(prompt) else key

    def of_adapter(self, course: Course) -> str:
        video = any(lesson.prompt.media.video for lesson in (*course.train, *course.validation))
        return digest("adapter", self._kind(course.need, video=video), course.identity())

    def source(self, need: Need[Any]) -> Need[Any]:
        """The need whose stored values serve this one."""
        return CostOf(self.source(need.need)) if isinstance(need, CostOf) else self.backend.source(need)

    def _kind(self, need: Need[Any], *, video: bool) -> str:
        if isinstance(need, ForcedState | WordDistances):  # each is asked of one question
            return digest(self._kind(GREEDY, video=video), need.identity())
        if (need, video) not in self._kinds:
            source = self.source(need)
            settings = {
                name: value for name, value in self.backend.stage(source).settings().items() if video or name != "video"
            }
            self._kinds[need, video] = digest(settings, source.identity(), self.seed if source.seeded else None)
        return self._kinds[need, video]
