"""The shareable file of written questions, with what people decided about each."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, AwareDatetime, BaseModel, Field, JsonValue, ValidationError, model_validator

from harness.core.errors import HarnessError
from harness.core.example import Box
from harness.core.files import read_text
from harness.core.hashing import digest
from harness.core.schema import Settings, explain
from harness.data.questions import ImageId, Level, WriterSettings

FORMAT_VERSION = 1
MAX_BYTES = 100_000_000


class _Header(BaseModel):
    format: object = None
    format_version: object = None


class VersionedFile(Settings):
    """A JSON file that says what it is and which version of its format it follows."""

    format: str
    """Each kind of document has its name as the default."""
    format_version: int = FORMAT_VERSION

    @classmethod
    def read(cls, path: Path) -> Self:
        if path.is_file() and path.stat().st_size > MAX_BYTES:
            raise HarnessError(f"{path} is over the limit of {MAX_BYTES:,} bytes")
        text, kind = read_text(path), cls.model_fields["format"].default
        try:
            header = _Header.model_validate_json(text)
            if header.format != kind:
                raise HarnessError(f"{path} is not a {kind!r} file; its format is {header.format!r:.40}")
            if header.format_version != FORMAT_VERSION:
                raise HarnessError(
                    f"{path} has format_version {header.format_version!r:.20}, and this version of the harness "
                    f"reads only {FORMAT_VERSION}"
                )
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise HarnessError(f"{path}: {explain(error, cls)}") from error


def _filled(text: str) -> str:
    if not text.strip():
        raise ValueError("it must hold some text")
    return text.strip()


def _inside(box: Box) -> Box:
    if not (0 <= box.left < box.right <= 1 and 0 <= box.top < box.bottom <= 1):
        raise ValueError("a region is [left, top, right, bottom], in fractions of the image")
    return box


def _in_utc(time: datetime) -> datetime:
    try:
        return time.astimezone(UTC)
    except OverflowError as error:
        raise ValueError("the year is out of range") from error


Text = Annotated[str, AfterValidator(_filled)]
Time = Annotated[AwareDatetime, AfterValidator(_in_utc)]
Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Writer(WriterSettings):
    model: str | None
    """The Gemini model that was asked, or None for the rules."""
    versions: tuple[str, ...] = ()
    """The model versions that answered."""

    @property
    def status(self) -> str:
        return "model-written" if self.model else "rule-written"

    @property
    def phrase(self) -> str:
        return f"{self.status} by {self.model}" if self.model else self.status

    def identity(self) -> dict[str, JsonValue]:
        return self.model_dump(exclude={"versions"})


class QuestionText(Settings):
    question: Text
    answer: Text
    twin: Annotated[str, AfterValidator(str.strip)]
    """Empty if there is none."""

    def texts(self) -> dict[str, str]:
        return self.model_dump(include=set(QuestionText.model_fields))


class Review(Settings):
    """What a person decided."""

    decision: Literal["accept", "edit", "reject"]
    decided_at: Time
    edited: QuestionText | None = None
    replaces: tuple[Time, ...] | None = Field(None, exclude_if=lambda times: times is None)
    """The times of the reviews that its author knew of. Of those that do not say, the latest replaces the rest."""

    @property
    def outcome(self) -> tuple[str, QuestionText | None]:
        return self.decision, self.edited

    @model_validator(mode="after")
    def _check_edit(self) -> Self:
        if (self.decision == "edit") != (self.edited is not None):
            raise ValueError("`edited` belongs with the decision 'edit', and with no other")
        return self


def _standing(reviews: Sequence[Review]) -> list[Review]:
    """Those that no other replaces. The most cautious is last: a rejection, else the latest edit."""
    in_order = sorted(reviews, key=lambda review: review.decided_at)
    replaced = {time for review in reviews for time in review.replaces or () if time < review.decided_at}
    outdated = [review for review in in_order if review.replaces is None][:-1]
    standing = [review for review in in_order if review.decided_at not in replaced and review not in outdated]
    return sorted(standing, key=lambda review: ("accept", "edit", "reject").index(review.decision))


class QuestionEntry(QuestionText):
    """A question as it was written. A review never changes that."""

    id: Text
    image_id: ImageId
    image_sha256: Sha256
    region: Annotated[Box, AfterValidator(_inside)]
    level: Level
    rule: Text
    reviews: tuple[Review, ...] = ()

    @property
    def standing(self) -> list[Review]:
        return _standing(self.reviews)

    @property
    def review(self) -> Review | None:
        """The one that counts."""
        return self.standing[-1] if self.reviews else None

    @property
    def disputed(self) -> bool:
        """Whether people who did not know of each other's decisions differ."""
        return len({review.outcome for review in self.standing}) > 1

    @property
    def rejected(self) -> bool:
        return self.review is not None and self.review.decision == "reject"

    @property
    def wording(self) -> QuestionText:
        """A rejection keeps the edit that came before it."""
        kept = _standing([review for review in self.reviews if review.decision != "reject"])
        return (kept[-1].edited if kept else None) or self

    def with_review(self, review: Review) -> Self:
        """It keeps all its reviews, so the order in which they come, or how often, changes nothing."""
        if any((known.decided_at, known.outcome) == (review.decided_at, review.outcome) for known in self.reviews):
            return self
        reviews = [*self.reviews, review.model_copy(update={"replaces": review.replaces or ()})]
        reviews.sort(key=lambda one: (one.decided_at, one.model_dump_json()))
        return self.model_copy(update={"reviews": tuple(reviews)})


class QuestionFile(VersionedFile):
    format: str = "harness-questions"
    dataset: str
    license: str
    citation: str = ""
    writer: Writer
    questions: tuple[QuestionEntry, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _check_ids(self) -> Self:
        [(name, count)] = Counter(entry.id for entry in self.questions).most_common(1)
        if count > 1:
            raise ValueError(f"{count} questions share the id {name!r}")
        return self

    @property
    def kept(self) -> list[QuestionEntry]:
        return [entry for entry in self.questions if not entry.rejected]

    @property
    def phrase(self) -> str:
        """For a table's heading."""
        kept = self.kept
        reviewed = sum(entry.review is not None for entry in kept)
        if not reviewed:
            return self.writer.phrase
        if reviewed == len(kept):
            return f"reviewed (first {self.writer.phrase})"
        return f"{self.writer.phrase} ({reviewed:,} of {len(kept):,} reviewed)"

    def fingerprint(self, entry: QuestionEntry) -> str:
        """Ties a decision to the very question that it was about, however the file grows."""
        return digest(self.writer.identity(), entry.model_dump(mode="json", exclude={"reviews"}))[:32]

    def check_answers_fit(self, settings: WriterSettings) -> None:
        for entry in self.kept:
            if not settings.fits(entry.wording.answer):
                raise HarnessError(
                    f"the answer to {entry.id!r} is longer than max_answer_bytes ({settings.max_answer_bytes}), "
                    "so a reply might be cut short; shorten it or reject the question"
                )
