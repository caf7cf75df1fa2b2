"""HierText's test set in its official layout, from a local folder or the download."""

import gzip
import zlib
from collections import Counter
from functools import partial
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from harness.core.errors import HarnessError, one_line
from harness.core.media import Media
from harness.data import Where
from harness.data.download import WrongContentError, download_archive, download_file
from harness.data.questions import Annotation, RuleWriter

REPOSITORY = "https://raw.githubusercontent.com/google-research-datasets/hiertext"
COMMIT = "70b6620b2b112597d8219e11eee9773a1403827c"

GROUND_TRUTH_NAMES = ("test.jsonl.gz", "gt/test.jsonl.gz", "test.jsonl", "gt/test.jsonl")


class Options(RuleWriter):
    """The task's `dataset_kwargs`."""

    annotations_url: str = f"{REPOSITORY}/{COMMIT}/gt/test.jsonl.gz"
    images_url: str = "https://open-images-dataset.s3.amazonaws.com/ocr/test.tgz"


class GroundTruth(BaseModel):
    """The whole file is one JSON document, whatever its suffix says."""

    annotations: list[Annotation] = Field(min_length=1)


def annotated_images(where: Where, options: Options) -> tuple[list[Annotation], Path]:
    """The annotations, and the folder of images."""
    if where.data_dir:
        return _local_copy(where.data_dir)
    return _downloaded_copy(options.annotations_url, options.images_url, where.cache_dir)


def image_path(images: Path, image_id: str) -> Path:
    return images.absolute() / f"{image_id}.jpg"


def open_image(images: Path, image_id: str) -> Media:
    path = image_path(images, image_id)
    return Media.of(path.name, path)


def _local_copy(data_dir: Path) -> tuple[list[Annotation], Path]:
    path = next((data_dir / name for name in GROUND_TRUTH_NAMES if (data_dir / name).is_file()), None)
    if path is None or not (data_dir / "test").is_dir():
        raise HarnessError(
            f"{data_dir} has no {'folder test/' if path else 'test.jsonl.gz'}; --data_dir must be "
            "the folder that holds test.jsonl.gz (or gt/test.jsonl.gz) and test/, unpacked from test.tgz"
        )
    try:
        return _read(path, gzipped=path.suffix == ".gz"), data_dir / "test"
    except WrongContentError as error:
        raise HarnessError(f"{path}: {error}; it should be ground truth in HierText's format") from error


def _downloaded_copy(annotations_url: str, images_url: str, cache_dir: Path) -> tuple[list[Annotation], Path]:
    path = download_file(annotations_url, cache_dir, check=_read)
    try:
        annotations = _read(path)
    except WrongContentError as error:
        raise HarnessError(f"{path}: {error}; delete it, and the next run downloads it again") from error
    find_images = partial(_image_folder, {f"{annotation.image_id}.jpg" for annotation in annotations})
    unpacked = download_archive(images_url, cache_dir, check=find_images)
    try:
        return annotations, find_images(unpacked)
    except WrongContentError as error:
        raise HarnessError(f"{unpacked}: {error}; delete it, and the next run downloads it again") from error


def _image_folder(names: set[str], root: Path) -> Path:
    for path in sorted(root.rglob("*.jpg")):
        if path.name in names:
            return path.parent
    raise WrongContentError("it holds none of the annotated images")


def _read(path: Path, gzipped: bool = True) -> list[Annotation]:
    try:
        with (gzip.open if gzipped else open)(path, "rt", encoding="utf-8-sig") as file:
            annotations = GroundTruth.model_validate_json(file.read()).annotations
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise WrongContentError(f"not a whole gzip file ({one_line(error)})") from error
    except (OSError, UnicodeDecodeError) as error:
        raise WrongContentError(one_line(error)) from error
    except ValidationError as error:
        raise WrongContentError(_first_problem(error)) from error
    [(image_id, count)] = Counter(annotation.image_id for annotation in annotations).most_common(1)
    if count > 1:
        raise WrongContentError(f"the image_id {image_id!r} is annotated {count} times")
    return annotations


def _first_problem(error: ValidationError) -> str:
    problem = error.errors(include_input=False)[0]
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"])[1:]
    if problem["type"] == "missing":
        return f"{place} is missing"
    return f"{place}: {problem['msg']}" if place else f"not one JSON object ({problem['msg']})"
