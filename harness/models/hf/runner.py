"""The three things that the engine asks of a loaded model."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from harness.core.calls import Features
from harness.core.media import Media
from harness.models.chat import Draft, Turns
from harness.models.hf.recorder import Recorder

Scene = TypeVar("Scene")
"""An image as a runner holds it while questions are asked."""


@dataclass(frozen=True)
class Conversation(Generic[Scene]):
    scene: Scene
    turns: Turns
    reasoning: tuple[int, ...] = ()
    """Tokens that the model has written since, and that are read as part of the prompt."""


class Runner(Protocol[Scene]):
    def prepare(self, media: Media) -> Sized:
        """Decode and resize; the length is in tokens. This runs in another thread, while the model works."""

    def open(self, prepared: Sequence[Any], *, image_states: bool) -> list[Scene]:
        """`image_states` says whether a recorder will ask for the image tokens' states."""

    def rewind(self, scene: Scene) -> None:
        """Forget the conversations so far, and keep the image."""

    def boxes(self, scene: Scene) -> Features | None:
        """[image tokens, 4]: where each looks, if that is known."""

    def room(self, conversation: Conversation[Scene]) -> int:
        """How many more tokens the model's context holds."""

    def write(self, drafts: Sequence[tuple[Conversation[Scene], Draft]]) -> None:
        """Continue each conversation until its draft is done."""

    def score(self, replies: Sequence[tuple[Conversation[Scene], Sequence[int]]]) -> list[float]:
        """The log-probability that each conversation's reply opens with the given tokens."""

    def observe(self, replies: Sequence[tuple[Conversation[Scene], Sequence[int], Recorder]]) -> None:
        """Read each reply's tokens, and show its recorder the states and attention."""
