"""Strict validation of settings that users type, with one-line errors."""

from collections.abc import Iterator, Mapping
from typing import Any, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from harness.core.errors import HarnessError, unknown_name


class Settings(BaseModel):
    """Immutable settings that refuse unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any], where: str) -> Self:
        """Validate `values`. `where` names the file or flag that they came from."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise HarnessError(f"{where}: {explain(error, cls)}") from error


def explain(error: ValidationError, model: type[BaseModel]) -> str:
    """The most telling problem. A misspelt key comes first, since it also leaves a key missing."""
    problem = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
    path = [str(part) for part in problem["loc"]]
    if problem["type"] == "extra_forbidden":
        return str(unknown_name("key", path[-1], _keys_at(model, path[:-1])))
    if problem["type"] == "missing":
        return f"the key {'.'.join(path)!r} is missing"
    message = problem["msg"].removeprefix("Value error, ")
    return f"{'.'.join(path)}: {message}, not {problem['input']!r:.60}" if path else message


def _keys_at(model: type[BaseModel], path: list[str]) -> list[str]:
    for part in path:
        if part in model.model_fields:
            model = next(_models_in(model.model_fields[part].annotation), model)
    return list(model.model_fields)


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
