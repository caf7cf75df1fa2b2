"""Chooses each reply's next token, in a way that does not depend on the batch or the device."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from harness.models.chat import Draft

BLOCK = 256


def advance(drafts: Sequence[Draft], logits: Tensor, rows: Sequence[int]) -> None:
    """Add one token to each draft. Draft `i` reads `logits[rows[i]]`, which several may share."""
    logprobs = logits.float().log_softmax(-1)
    entropies = -(logprobs.exp() * logprobs.clamp(min=-1e4)).sum(-1)
    row_of = torch.tensor(rows, device=logits.device)
    tokens = logprobs.argmax(-1)[row_of]
    if sampled := [index for index, draft in enumerate(drafts) if draft.temperature > 0]:
        tokens[sampled] = _sample([drafts[index] for index in sampled], logprobs[row_of[sampled]])
    chosen = zip(tokens.tolist(), logprobs[row_of, tokens].tolist(), entropies[row_of].tolist(), strict=True)
    for draft, (token, logprob, entropy) in zip(drafts, chosen, strict=True):
        draft.add(token, logprob, entropy)


def _sample(drafts: Sequence[Draft], logprobs: Tensor) -> Tensor:
    """Gumbel-max, first over blocks of the vocabulary and then within the winner.

    Rounding noise seldom moves an argmax, whereas it does move a search of the cumulative distribution.
    Two stages need only a few hundred random numbers, so each draft can draw from its own stream.
    """
    count, vocabulary = logprobs.shape
    scaled = logprobs / logprobs.new_tensor([[draft.temperature] for draft in drafts])
    blocks = torch.nn.functional.pad(scaled, (0, -vocabulary % BLOCK), value=-math.inf).view(count, -1, BLOCK)
    noise = logprobs.new_tensor(np.stack([draft.random.gumbel(size=BLOCK + blocks.shape[1]) for draft in drafts]))
    block = (blocks.logsumexp(-1) + noise[:, BLOCK:]).argmax(-1)
    within = (blocks[torch.arange(count), block] + noise[:, :BLOCK]).argmax(-1)
    return block * BLOCK + within
