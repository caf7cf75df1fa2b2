"""The `--model_args` of a served model."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field

from harness.core.errors import HarnessError
from harness.models.sight import SightLimits

Omissible = Literal["stop", "seed", "temperature", "top_p", "frequency_penalty", "presence_penalty"]


def _split(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _in_order(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(set(names)))


class OpenAIArguments(SightLimits):
    pretrained: str = Field(min_length=1)
    """The server's name for the model."""
    base_url: str | None = Field(None, repr=False)
    revision: str | None = Field(None, coerce_numbers_to_str=True)
    """The user's label for the weights. It is not sent."""
    hosted: bool | None = None
    """Whether to keep to the fields of OpenAI's own API. By default, only at OpenAI."""
    omit: Annotated[tuple[Omissible, ...], BeforeValidator(_split), AfterValidator(_in_order)] = ()
    """Standard fields that this model refuses."""
    logprobs: bool = True
    top_logprobs: int = Field(20, ge=2, le=1000)
    concurrency: int = Field(8, ge=1, le=512)
    timeout: float = Field(180, gt=0, le=86_400)
    retries: int = Field(3, ge=0, le=100)

    @classmethod
    def read(cls, values: Mapping[str, Any]) -> Self:
        """`model=`, as lm-eval spells it, stands for `pretrained=`."""
        if "api_key" in values:
            raise HarnessError("--model_args takes no api_key; set OPENAI_API_KEY instead")
        if "model" in values and "pretrained" in values:
            raise HarnessError("--model_args: model and pretrained both name the model; keep one")
        return cls.parse({"pretrained" if key == "model" else key: values[key] for key in values}, "--model_args")
