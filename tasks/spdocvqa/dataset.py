"""SP-DocVQA's validation rows in the Hub's columns, from the Hub or from the competition's files."""

from datasets import Dataset

from harness.data import Where
from harness.tasks._hub import Hub
from harness.tasks._own_files import Record, find_file, locate_images, read_records


class Question(Record):
    questionId: str
    image: str
    question: str
    answers: list[str]
    ucsf_document_id: str
    ucsf_document_page_no: str


def load(where: Where, **settings: object) -> Dataset:
    hub = Hub.parse(settings, "dataset_kwargs")
    if not (where.data_dir and (path := find_file(where.data_dir, "val_v1.0*.json"))):
        return hub.rows(where, "val_v1.0_withQT.json (or val_v1.0.json) with the folder of pages")
    questions = read_records(path, Question)
    images = locate_images(where.data_dir, [question.image for question in questions], "the competition's images")
    rows = [question.model_dump(exclude={"image"}) for question in questions]
    return Dataset.from_list(rows).add_column("image", images)


def with_pages(rows: Dataset) -> Dataset:
    """Each row of the Hub's copy embeds its own image, so the page's name is what ties its questions together."""
    pages = zip(rows["ucsf_document_id"], rows["ucsf_document_page_no"], strict=True)
    return rows.add_column("page", [f"{document}_{number}" if document else "" for document, number in pages])
