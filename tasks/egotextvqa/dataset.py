"""EgoTextVQA's outdoor questions, with only the videos that a limit keeps."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from datasets import Dataset
from pydantic import AliasChoices, Field

from harness.core.errors import HarnessError
from harness.core.schema import Settings
from harness.core.video import require_decoder
from harness.data import Where
from harness.data.download import WrongContentError, download_file, download_hub_files
from harness.data.splits import take_groups
from harness.tasks._benchmark import Record, find_file, folder_holding, read_records

VIDEOS = "EgoTextVQA-Outdoor"
QUESTION_FILES = ("egotextvqa_outdoor/total.json", "egotextvqa_outdoor_annotation.jsonl")


class Sources(Settings):
    questions_url: str
    repository: str
    """Of the videos. Loaded as a dataset it has no questions, so its files are fetched one by one."""
    revision: str | None = None


class VideoQuestion(Record):
    video_id: int
    question_id: float
    """Unique only within a video. 8.1 and 8.2 are one question at two times."""
    question_type: str
    question: str
    correct_answer: str
    timestamp: float = Field(validation_alias=AliasChoices("timestamp", "timestamp (s)"))

    @property
    def video(self) -> str:
        return f"{self.video_id}.mp4"

    def row(self, video: Path) -> dict[str, object]:
        return self.model_dump() | {"id": f"{self.video_id}/{self.question_id:g}", "video": str(video)}


def load(where: Where, **settings: object) -> Dataset:
    require_decoder()  # before gigabytes are downloaded
    sources = Sources.parse(settings, "dataset_kwargs")
    if where.data_dir:
        questions = read_records(_question_file(where.data_dir), VideoQuestion)
        folder = _video_folder(where.data_dir, questions)
        return Dataset.from_list([one.row(folder / one.video) for one in _within_limit(questions, where)])
    path = download_file(sources.questions_url, where.cache_dir, _check)
    questions = _within_limit(read_records(path, VideoQuestion), where)
    videos = download_hub_files(sources.repository, [f"{VIDEOS}/{one.video}" for one in questions], sources.revision)
    where.commits.update(f"{sources.repository}@{video.parents[1].name}" for video in videos)  # the cache's layout
    return Dataset.from_list([one.row(video) for one, video in zip(questions, videos, strict=True)])


def _within_limit(questions: Sequence[VideoQuestion], where: Where) -> list[VideoQuestion]:
    """The task groups by `video_id`, so the limit's choice is known before any video is fetched or hashed."""
    sizes = Counter(str(one.video_id) for one in questions if one.correct_answer.strip())
    kept = set(take_groups(sizes, where.limit, where.seed))
    return [one for one in questions if str(one.video_id) in kept or not where.limit or not sizes]


def _check(path: Path) -> None:
    try:
        read_records(path, VideoQuestion)
    except HarnessError as error:
        raise WrongContentError("it is not EgoTextVQA's list of outdoor questions") from error


def _question_file(data_dir: Path) -> Path:
    """The indoor part has a total.json too, so a bare one comes last."""
    if path := find_file(data_dir, *QUESTION_FILES) or find_file(data_dir, "total.json"):
        return path
    raise HarnessError(f"--data_dir {data_dir} must hold total.json (or {QUESTION_FILES[1]}) and {VIDEOS}/")


def _video_folder(data_dir: Path, questions: Sequence[VideoQuestion]) -> Path:
    if (data_dir / VIDEOS).is_dir():
        return data_dir / VIDEOS
    if folder := folder_holding(data_dir, {one.video for one in questions}):
        return folder
    raise HarnessError(f"{data_dir} holds none of the videos, such as {questions[0].video}; put {VIDEOS}/ there")
