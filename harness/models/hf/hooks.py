"""Ways to look inside a transformers model that leave it unchanged afterwards."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


@contextmanager
def block_outputs(blocks: Sequence[nn.Module], see: Callable[[int, Tensor], None]) -> Iterator[None]:
    """Call `see(layer, states)` after each block. Unlike `hidden_states`, the last has met no final norm."""

    def hook(layer: int, _block: nn.Module, _inputs: object, output: Tensor | tuple[Tensor, ...]) -> None:
        see(layer, (output[0] if isinstance(output, tuple) else output)[0])

    with ExitStack() as stack:
        for layer, block in enumerate(blocks):
            stack.enter_context(block.register_forward_hook(partial(hook, layer)))
        yield


class _Reached(Exception):
    """Carries a module's arguments out of the forward pass."""


def arguments_reaching(inner: nn.Module, call: Callable[[], object]) -> dict[str, Any]:
    """Run `call` only as far as `inner`, and return the keyword arguments that it was about to get."""

    def stop(_module: nn.Module, _args: object, kwargs: dict[str, Any]) -> None:
        raise _Reached(kwargs)

    with inner.register_forward_pre_hook(stop, with_kwargs=True):
        try:
            call()
        except _Reached as reached:
            return dict(reached.args[0])
    raise RuntimeError(f"the forward pass never reached {type(inner).__name__}")


def image_token_ids(config: Any) -> Tensor:
    """The placeholders that image and video features replace."""
    ids = (getattr(config, name, None) for name in ("image_token_id", "video_token_id"))
    return torch.tensor([token for token in ids if token is not None], dtype=torch.long)


def to_model(inputs: dict[str, Any], model: Any) -> dict[str, Any]:
    """Inputs on the model's device. Each model casts the pixels itself; other floats must stay exact."""
    return {name: value.to(model.device) if isinstance(value, Tensor) else value for name, value in inputs.items()}
