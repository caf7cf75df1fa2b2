"""What the backends that run torch in this process share: weights, memory, sampling and measuring."""

import math
import time
import weakref
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry, sdpa_flop_count

from harness.core.calls import Features
from harness.core.errors import HarnessError, QuestionError, out_of_memory
from harness.models.checkpoint import LocalBackend
from harness.models.decoding import SequenceState
from harness.models.hardware import device_name
from harness.models.requests import ImageRequests, Measurement, Outcome

CPU_SEQUENCES = 32
"""So many have their whole distribution in float32 at one time."""
BLOCK = 256


def load_weights(backend: LocalBackend, architecture: Any, **options: Any) -> Any:
    """The model, frozen and ready to answer."""
    transformers.logging.disable_progress_bar()
    avoid_cudnn_attention()
    dtype = getattr(torch, backend.arguments.dtype)
    model, report = backend.load_part(architecture, dtype=dtype, output_loading_info=True, **options)
    missing = sorted(report["missing_keys"])
    if any(key.startswith("qa_outputs.") for key in missing):
        raise HarnessError(
            f"{backend.name} has no trained question-answering head (qa_outputs), so its answers would be random; "
            "name a checkpoint that is fine-tuned for question answering"
        )
    if missing:
        raise HarnessError(f"{backend.name} lacks the weights {missing[0]}, which would be left random")
    return model.eval().requires_grad_(False)


def avoid_cudnn_attention() -> None:
    """It makes a plan for each new shape, and is reported to decode wrongly with few key-value heads."""
    torch.backends.cuda.enable_cudnn_sdp(False)


def embeddings(model: Any, tokens: list[int]) -> Features:
    return np.asarray(model.get_input_embeddings().weight[tokens].float().cpu())


def attempt(work: Callable[[], list[Outcome]], image: ImageRequests, device: object) -> list[Outcome]:
    """The outcomes of `work`. A `QuestionError`, or a lack of memory, fails all these requests."""
    try:
        return work()
    except QuestionError as error:
        return image.failed(error)
    except (RuntimeError, MemoryError) as error:
        if not out_of_memory(error):
            raise
    torch.cuda.empty_cache()  # out here, since the traceback holds the question's tensors
    return image.failed(f"{image.media.name}: out of memory on {device}")


def advance(sequences: Sequence[SequenceState], logits: Tensor, rows: Sequence[int]) -> None:
    """Add one token to each sequence. SequenceState `i` reads `logits[rows[i]]`, which several may share."""
    step = CPU_SEQUENCES if logits.is_cpu else len(sequences)
    for start in range(0, len(sequences), step):
        first, own = min(rows[start : start + step]), rows[start : start + step]
        _advance(sequences[start : start + step], logits[first : max(own) + 1], [row - first for row in own])


def _advance(sequences: Sequence[SequenceState], logits: Tensor, rows: Sequence[int]) -> None:
    logprobs = logits.float().log_softmax(-1)
    entropies = -(logprobs.exp() * logprobs.clamp(min=-1e4)).sum(-1)
    row_of = torch.tensor(rows, device=logits.device)
    tokens = logprobs.argmax(-1)[row_of]
    if sampled := [index for index, sequence in enumerate(sequences) if sequence.temperature > 0]:
        tokens[sampled] = _sample([sequences[index] for index in sampled], logprobs[row_of[sampled]])
    chosen = zip(tokens.tolist(), logprobs[row_of, tokens].tolist(), entropies[row_of].tolist(), strict=True)
    for sequence, (token, logprob, entropy) in zip(sequences, chosen, strict=True):
        sequence.add(token, logprob, entropy)


def _sample(sequences: Sequence[SequenceState], logprobs: Tensor) -> Tensor:
    """Gumbel-max, first over blocks of the vocabulary and then within the winner.

    Rounding noise seldom moves an argmax, whereas it does move a search of the cumulative distribution.
    Two stages need only a few hundred random numbers, so each sequence can draw from its own stream.
    """
    count, vocabulary = logprobs.shape
    scaled = logprobs / logprobs.new_tensor([[sequence.temperature] for sequence in sequences])
    blocks = torch.nn.functional.pad(scaled, (0, -vocabulary % BLOCK), value=-math.inf).view(count, -1, BLOCK)
    noise = logprobs.new_tensor(
        np.stack([sequence.random.gumbel(size=BLOCK + blocks.shape[1]) for sequence in sequences])
    )
    block = (blocks.logsumexp(-1) + noise[:, BLOCK:]).argmax(-1)
    within = (blocks[torch.arange(count), block] + noise[:, :BLOCK]).argmax(-1)
    return block * BLOCK + within


def measure(work: Callable[[], object], device: str, prepare: Callable[[], object] = lambda: None) -> Measurement:
    """`work` runs twice, since counting slows it. It must bring its results to the host, which waits for a GPU."""
    prepare()
    start = time.perf_counter()
    work()
    seconds = time.perf_counter() - start
    prepare()
    with _Counter() as counter:
        work()
    return Measurement(seconds=seconds, hardware=device_name(device), flops=counter.flops, peak_bytes=counter.peak)


class _Counter(TorchDispatchMode):
    """FLOPs, and the most bytes that new tensors held at one time. torch's own counter is several times slower."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.flops = self.held = self.peak = 0

    def __torch_dispatch__(self, operator: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        formula, has_parts = _nature(operator)
        if has_parts:
            with self:
                return operator.decompose(*args, **(kwargs or {}))
        output = operator(*args, **(kwargs or {}))
        if formula:
            self.flops += int(formula(*args, **(kwargs or {}), out_val=output))
        known = _storages(args)
        for address, storage in _storages(output).items():
            if address not in known:
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return output

    def _add(self, size: int) -> None:
        self.held += size
        self.peak = max(self.peak, self.held)


@cache
def _nature(operator: Any) -> tuple[Callable[..., int] | None, bool]:
    """Its count of FLOPs, and whether it is made of operators that may have one."""
    on_cpu: dict[str, Callable[..., int]] = {
        "aten._scaled_dot_product_flash_attention_for_cpu": _attention_flops,
        "mkldnn._linear_pointwise": _linear_flops,
    }
    formula = on_cpu.get(str(operator.overloadpacket)) or flop_registry.get(operator.overloadpacket)
    return formula, formula is None and not operator.is_view and operator._can_decompose()


def _attention_flops(queries: Tensor, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> int:
    return int(sdpa_flop_count(queries.shape, keys.shape, values.shape))


def _linear_flops(rows: Tensor, matrix: Tensor, *_: Any, **__: Any) -> int:
    return 2 * rows.numel() * matrix.shape[0]


def _storages(values: Any) -> dict[int, torch.UntypedStorage]:
    leaves = values if isinstance(values, tuple | list) else (values,)
    storages = (leaf.untyped_storage() for leaf in leaves if isinstance(leaf, Tensor) and not leaf.is_mkldnn)
    return {storage.data_ptr(): storage for storage in storages}
