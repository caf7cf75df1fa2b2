"""Chooses each reply's next token, in a way that does not depend on the batch or the device."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from harness.core.evidence import Reply
from harness.core.example import Decoding
from harness.models.chat import Chat

BLOCK = 256


class Draft:
    """A reply being written. Temperature 0 is greedy."""

    def __init__(self, chat: Chat, decoding: Decoding, temperature: float = 0, seed: int = 0) -> None:
        self.chat = chat
        self.decoding = decoding
        self.temperature = temperature
        self.random = np.random.default_rng(seed)
        self.tokens: list[int] = []
        self.logprobs: list[float] = []
        self.entropies: list[float] = []
        self.ended = False

    @property
    def done(self) -> bool:
        return self.ended or len(self.tokens) >= self.decoding.max_new_tokens

    def add(self, token: int, logprob: float, entropy: float) -> None:
        self.tokens.append(token)
        self.logprobs.append(logprob)
        self.entropies.append(entropy)
        self.ended = token in self.chat.end_tokens or not math.isfinite(logprob) or self._met_stop_text()

    def reply(self) -> Reply:
        return Reply(
            self.chat.reply_text(self.tokens, self.decoding.until),
            tuple(self.tokens),
            tuple(self.logprobs),
            tuple(self.entropies),
            truncated=not self.ended,
        )

    def _met_stop_text(self) -> bool:
        text = self.chat.decode(self.tokens).lstrip() if self.decoding.until else ""
        return any(stop in text for stop in self.decoding.until)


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
