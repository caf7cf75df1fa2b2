"""InfographicVQA's validation rows in the Hub's columns, from the Hub or from the competition's files."""

from datasets import Dataset

from harness.data import Where
from harness.tasks._benchmark import Hub, Record, find_file, read_records, with_images


class InfographicQuestion(Record):
    questionId: str
    image_local_name: str
    question: str
    answers: list[str]
    image_url: str = ""


def load(where: Where, **settings: object) -> Dataset:
    hub = Hub.parse(settings, "dataset_kwargs")
    if not (where.data_dir and (path := find_file(where.data_dir, "infographic*_val_v1.0*.json"))):
        rows = hub.rows(where, "infographicsVQA_val_v1.0_withQT.json with the folder of images")
        return rows.select_columns([name for name in rows.column_names if name != "ocr"])  # large, and not used
    questions = read_records(path, InfographicQuestion)
    names = [question.image_local_name for question in questions]
    return with_images(questions, names, where.data_dir, "the competition's images")
