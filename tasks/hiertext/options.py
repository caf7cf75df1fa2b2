"""The task's `dataset_kwargs`."""

from harness.data.questions import RuleWriter

REPOSITORY = "https://raw.githubusercontent.com/google-research-datasets/hiertext"
COMMIT = "70b6620b2b112597d8219e11eee9773a1403827c"


class Options(RuleWriter):
    annotations_url: str = f"{REPOSITORY}/{COMMIT}/gt/test.jsonl.gz"
    images_url: str = "https://open-images-dataset.s3.amazonaws.com/ocr/test.tgz"
