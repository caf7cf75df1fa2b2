"""Looks inside a transformers model's pass, for the captures that read it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from harness.core.calls import Captured, Features, Hooks, LayerAttention, LayerStates
from harness.core.errors import QuestionError

WHOLE = (0.0, 0.0, 1.0, 1.0)
LOGIT_ROWS = 256  # tokens whose whole distribution exists at one time


class Recorder:
    """A runner calls each `see_` method that it `wants`, once per layer and in order."""

    def __init__(self, captures: Iterable[Hooks], boxes: Features | None = None) -> None:
        """`boxes` are those of the image tokens."""
        self._states: dict[Hooks, dict[int, Tensor]] = {hooks: {} for hooks in captures}
        self._attention: dict[Hooks, dict[int, Tensor]] = {hooks: {} for hooks in self._states}
        self._attending = self._layers = 0
        self._image: dict[torch.device, tuple[Tensor, Tensor]] = {}
        self._logits: dict[Hooks, list[Tensor]] = {hooks: [] for hooks in self._states}
        self._boxes = boxes
        self._error: QuestionError | None = None
        self._requires = {hooks: hooks.requires for hooks in self._states}
        self.wants_attention = bool(self._using("attention"))
        self.wants_image_states = bool(self._using("image_states"))
        self.wants_logits = bool(self._using("logits", "top_logprobs"))

    def see_states(self, layer: int, layers: int, states: Tensor) -> None:
        """[1 + answer tokens, width]: a block's output, from the prompt's last token on."""
        if using := self._using("states"):
            own = states.to(torch.float32, copy=True)  # a view would keep the whole batch's alive
            view = LayerStates(layer, layers, own[1:], own[0])
            for hooks in using:
                with self._failing_alone():
                    if (kept := hooks.states(view)) is not None:
                        self._states[hooks][layer] = kept

    def see_image_states(self, layer: int, states: Tensor) -> None:
        """[image tokens, width]. It comes after that layer's `see_states`."""
        for hooks in self._using("image_states"):
            with self._failing_alone():
                if layer in (kept := self._states[hooks]):
                    kept[layer] = hooks.image_states(kept[layer], states)

    def see_attention(self, layer: int, layers: int, rows: Callable[[], Iterable[Tensor]], is_image: Tensor) -> None:
        """The same rows as for states, in chunks of [heads, rows, tokens]. `is_image` has a flag per prompt token."""
        view = LayerAttention.of(layer, layers, rows, is_image, self._image)
        self._attending, self._layers = self._attending + 1, layers
        for hooks in self._using("attention"):
            with self._failing_alone():
                if (kept := hooks.attention(view)) is not None:
                    self._attention[hooks][layer] = kept

    def see_logits(self, rows: Tensor, head: Callable[[Tensor], Tensor] = lambda logits: logits) -> None:
        """`head` turns the rows that yield the answer's tokens into their logits."""
        for part in rows.split(LOGIT_ROWS):
            logprobs = head(part).float().log_softmax(-1)
            for hooks in self._using("logits", "top_logprobs"):
                shown = logprobs.topk(min(hooks.top, logprobs.shape[1])).values if hooks.top else logprobs
                with self._failing_alone():
                    self._logits[hooks].append(hooks.logits(shown).cpu())

    def captured(self, hooks: Hooks) -> Captured | QuestionError:
        """Where a hook kept every layer's attention, a block with no attention weights has zeros in its place."""
        states, attention = [*self._states[hooks].values()], [*(by_layer := self._attention[hooks]).values()]
        if 0 < len(attention) == self._attending < self._layers:
            nothing = torch.zeros_like(attention[0])
            attention = [by_layer.get(layer, nothing) for layer in range(self._layers)]
        kept = {"states": states, "attention": attention, "logits": self._logits[hooks]}
        return self._error or Captured.of(hooks, kept, self._boxes)

    @contextmanager
    def _failing_alone(self) -> Iterator[None]:
        """The pass goes on for the batch's other questions."""
        try:
            yield
        except QuestionError as error:
            self._error, self._requires = QuestionError(str(error)), {}  # a traceback would hold the tensors

    def _using(self, *capabilities: str) -> list[Hooks]:
        return [hooks for hooks, requires in self._requires.items() if not requires.isdisjoint(capabilities)]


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


def grid_boxes(rows: int, columns: int, frame: Sequence[float] = WHOLE) -> Features:
    """[rows × columns, 4]: the cells of `frame` in reading order, each as left, top, right and bottom."""
    left, top, right, bottom = frame
    xs, ys = np.linspace(left, right, columns + 1), np.linspace(top, bottom, rows + 1)
    corners = (*np.meshgrid(xs[:-1], ys[:-1]), *np.meshgrid(xs[1:], ys[1:]))
    return np.stack([corner.ravel() for corner in corners], axis=1).astype(np.float32)
