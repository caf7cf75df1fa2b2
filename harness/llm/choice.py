"""What a user chooses about Gemini, and the one place that decides whether data may go to it."""

import re
from pathlib import Path
from typing import Literal, get_args

from pydantic import field_validator

from harness.core.schema import Settings
from harness.llm.gemini import Gemini
from harness.llm.key import find_key

Role = Literal["questions", "extract", "judge"]
ROLES: tuple[Role, ...] = get_args(Role)
DEFAULT_MODEL = "gemini-3.8-flash"


class GeminiChoice(Settings):
    gemini: tuple[Role, ...] | None = None
    """The roles that Gemini plays. Unset, it plays all of them on public data, if there is a key."""
    gemini_model: str = DEFAULT_MODEL

    def gemini_for(self, role: Role, *, public: bool, cache_dir: Path) -> Gemini | None:
        """A client, or `None` where the role falls to its local stand-in."""
        wanted = public and bool(find_key()) if self.gemini is None else role in self.gemini
        return Gemini(self.gemini_model, cache_dir) if wanted else None

    @field_validator("gemini", mode="before")
    @classmethod
    def _read_roles(cls, value: object) -> tuple[Role, ...] | None:
        if value is None:
            return None
        parts = value if isinstance(value, list | tuple) else [value]
        names = {name.strip().lower() for part in parts for name in str(part).split(",") if name.strip()}
        if not parts or names == {"none"}:
            return ()
        if not names or not names <= {*ROLES, "all"}:
            raise ValueError(f"expected all, none, or some of {', '.join(ROLES)}")
        return tuple(role for role in ROLES if names & {role, "all"})

    @field_validator("gemini_model")
    @classmethod
    def _check_model(cls, value: str) -> str:
        name = value.strip().removeprefix("models/")
        if not re.fullmatch(r"\w+(?:[.-]\w+)*", name, re.ASCII):
            raise ValueError(f"expected a name such as {DEFAULT_MODEL}")
        return name
