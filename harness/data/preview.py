"""A task's examples as JSON values, as `harness show` prints them."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from harness.core.errors import QuestionError
from harness.core.example import Failure
from harness.core.media import Media, load_image
from harness.core.progress import progress_bar
from harness.core.video import load_frames
from harness.data.loading import TaskData
from harness.data.splits import assign_splits

_CHECKED_FRAMES = 32


def check_media(data: TaskData) -> TaskData:
    """Decode each image, and each video up to its last question. Questions on broken ones become failures."""
    files: dict[tuple[str, bool], set[Media]] = defaultdict(set)
    for example in data.examples:
        files[example.media.sha256, example.media.video].add(example.media)
    causes: dict[Media, str] = {}
    with progress_bar("Checking", len(files), "file") as bar:
        for moments in files.values():
            if _fault(max(moments, key=lambda media: math.inf if media.until is None else media.until)):
                causes |= {media: fault for media in moments if (fault := _fault(media))}
            bar.update()
    broken = (example for example in data.examples if example.media in causes)
    failures = [Failure(one.id, "read", one.media.name + causes[one.media]) for one in broken]
    examples = [example for example in data.examples if example.media not in causes]
    return replace(data, examples=examples, failures=[*data.failures, *failures])


def _fault(media: Media) -> str | None:
    """Without the name, as one file may have several."""
    try:
        if media.video:
            load_frames(media, _CHECKED_FRAMES, max_pixels=_CHECKED_FRAMES * 32**2)
        else:
            load_image(media)
    except QuestionError as error:
        return str(error).removeprefix(media.name)
    return None


def records(data: TaskData, seed: int) -> Iterator[dict[str, Any]]:
    [splits] = assign_splits([example.group for example in data.examples], seed)
    for example in data.examples:
        yield {
            "task": data.name,
            "id": example.id,
            "group": example.group,
            "split": splits[example.group],
            "media": example.media.name,
            "time": example.media.until,
            "question": example.question,
            "answers": list(example.answers),
            "region": example.region and list(example.region),
            "twin": example.twin,
            "structured": example.structured,
            "tags": dict(example.tags),
            "decoding": example.decoding.model_dump(mode="json"),
            "synthetic": data.synthetic,
        }
