"""The static review page. It holds every question as data and shows one image at a time."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from harness.data.questions.documents import FORMAT_VERSION
from harness.data.questions.question_file import Entry, QuestionFile
from harness.synthesis.decisions import Decisions


def image_name(entry: Entry) -> str:
    """Where the page looks for an image, relative to itself."""
    return f"images/{entry.image_sha256[:32]}.jpg"


def render_page(file: QuestionFile) -> str:
    data = {
        "header": {"format": Decisions.model_fields["format"].default, "format_version": FORMAT_VERSION},
        "status": file.writer.status,
        "maxAnswerBytes": file.writer.max_answer_bytes,
        "questions": [_shown(file, entry) for entry in file.questions],
    }
    environment = Environment(loader=PackageLoader("harness.synthesis"), autoescape=True, undefined=StrictUndefined)
    return environment.get_template("review.html").render(file=file, data=data)


def _shown(file: QuestionFile, entry: Entry) -> dict[str, object]:
    return entry.model_dump(mode="json", exclude={"reviews", "image_sha256", "image_id", "rule"}) | {
        "fingerprint": file.fingerprint(entry),
        "image": image_name(entry),
        "review": entry.review and entry.review.model_dump(mode="json"),
    }
