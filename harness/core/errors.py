"""Errors that reach users as one line, without a traceback."""

import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path


class HarnessError(Exception):
    """A mistake that the user can fix. The message names the cause and the fix."""


class QuestionError(HarnessError):
    """One question cannot be read, answered or judged. It is recorded, and the run goes on."""


class CannotFitError(HarnessError):
    """The training data cannot teach a method anything. The other methods still report."""


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Refuse `purpose`, such as "reading a video", unless the top-level `modules` are installed. Imports nothing."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise HarnessError(f'{purpose} needs {", ".join(missing)}; run `pip install ".[{extra}]"` in your clone')


def unknown_name(kind: str, name: str, known: Iterable[str]) -> HarnessError:
    """The error for a name that does not exist, pointing to the nearest that does."""
    names = sorted(known)
    if near := get_close_matches(name.lower(), names, n=1, cutoff=0.5):
        return HarnessError(f"unknown {kind} {name!r}; did you mean {near[0]!r}?")
    return HarnessError(f"unknown {kind} {name!r}; choose from: {', '.join(names) or '(there are none)'}")


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Puts `place` before the message of an error in the block."""
    try:
        yield
    except HarnessError as error:
        raise HarnessError(f"{place}: {error}") from error


def out_of_memory(error: Exception) -> bool:
    """torch's allocators raise a `RuntimeError`."""
    said = any(words in str(error) for words in ("can't allocate memory", "out of memory", "ALLOC_FAILED"))
    return said or isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"


def located(error: BaseException) -> str:
    """An error in a user's code, with the last file and line of theirs that it passed through."""
    ours = (
        str(Path(__file__).parents[1]),
        *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
        "<frozen",
    )
    frames = traceback.extract_tb(error.__traceback__)
    last = ([frame for frame in frames if not frame.filename.startswith(ours)] or frames)[-1:]
    place = "".join(f" ({frame.filename}, line {frame.lineno})" for frame in last if not isinstance(error, SyntaxError))
    return f"{'' if isinstance(error, HarnessError) else f'{type(error).__name__}: '}{one_line(error)}{place}"


def one_line(error: BaseException) -> str:
    """Another library's error as a single line."""
    return " ".join(str(error).split()) or type(error).__name__
