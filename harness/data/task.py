"""The schema of a task file."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AliasChoices,
    BeforeValidator,
    Field,
    JsonValue,
    PlainSerializer,
    PlainValidator,
    field_validator,
    model_validator,
)

from harness.core.dates import DateOrder
from harness.core.errors import unknown_name
from harness.core.example import MAX_NEW_TOKENS, Decoding
from harness.core.hashing import digest
from harness.core.schema import Settings
from harness.data.yaml_file import BUILT_IN_TASKS, Function

_GREEDY = {"do_sample": False, "temperature": 0, "top_p": 1, "num_beams": 1}


def _name(value: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", value):
        raise ValueError("a name holds only letters, digits, '_', '-' and '.'")
    return value


def _function(value: object) -> Function:
    if not isinstance(value, Function):
        raise ValueError("write `!function module.name`")
    return value


def _field(value: object) -> str | Function:
    if not isinstance(value, str | Function):
        raise ValueError("write a column's name, a template in quotes or `!function module.name`")
    return value


Name = Annotated[str, AfterValidator(_name)]
_ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Texts = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], _ONE_OR_MANY]
Order = Annotated[DateOrder, BeforeValidator(lambda value: str(value).lower())]
Hook = Annotated[Function, PlainValidator(_function), PlainSerializer(str, return_type=str)]
DocField = Annotated[str | Function, PlainValidator(_field), PlainSerializer(str, return_type=str)]


class GenerationKwargs(Settings):
    """lm-eval's `generation_kwargs`, as far as they describe greedy decoding."""

    max_new_tokens: int | None = Field(
        None, ge=1, le=MAX_NEW_TOKENS, validation_alias=AliasChoices("max_new_tokens", "max_gen_toks")
    )
    until: Texts | None = None
    do_sample: bool = False
    temperature: float = 0
    top_p: float = 1
    num_beams: int = 1

    @field_validator(*_GREEDY)
    @classmethod
    def _refuse_sampling(cls, value: float, info: Any) -> float:
        if value != (greedy := _GREEDY[info.field_name]):
            raise ValueError(
                "answers are always greedy (a method that samples has its own temperature), "
                f"so leave this out or make it {str(greedy).lower()}"
            )
        return value

    def chosen(self) -> dict[str, Any]:
        """The fields of `Decoding` that were given."""
        return self.model_dump(mode="json", include=set(Decoding.model_fields), exclude_none=True)


class Metadata(Settings):
    version: str = Field("0", coerce_numbers_to_str=True)


class Names(Settings):
    task: Name
    aliases: Annotated[tuple[Name, ...], _ONE_OR_MANY] = ()


class Definition(Names):
    """The keys of a task file. docs/tasks.md describes each."""

    description: str = ""
    include: None = Field(None, exclude=True)
    """Already merged in. It is a field so that a misspelling finds it."""

    dataset_path: str | None = None
    dataset_name: str | None = None
    dataset_kwargs: dict[str, JsonValue] = {}
    test_split: Texts = ()
    custom_dataset: Hook | None = None
    takes_questions: bool = False
    """Whether `custom_dataset` reads `where.questions`."""
    dataset_columns: Texts = ()
    process_docs: Hook | None = None

    doc_to_id: DocField | None = None
    doc_to_visual: DocField
    doc_to_time: DocField | None = None
    doc_to_text: DocField
    doc_to_target: DocField
    doc_to_region: DocField | None = None
    doc_to_words: DocField | None = None
    doc_to_twin: DocField | None = None
    doc_to_max_new_tokens: DocField | None = None
    doc_to_structured: DocField | None = None
    post_prompt: str = ""
    tags: Texts = ()
    report_by: Texts = ()
    group_by: str | None = None
    stratify_by: str | None = None

    output_type: Literal["generate_until"] = "generate_until"
    generation_kwargs: GenerationKwargs = Field(default_factory=GenerationKwargs)
    scorer: str = "exact"
    scorer_columns: Texts = ()
    date_order: Order | None = None
    synthetic: bool = False
    license: str = ""
    citation: str = ""
    metadata: Metadata = Field(default_factory=Metadata)

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.custom_dataset and (self.dataset_path or self.dataset_name or self.test_split):
            raise ValueError(
                "custom_dataset loads the rows itself; remove dataset_path, dataset_name and test_split, "
                "and pass it what it needs in dataset_kwargs"
            )
        return self

    @model_validator(mode="after")
    def _check_report_by(self) -> Self:
        for name in self.report_by:
            if name not in self.tags:
                raise ValueError(f"report_by takes names from tags: {unknown_name('tag', name, self.tags)}")
        return self

    def digest(self) -> str:
        """Of all that shapes the examples. Prose, and where the files are installed, play no part."""
        prose = {"aliases", "description", "license", "citation", "dataset_columns", "takes_questions"}
        return digest(self.model_dump(mode="json", exclude=prose, exclude_defaults=True))


class Group(Settings):
    """The keys of a group file."""

    group: Name
    description: str = ""
    task: Annotated[Texts, Field(min_length=1)]


@dataclass(frozen=True)
class Task:
    """A task file that has been validated, or a user's table. None of its data or code has been loaded."""

    path: Path
    definition: Definition
    is_table: bool = False

    @property
    def name(self) -> str:
        return self.definition.task

    @property
    def scorer(self) -> str:
        return self.definition.scorer

    @property
    def public(self) -> bool:
        """Whether this is a published benchmark's own file. A user's file is not, whatever it includes."""
        return self.path.is_relative_to(BUILT_IN_TASKS) and not self.definition.synthetic and not self.is_table
