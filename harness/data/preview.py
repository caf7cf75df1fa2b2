"""A task's examples as JSON values, as `harness show` prints them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from harness.core.errors import QuestionError
from harness.core.example import Failure
from harness.core.media import load_image
from harness.core.progress import progress_bar
from harness.data.loading import TaskData
from harness.data.splits import split_of


def check_images(data: TaskData) -> TaskData:
    """Decode each image once, and turn the questions on broken ones into failures, as a run would."""
    images = dict.fromkeys(example.media for example in data.examples)
    causes = {}
    with progress_bar("Checking", len(images), "image") as bar:
        for media in images:
            try:
                load_image(media)
            except QuestionError as error:
                causes[media] = str(error).removeprefix(media.name)
            bar.update()
    broken = (example for example in data.examples if example.media in causes)
    failures = [Failure(one.id, "read", one.media.name + causes[one.media]) for one in broken]
    examples = [example for example in data.examples if example.media not in causes]
    return replace(data, examples=examples, failures=[*data.failures, *failures])


def records(data: TaskData, seed: int) -> Iterator[dict[str, Any]]:
    for example in data.examples:
        yield {
            "task": data.name,
            "id": example.id,
            "group": example.group,
            "split": split_of(example.group, seed),
            "media": example.media.name,
            "question": example.question,
            "answers": list(example.answers),
            "region": example.region and list(example.region),
            "twin": example.twin,
            "tags": dict(example.tags),
            "decoding": example.decoding.model_dump(mode="json"),
            "synthetic": data.synthetic,
        }
