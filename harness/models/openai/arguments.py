"""The `--model_args` of a served model, and where its server is."""

import hashlib
import json
import os
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue

from harness.core.errors import HarnessError
from harness.models.base import ImageConfig, ReasoningArguments, SystemArguments

EXAMPLE = "http://localhost:8000/v1"
OPENAI_HOST = "api.openai.com"
OWN_FIELDS = {"model", "messages", "stream", "n", "logprobs", "top_logprobs", "temperature", "seed", "stop"}
OWN_FIELDS |= {"max_tokens", "max_completion_tokens"}
"""They differ from one request to the next, or decide how the response is read."""

Omissible = Literal["stop", "seed", "temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty"]


def _split(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _in_order(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(set(names)))


def _from_json(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError("expected a JSON object, quoted for the shell") from None


JsonObject = Annotated[dict[str, JsonValue], BeforeValidator(_from_json)]


class OpenAIArguments(ImageConfig, ReasoningArguments, SystemArguments):
    pretrained: str = Field(min_length=1)
    """The server's name for the model."""
    base_url: str | None = Field(None, repr=False)
    revision: str | None = Field(None, coerce_numbers_to_str=True)
    """The user's label for the weights. It is not sent."""
    hosted: bool | None = None
    """Whether to keep to the fields of OpenAI's own API. By default, only at OpenAI."""
    omit: Annotated[tuple[Omissible, ...], BeforeValidator(_split), AfterValidator(_in_order)] = ()
    """Fields that this model refuses or ignores."""
    logprobs: bool = True
    top_logprobs: int = Field(20, ge=2, le=1000)
    reasoning_effort: str | None = Field(None, min_length=1)
    chat_template_kwargs: JsonObject = Field(default_factory=dict)
    extra_body: JsonObject = Field(default_factory=dict)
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
        arguments = cls.parse({"pretrained" if key == "model" else key: values[key] for key in values}, "--model_args")
        if taken := arguments.extra_body.keys() & OWN_FIELDS:
            raise HarnessError(f"--model_args: extra_body cannot hold {min(taken)}, which each request sets for itself")
        if not isinstance(arguments.extra_body.get("chat_template_kwargs", {}), dict):
            raise HarnessError("--model_args: the chat_template_kwargs in extra_body must be a JSON object")
        return arguments

    def further_fields(self) -> dict[str, Any]:
        """What the user adds to every request."""
        named = self.model_dump(include={"reasoning_effort", "chat_template_kwargs"}, exclude_defaults=True)
        extra: dict[str, Any] = self.extra_body
        variables = self.chat_template_kwargs | extra.get("chat_template_kwargs", {})
        return named | extra | ({"chat_template_kwargs": variables} if variables else {})


@dataclass(frozen=True)
class Address:
    url: str
    """Without login or query. It is shown on the terminal, and never in a result."""
    login: tuple[str, str] | None = field(repr=False)
    query: dict[str, str] = field(repr=False)

    @classmethod
    def parse(cls, base_url: str | None) -> Self:
        """There is no default, so images go nowhere unasked. A bad URL is not echoed, as it may hold a password."""
        source = "OPENAI_BASE_URL" if base_url is None else "base_url"
        text = (os.environ.get(source, "") if base_url is None else base_url).strip()
        if not text:
            raise HarnessError(f"name the server: add base_url={EXAMPLE} to --model_args, or set OPENAI_BASE_URL")
        try:
            return cls._split(text)
        except ValueError:
            raise HarnessError(
                f"{source} must be a URL like {EXAMPLE}, with any password in it percent-encoded"
            ) from None

    @classmethod
    def _split(cls, text: str) -> Self:
        import httpx2

        parts = urlsplit(text)
        # An @ after the host is the end of a password that an unescaped / ? or # cut short.
        cut_short = ":" in parts.netloc and "@" in parts.path + parts.query + parts.fragment
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or cut_short:
            raise ValueError
        path = parts.path.rstrip("/").removesuffix("/chat/completions")
        try:
            url = httpx2.URL(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}")
        except httpx2.InvalidURL as error:
            raise ValueError from error
        login = None if parts.username is None else (unquote(parts.username), unquote(parts.password or ""))
        return cls(str(url), login, dict(parse_qsl(parts.query, keep_blank_values=True)))

    @property
    def is_openai(self) -> bool:
        return f".{urlsplit(self.url).hostname}".endswith(f".{OPENAI_HOST}")

    @cached_property
    def label(self) -> str:
        """What results call the server. The hash is slow, since private addresses are few enough to try in turn."""
        if self.is_openai:
            return self.url
        return hashlib.scrypt(self.url.encode(), salt=b"harness server", n=2**14, r=8, p=1, dklen=6).hex()

    def secrets(self) -> set[str]:
        """The login and the query's values, in each spelling that a server may echo."""
        plain = {*(self.login or ()), *(value or name for name, value in self.query.items())}
        if self.login:
            plain.add(b64encode(":".join(self.login).encode()).decode())
        return {spelling for text in plain for spelling in (text, quote(text), quote_plus(text))}
