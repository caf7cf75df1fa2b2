"""SP-DocVQA's validation rows in the Hub's columns, from the Hub or from the competition's files."""

from datasets import Dataset

from harness.data import Where
from harness.tasks._benchmark import Hub, Record, find_file, read_records, with_images


class PageQuestion(Record):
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
    questions = read_records(path, PageQuestion)
    return with_images(questions, [one.image for one in questions], where.data_dir, "the competition's images")


def with_pages(rows: Dataset) -> Dataset:
    """Each row of the Hub's copy embeds its own image, so the page's name is what ties its questions together."""
    pages = zip(rows["ucsf_document_id"], rows["ucsf_document_page_no"], strict=True)
    return rows.add_column("page", [f"{document}_{number}" if document else "" for document, number in pages])
