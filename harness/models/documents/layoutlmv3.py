"""LayoutLMv3 picks its answer from the words. A long page is read in overlapping windows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, takewhile
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein
from torch import Tensor
from transformers import LayoutLMv3ForQuestionAnswering, LayoutLMv3Processor

from harness.core.calls import Features, Hooks, Reply
from harness.core.errors import HarnessError, QuestionError
from harness.core.example import Prompt, Word
from harness.models.checkpoint import LocalBackend
from harness.models.documents.ocr import Tesseract
from harness.models.documents.reader import BOX_SCALE, EncodedQuestion, Reader, Tokens
from harness.models.hf.capture import Recorder, grid_boxes
from harness.models.requests import OVERFLOW, Request

NO_WORD = -1

Logs = NDArray[np.float64]


class Scored(NamedTuple):
    """One window's log-probability that each of its words starts the answer, and that it ends it."""

    words: range
    starts: Logs
    ends: Logs


class Spans:
    """A span's tokens are the indices of its first and last word. The arrays are [first word, further words]."""

    def __init__(self, words: Sequence[str], windows: Sequence[Scored], longest: int) -> None:
        self.words = words
        scores = np.full((len(windows), len(words), longest), -np.inf)
        for index, (held, starts, ends) in enumerate(windows):
            for further in range(min(longest, len(held))):
                scores[index, held.start : held.stop - further, further] = (
                    starts[: len(held) - further] + ends[further:]
                )
        best = scores.max(0)
        self._windows = scores.argmax(0)
        self._joint = best - np.logaddexp.reduce(best, axis=None)
        self._firsts = np.logaddexp.reduce(self._joint, axis=1)

    def window(self, first: int, last: int) -> int:
        """The one in which the span scores best."""
        return int(self._windows[first, last - first])

    def draw(self, temperature: float, seed: int) -> Reply:
        noise = np.random.default_rng(seed).gumbel(size=self._joint.shape)
        return self._reply(*self._span(int((self._joint + temperature * noise).argmax())))

    def likeliest(self, count: int) -> tuple[Reply, ...]:
        return tuple(self._reply(*span) for span in self._ranked(count))

    def closest(self, text: str) -> tuple[int, int]:
        """By edit distance, whatever the case and spacing. Of equally close spans, the likeliest."""
        wanted = _plain(text)
        return min(self._ranked(), key=lambda span: Levenshtein.normalized_distance(_plain(self._text(*span)), wanted))

    def _ranked(self, count: int | None = None) -> list[tuple[int, int]]:
        order = np.argsort(-self._joint, axis=None, kind="stable")[: np.isfinite(self._joint).sum()]
        return [self._span(index) for index in order[:count].tolist()]

    def _span(self, index: int) -> tuple[int, int]:
        first, further = divmod(index, self._joint.shape[1])
        return first, first + further

    def _text(self, first: int, last: int) -> str:
        return " ".join(self.words[first : last + 1])

    def _reply(self, first: int, last: int) -> Reply:
        """Two steps, as if the first word were chosen and then the last."""
        lasts = self._joint[first] - self._firsts[first]
        logprobs = (float(self._firsts[first]), float(lasts[last - first]))
        return Reply(self._text(first, last), (first, last), logprobs, (_entropy(self._firsts), _entropy(lasts)))


def _plain(text: str) -> str:
    return "".join(text.casefold().split())


def _entropy(logs: Logs) -> float:
    possible = logs[np.isfinite(logs)]
    return float(-np.exp(possible) @ possible)


@dataclass(frozen=True)
class Window:
    """One pass. Its positions are the text's tokens, a token for the whole image, and then the patches."""

    scored: Scored
    word_of: Tensor
    """For each text token, its word's index on the page."""
    boxes: Features
    """Of the words' tokens, then of the patches."""
    states: Sequence[Tensor]
    attentions: Sequence[Tensor]
    """The text tokens' rows, where a need reads them."""

    def observe(self, first: int, last: int, captures: Sequence[Hooks]) -> Recorder:
        recorder, text = Recorder(captures, self.boxes), len(self.word_of)
        rows = ((first <= self.word_of) & (self.word_of <= last)).nonzero()[:, 0].tolist()
        on_page = torch.ones(len(self.states[0]), dtype=torch.bool)
        on_page[:text], on_page[text] = self.word_of != NO_WORD, False
        for layer, states in enumerate(self.states):
            recorder.see_states(layer, len(self.states), states[[0, *rows]])
            if recorder.wants_image_states:
                recorder.see_image_states(layer, states[text + 1 :])
            if recorder.wants_attention:
                weights = self.attentions[layer][:, [rows[0], *rows]]
                recorder.see_attention(layer, len(self.states), [weights].copy, on_page)
        return recorder


@dataclass(frozen=True)
class Extraction(EncodedQuestion):
    spans: Spans
    windows: Sequence[Window]

    def reply(self, temperature: float = 0, seed: int = 0) -> Reply:
        return self.spans.draw(temperature, seed)

    def next_best(self, count: int) -> tuple[Reply, ...]:
        return self.spans.likeliest(1 + count)[1:]

    def force(self, text: str) -> Tokens:
        return self.spans.closest(text)

    def observe(self, tokens: Tokens, captures: Sequence[Hooks]) -> Recorder:
        first, last = tokens
        return self.windows[self.spans.window(first, last)].observe(first, last, captures)


class LayoutLMv3(Reader):
    architecture, processor_class = LayoutLMv3ForQuestionAnswering, LayoutLMv3Processor

    def __init__(self, backend: LocalBackend, ocr: Tesseract | None, max_answer_words: int) -> None:
        super().__init__(backend, ocr)
        if not self.model.config.visual_embed:
            raise HarnessError(f"{backend.name} takes no image; name a checkpoint with visual_embed")
        self.longest = max_answer_words

    def read(self, page: Tensor, request: Request) -> Extraction:
        prompt = request.prompt
        if not (words := self.words(prompt)):
            raise QuestionError(f"{prompt.media.name}: no words were found in it, so there is no span to pick")
        windows = [self._pass(page, request, words, held) for held in self._cut(prompt, words)]
        spans = Spans([word.text.strip() for word in words], [window.scored for window in windows], self.longest)
        return Extraction(spans, windows)

    def _cut(self, prompt: Prompt, words: Sequence[Word]) -> Iterator[range]:
        """Windows of whole words. They overlap enough for the longest answer, but by at most half."""
        config = self.model.config
        positions = config.max_position_embeddings - config.pad_token_id - 1  # they are counted from after the pad's id
        room = positions - self.codec.lay_out(prompt.bare_question, ())["input_ids"].shape[1]
        sizes = [len(self.codec.encode(word.text)) for word in words]
        if max(sizes) > room:
            raise QuestionError(
                f"{prompt.media.name}: the question and the longest word exceed the model's {positions} positions"
            )
        start = stop = 0
        while stop < len(words):
            stop = start + len(list(takewhile(lambda total: total <= room, accumulate(sizes[start:]))))
            yield range(start, stop)
            start = stop - min(self.longest - 1, (stop - start) // 2)

    def _pass(self, pixels: Tensor, request: Request, words: Sequence[Word], held: range) -> Window:
        text = self.codec.lay_out(request.prompt.bare_question, words[held.start : held.stop])
        places = zip(text.sequence_ids(), text.word_ids(), strict=True)
        word_of = torch.tensor([held.start + word if part == 1 else NO_WORD for part, word in places])
        output = self.model(
            input_ids=text["input_ids"].to(pixels.device),
            bbox=text["bbox"].to(pixels.device),
            pixel_values=pixels,
            output_hidden_states=True,
            output_attentions=any(need.requires & {"attention", "sampling"} for need in request.needs),
        )
        grid = grid_boxes(*(side // self.model.config.patch_size for side in pixels.shape[2:]))
        return Window(
            Scored(held, *(_by_word(logits[0], word_of, held) for logits in (output.start_logits, output.end_logits))),
            word_of,
            np.concatenate([(text["bbox"][0, word_of != NO_WORD] / BOX_SCALE).numpy(), grid]),
            [states[0] for states in output.hidden_states[1:]],
            [weights[0, :, : len(word_of)].clone() for weights in output.attentions or ()],
        )


def _by_word(logits: Tensor, word_of: Tensor, held: range) -> Logs:
    """A word has the probability of all its tokens. `<s>`, which says "not in this window", takes a share too."""
    text, is_word = logits[: len(word_of)].cpu().double().numpy(), (word_of != NO_WORD).numpy()
    if not np.isfinite(text).all():
        raise QuestionError(OVERFLOW)
    logs = np.full(len(held), -np.inf)
    np.logaddexp.at(logs, word_of.numpy()[is_word] - held.start, text[is_word])
    return np.asarray(logs - np.logaddexp.reduce(logs, initial=text[0]))
