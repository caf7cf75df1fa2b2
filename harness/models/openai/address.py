"""Where the server is, split into what may be shown, what may be published and what is secret."""

import hashlib
import os
from base64 import b64encode
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit

from harness.core.errors import HarnessError

EXAMPLE = "http://localhost:8000/v1"
OPENAI_HOST = "api.openai.com"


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
