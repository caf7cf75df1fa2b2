"""What a bundle says beside its evidence. It is a zip file of `manifest.json`, and `evidence/KEY` for each entry."""

from dataclasses import fields
from typing import Any, Self

from harness.core.cost import subject
from harness.core.evidence import Need
from harness.core.example import Box, Decoding, Example, Failure, Split, Word
from harness.core.hashing import digest, unit_hash
from harness.core.media import Fixed, Media
from harness.core.schema import Settings

BUNDLE_FORMAT = 2
MANIFEST = "manifest.json"
EVIDENCE = "evidence/"


class Absent(Fixed):
    def open(self) -> Any:
        raise FileNotFoundError(0, "a bundle holds no images")


class StoredMedia(Settings):
    name: str
    sha256: str
    video: bool
    until: float | None
    page: int | None = None
    loader: int = 1


class StoredExample(Settings):
    id: str
    group: str
    media: StoredMedia
    question: str
    answers: tuple[str, ...]
    decoding: Decoding
    region: Box | None
    words: tuple[Word, ...]
    twin: str | None
    structured: bool
    columns: dict[str, Any]
    tags: dict[str, str]
    instruction: str
    opening: str

    @classmethod
    def of(cls, example: Example) -> Self:
        values = {field.name: getattr(example, field.name) for field in fields(example)}
        return cls(**values | {"media": {name: getattr(example.media, name) for name in StoredMedia.model_fields}})

    def example(self) -> Example:
        values: dict[str, Any] = dict(self) | {"media": Media(**dict(self.media), source=Absent())}
        return Example(**values)


class StoredLabels(Settings):
    """Each step's outputs, by `labelling_key`."""

    identity: dict[str, Any]
    description: str
    extracted: dict[str, str | Failure]
    labels: dict[str, float | Failure]
    with_boxes: list[str]
    """The ids of the questions whose replies hold boxes."""


class StoredTask(Settings):
    about: dict[str, Any]
    """The other fields of `TaskData`."""
    examples: list[StoredExample]
    failures: list[Failure]
    labels: StoredLabels
    splits: list[dict[str, Split]]


class StoredModel(Settings):
    name: str
    settings: dict[str, Any]
    flags: dict[str, Any]
    reads_words: bool
    continues_replies: bool
    stages: dict[str, dict[str, Any]]
    """For each need that the bundle serves, by `need_key`: the settings of the backend that collected it."""
    errors: dict[str, str]
    """Why the model did not answer, by the digest of the prompt."""
    box_frames: dict[str, tuple[int, int]]
    """By the digest of the media."""


class Manifest(Settings):
    format: int = BUNDLE_FORMAT
    config: dict[str, Any]
    model: StoredModel
    tasks: dict[str, StoredTask]


def migrate(manifest: dict[str, Any]) -> None:
    """Format 1 did not list the splits that its adapters were trained on. They came from a hash of each group."""
    if manifest["format"] == 1:
        seed, folds = manifest["config"].get("seed", 0), manifest["config"].get("folds", 1)
        for task in manifest["tasks"].values():
            places = {each["group"]: unit_hash("split", seed, each["group"]) for each in task["examples"]}
            arcs = 5 if folds == 1 else folds
            task["splits"] = [
                {group: _split_at((place * arcs - fold) % arcs, arcs) for group, place in places.items()}
                for fold in range(folds)
            ]


def _split_at(place: float, arcs: int) -> Split:
    return "test" if place < 1 else "validation" if place - 1 < (arcs - 1) / 4 else "train"


def need_key(need: Need[Any]) -> str:
    """It is the same whatever the adapter."""
    return digest(subject(need).identity() | {"adapter": None})[:24]


def labelling_key(example: Example, text: str) -> str:
    return digest(example.id, example.question, text)[:24]
