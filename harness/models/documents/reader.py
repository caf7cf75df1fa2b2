"""A loaded document model. It takes one image at a time, and that image's questions in turn."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any, ClassVar

import torch
from PIL import Image
from torch import Tensor

from harness.core.calls import Captured, Embed, Generate, Hooks, NextBest, Read, Reply
from harness.core.errors import HarnessError, QuestionError, one_line
from harness.core.example import Prompt, Word
from harness.core.media import Media
from harness.models.chat import Chat
from harness.models.checkpoint import LocalBackend
from harness.models.documents.ocr import Tesseract
from harness.models.hf.capture import Recorder
from harness.models.requests import Handler, ImageRequests, Outcome, Request, RequestState, complete
from harness.models.runtime import attempt, embeddings, load_weights, measure

BOX_SCALE = 1000

Tokens = tuple[int, ...]


class TextCodec(Chat):
    """The part of a `Chat` that needs no template. A forced reply ends with the first of `end_tokens`."""

    def __init__(self, processor: Any, backend: LocalBackend, end_tokens: Sequence[int]) -> None:
        super().__init__(processor, backend, end_tokens)
        self._closing = end_tokens[0]
        # Task tokens are often not marked as special.
        markers = sorted(token for token in self.tokenizer.get_added_vocab() if re.fullmatch("<.+>", token))
        self._markers = re.compile("|".join(map(re.escape, markers)) or "(?!)")
        self.tokenizer.backend_tokenizer.no_truncation()
        self.tokenizer.backend_tokenizer.no_padding()

    def encode(self, text: str) -> list[int]:
        """A typed marker stays text."""
        return list(self.tokenizer.backend_tokenizer.encode(self._as_text(text), add_special_tokens=False).ids)

    def as_reply(self, text: str, most: int) -> tuple[int, ...]:
        return (*self.encode(text), self._closing)[:most]

    def lay_out(self, question: str, words: Sequence[Word]) -> Any:
        """The tokenizer's encoding of a question and words, with a box in thousandths for each token."""
        texts = [self._as_text(word.text) for word in words]
        boxes = [[min(max(round(side * BOX_SCALE), 0), BOX_SCALE) for side in word.box] for word in words]
        if not words:  # the tokenizers take an empty list for no second sequence
            texts, boxes = [""], [[0, 0, 0, 0]]
        return self.tokenizer(self._as_text(question), texts, boxes=boxes, return_tensors="pt", verbose=False)


class EncodedQuestion(ABC):
    """One question that the model has taken in."""

    @abstractmethod
    def reply(self, temperature: float = 0, seed: int = 0) -> Reply:
        """Temperature 0 is greedy."""

    @abstractmethod
    def force(self, text: str) -> Tokens:
        """The reply that says `text`, or comes closest to it."""

    @abstractmethod
    def observe(self, tokens: Tokens, captures: Sequence[Hooks]) -> Recorder: ...

    def next_best(self, count: int) -> tuple[Reply, ...]:
        raise TypeError("only an extractive model ranks its answers")


class Reader(ABC):
    architecture: ClassVar[Any]
    processor_class: ClassVar[Any]

    def __init__(self, backend: LocalBackend, ocr: Tesseract | None = None) -> None:
        self.backend, self.ocr = backend, ocr
        self.processor = backend.load_part(self.processor_class)
        tokenizer = self.processor.tokenizer
        if len(tokenizer) <= len(tokenizer.get_added_vocab()) + 1:  # transformers makes up an empty one
            raise HarnessError(f"{backend.name} lacks its tokenizer; save the processor beside the weights")
        self.codec = self.make_codec()
        # No other implementation of attention shows its weights.
        self.model = load_weights(backend, self.architecture, device_map=backend.device, attn_implementation="eager")

    def make_codec(self) -> TextCodec:
        return TextCodec(self.processor, self.backend, [self.processor.tokenizer.eos_token_id])

    def open(self, image: Image.Image, name: str) -> Any:
        """All that the image's questions share. `name` is for messages."""
        return self.pixels(image, name, apply_ocr=False)

    @abstractmethod
    def read(self, page: Any, request: Request) -> EncodedQuestion:
        """`page` is from `open`."""

    def pixels(self, image: Image.Image, name: str, **options: Any) -> Tensor:
        try:
            pixels: Tensor = self.processor.image_processor(image, **options, return_tensors="pt")["pixel_values"]
        except ValueError as error:
            raise QuestionError(f"{name}: the model's processor refused it: {one_line(error)}") from error
        return pixels.to(self.model.device, self.model.dtype)

    def words(self, prompt: Prompt) -> list[Word]:
        words = prompt.words or (self.ocr.words(prompt.media) if self.ocr else ())
        return [word for word in words if word.text.strip()]

    def collect(self, images: Iterable[ImageRequests]) -> Iterator[list[Outcome]]:
        for image in images:
            page = cache(partial(self._open, image.media))
            alone = (ImageRequests(image.media, [request]) for request in image.requests)
            yield [attempt(partial(self._answer, page, each), each, self.backend.device)[0] for each in alone]

    def _open(self, media: Media) -> Any:
        if media.video:
            raise QuestionError(f"{media.name}: {self.backend.kind} reads one page, not a video")
        return self.open(self.backend.arguments.preprocess(media).images[0], media.name)

    @torch.inference_mode()
    def _answer(self, page: Callable[[], Any], image: ImageRequests) -> list[Outcome]:
        """For one request. The page is read only if a call needs it."""
        [request] = image.requests
        question = cache(lambda: self.read(page(), request))
        handlers: dict[type, Handler] = {
            Generate: lambda calls: [question().reply(c.temperature, request.sample_seed(c.sample)) for _, c in calls],
            NextBest: lambda calls: [question().next_best(call.count) for _, call in calls],
            Read: lambda calls: _observe(question(), [call for _, call in calls]),
            Embed: lambda calls: [embeddings(self.model, self.codec.encode(call.text)) for _, call in calls],
        }

        def work(asked: Request) -> Outcome:
            return complete([RequestState(asked, self.backend.capabilities, None)], handlers)[0]

        outcome = work(request)
        outcome.add_costs(lambda alone: measure(partial(work, alone), self.backend.device))
        return [outcome]


def _observe(question: EncodedQuestion, calls: Sequence[Read]) -> list[Captured | QuestionError]:
    """Equal tokens are read once, whatever needs them."""
    tokens = {call: call.reply.tokens if call.text is None else question.force(call.text) for call in calls}
    recorders = {
        own: question.observe(own, [call.hooks for call in calls if tokens[call] == own])
        for own in set(tokens.values())
    }
    return [recorders[tokens[call]].captured(call.hooks) for call in calls]
