"""One row per question about HierText's test set."""

from pathlib import Path

from datasets import Dataset

from harness.core.errors import HarnessError
from harness.core.progress import log, progress_bar
from harness.data import Where
from harness.data.questions import Annotation, RuleWriter
from harness.tasks.hiertext.files import downloaded_copy, local_copy

REPOSITORY = "https://raw.githubusercontent.com/google-research-datasets/hiertext"
COMMIT = "70b6620b2b112597d8219e11eee9773a1403827c"


class Options(RuleWriter):
    annotations_url: str = f"{REPOSITORY}/{COMMIT}/gt/test.jsonl.gz"
    images_url: str = "https://open-images-dataset.s3.amazonaws.com/ocr/test.tgz"


def load(where: Where, **settings: object) -> Dataset:
    options = Options.parse(settings, "dataset_kwargs")
    if where.data_dir is None:
        annotations, images = downloaded_copy(options.annotations_url, options.images_url, where.cache_dir)
    else:
        annotations, images = local_copy(where.data_dir)
    rows = []
    with progress_bar("Writing questions", len(annotations), "image") as bar:
        for annotation in annotations:
            rows += _rows(annotation, images, options)
            bar.update()
    if not rows:
        raise HarnessError("no annotated text is legible and distinct enough to ask about")
    used = len({row["image"] for row in rows})
    log.info("hiertext: %d rule-written questions about %d of %d images", len(rows), used, len(annotations))
    return Dataset.from_list(rows)


def _rows(annotation: Annotation, images: Path, writer: RuleWriter) -> list[dict[str, object]]:
    return [
        {
            "id": f"{annotation.image_id}/{question.rule}",
            "image": str(images.absolute() / f"{annotation.image_id}.jpg"),
            "question": question.text,
            "answer": question.answer,
            "region": list(question.region),
            "twin": question.twin,
            "level": question.level,
            "rule": question.rule,
        }
        for question in writer.write(annotation)
    ]
