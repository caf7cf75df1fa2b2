"""The driver's account of one Ray task: which images are done, which are out, and which kill workers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from math import ceil

from harness.core.errors import HarnessError, QuestionError
from harness.core.media import InMemory, Media
from harness.core.progress import log
from harness.models import ImageRequests, Outcome, Request

SHARD_IMAGES = 64
PARCEL_BYTES = 256 << 20
LOAD_ATTEMPTS = 3
ATTEMPTS_ALONE = 2


class Shard:
    """Ray gives a dead worker's shard to a new one, without limit. The limits are here."""

    def __init__(self, visits: Sequence[ImageRequests]) -> None:
        self._waiting = {visit.media: {request: request for request in visit.requests} for visit in visits}
        self._lent: list[Media] = []
        self._deaths: Counter[Media] = Counter()
        self._loads = 0

    def begin(self) -> None:
        """A worker has taken the shard, and loads the model unless it has done so."""
        if self._loads == LOAD_ATTEMPTS:
            raise HarnessError(
                f"a worker died {LOAD_ATTEMPTS} times while it loaded the model, perhaps for lack of memory; "
                "try fewer --workers"
            )
        self._loads += 1

    def lend(self) -> tuple[list[ImageRequests], list[Outcome]]:
        """The next visits with their bytes, none when all are done, and the failures that were met on the way."""
        self._loads = 0
        failed = self._count_deaths()
        parcel: list[ImageRequests] = []
        files: dict[str, InMemory] = {}
        for media in list(self._waiting):
            try:
                source = files[media.sha256] = files.get(media.sha256) or InMemory(media.read_bytes())
            except QuestionError as error:
                failed += self._give_up(media, str(error))
                continue
            shipped = replace(media, source=source)
            parcel.append(ImageRequests(shipped, [with_media(request, shipped) for request in self._waiting[media]]))
            # Suspects are always first in line, so each goes alone.
            if self._deaths[media] or sum(len(file.content) for file in files.values()) >= PARCEL_BYTES:
                break
        self._lent = [visit.media for visit in parcel]
        return parcel, failed

    def settle(self, outcomes: Sequence[Outcome]) -> list[Outcome]:
        """The outcomes that are new, each with the driver's own request."""
        new = []
        for outcome in outcomes:
            media = outcome.request.prompt.media
            if request := self._waiting.get(media, {}).pop(outcome.request, None):
                new.append(replace(outcome, request=request))
                if not self._waiting[media]:
                    del self._waiting[media]
        return new

    def _count_deaths(self) -> list[Outcome]:
        """What is lent and unanswered when a worker asks for more went down with the worker before it."""
        lost = [media for media in self._lent if media in self._waiting]
        if not lost:
            return []
        self._deaths.update(lost)
        if self._deaths[lost[0]] <= ATTEMPTS_ALONE:
            log.warning("A worker died; its %d unfinished input(s) are tried again, one at a time", len(lost))
            return []
        [media] = lost
        cause = f"{media.name}: its worker died on it alone, {ATTEMPTS_ALONE} times (a crash, or out of memory)"
        return self._give_up(media, cause)

    def _give_up(self, media: Media, cause: str) -> list[Outcome]:
        return [Outcome(request, error=cause) for request in self._waiting.pop(media)]


def make_shards(visits: Sequence[ImageRequests], workers: int, batch_size: int | str) -> list[Shard]:
    """Near-equal runs of images, as many for each worker."""
    most = max(SHARD_IMAGES, batch_size) if isinstance(batch_size, int) else SHARD_IMAGES
    count = min(len(visits), workers * ceil(len(visits) / (workers * most)))
    return [Shard(visits[index * len(visits) // count : (index + 1) * len(visits) // count]) for index in range(count)]


def with_media(request: Request, media: Media) -> Request:
    """An equal request, whose bytes come from elsewhere."""
    return replace(request, prompt=replace(request.prompt, media=media))
