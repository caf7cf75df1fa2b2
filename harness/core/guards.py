"""Catches the mistakes in a plugin's kind of evidence, and tells each in one line."""

import functools
import inspect
import traceback
from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from harness.core.calls import LayerAttention, LayerStates
from harness.core.errors import HarnessError, one_line, out_of_memory
from harness.core.example import Prompt

PASS_HOOKS = ("states", "image_states", "attention", "logits")
HOOKS = (*PASS_HOOKS, "finish", "compute", "image", "prompt", "tool_version", "synthetic", "encode", "decode")
"""The methods that a plugin writes."""
IN_KEYS = ("kind", "version", "code", "tool")
"""What a need's identity holds beside its settings."""


@functools.cache
def check_class(kind: type) -> None:
    """Python would let most of these slips pass, and a setting would then be ignored."""
    for name in sorted(getattr(kind, "__abstractmethods__", ())):
        raise HarnessError(f"{kind.__name__} must define `{name}`")
    for each in filter(is_dataclass, kind.__mro__):
        declared, settings = inspect.get_annotations(each), {own.name for own in fields(each)}
        has_settings = "__init__" in vars(each) or any("ClassVar" not in str(own) for own in declared.values())
        if has_settings and "__dataclass_fields__" not in vars(each):
            raise HarnessError(f"{each.__name__} has settings, so put @dataclass(frozen=True) above it")
        methods = {name for base in each.__bases__ for name, _ in inspect.getmembers(base, inspect.isfunction)}
        for name in sorted(settings & {*methods, *IN_KEYS}):
            raise HarnessError(f"{each.__name__} cannot have a setting named {name!r}, which the harness uses")
        for name in sorted(settings & vars(each).keys() - declared.keys()):
            raise HarnessError(f"{each.__name__}.{name} is a setting, so give it a type, as in `{name}: TYPE = …`")


def guard_hooks(kind: type) -> None:
    for name in HOOKS:
        if inspect.isfunction(hook := vars(kind).get(name)):
            setattr(kind, name, _guarded(name, hook))


def _guarded(name: str, hook: Callable[..., Any]) -> Callable[..., Any]:
    """A plugin's hook gets copies of the tensors, which other needs share, and its bugs are told in one line."""

    @functools.wraps(hook)
    def guarded(self: Any, *arguments: Any, **named: Any) -> Any:
        try:
            value = hook(self, *map(_copied, arguments), **named)
        except Exception as error:
            if isinstance(error, HarnessError) or out_of_memory(error):  # a smaller batch may fit
                raise
            frames = traceback.extract_tb(error.__traceback__)
            last = [frame for frame in frames if frame.filename == hook.__code__.co_filename][-1:]
            place = "".join(f" ({Path(frame.filename).name}, line {frame.lineno})" for frame in last)
            raise HarnessError(f"{self.kind}.{name} raised {type(error).__name__}: {one_line(error)}{place}") from error
        if wanted := _wrong_result(name, value, arguments):
            raise HarnessError(f"{self.kind}.{name} must return {wanted}")
        return value

    return guarded


def _copied(argument: Any) -> Any:
    if isinstance(argument, LayerStates | LayerAttention):
        return type(argument)(*map(_copied, argument))
    return argument.clone() if _is_tensor(argument) else argument


def _is_tensor(value: Any) -> bool:
    return hasattr(value, "__torch_function__")  # torch takes seconds to import


def _wrong_result(hook: str, value: Any, arguments: Sequence[Any]) -> str | None:
    """What the hook should have returned, if it is something else."""
    if value is None and hook in ("states", "attention"):
        return None
    if hook in PASS_HOOKS and not _is_tensor(value):
        return f"a tensor, not {type(value).__name__}"
    if hook == "logits" and arguments and value.shape[:1] != arguments[0].shape[:1]:
        return f"a row for each token, not the shape {list(value.shape)}"
    wanted = {"image": Image.Image, "prompt": Prompt}.get(hook, object)
    return None if isinstance(value, wanted) else f"the changed {wanted.__name__}, not {type(value).__name__}"
