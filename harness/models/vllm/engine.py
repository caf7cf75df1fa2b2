"""Feeds vLLM a batch of images at a time, and prepares the next while it works."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from harness.core.errors import QuestionError
from harness.models.chat import Chat
from harness.models.requests import ImageRequests, Outcome
from harness.models.vllm.process import Completion, EngineProcess
from harness.models.vllm.questioning import VLLMCalls
from harness.models.vllm.scene import Scene

ROUND_QUESTIONS = 256
"""The most that a killed run loses."""

Prepared = list[tuple[ImageRequests, Scene]]


class Engine:
    def __init__(self, chat: Chat, process: EngineProcess, *, takes_video: bool) -> None:
        self.chat, self.process, self.takes_video = chat, process, takes_video

    def collect(self, visits: Iterable[ImageRequests], size: int) -> Iterator[list[Outcome]]:
        remaining = iter(visits)
        with ThreadPoolExecutor(max_workers=1) as loader:
            upcoming = loader.submit(self._prepare, list(islice(remaining, size)))
            while any(prepared := upcoming.result()):
                upcoming = loader.submit(self._prepare, list(islice(remaining, size)))
                batch, unreadable = prepared
                batch, refused = self._admit(batch)
                if failed := unreadable + refused:
                    yield failed
                asked = [(scene, request) for visit, scene in batch for request in visit.requests]
                for start in range(0, len(asked), ROUND_QUESTIONS):
                    yield VLLMCalls(self.chat, self.process).run(asked[start : start + ROUND_QUESTIONS])

    def _prepare(self, visits: Sequence[ImageRequests]) -> tuple[Prepared, list[Outcome]]:
        batch: Prepared = []
        failed: list[Outcome] = []
        for visit in visits:
            try:
                batch.append((visit, Scene(self.chat, visit.media, takes_video=self.takes_video)))
            except QuestionError as error:
                failed += visit.failed(error)
        return batch, failed

    def _admit(self, batch: Prepared) -> tuple[Prepared, list[Outcome]]:
        """Keeps the images that vLLM turns into the same tokens as transformers. This also fills its caches."""
        admitted: Prepared = []
        failed: list[Outcome] = []
        try:
            trials: Sequence[Completion | None] = self.process.generate([scene.trial() for _, scene in batch])
        except QuestionError:  # it does not say which, so each is tried alone
            trials = [None] * len(batch)
        for (visit, scene), trial in zip(batch, trials, strict=True):
            try:
                scene.check_tokens(trial or self._try_alone(scene))
                admitted.append((visit, scene))
            except QuestionError as error:
                failed += visit.failed(error)
        return admitted, failed

    def _try_alone(self, scene: Scene) -> Completion:
        scene.check_room(job := scene.trial(), self.process.context)
        try:
            return self.process.generate([job])[0]
        except QuestionError as error:
            raise QuestionError(f"{scene.name}: {error}") from error
