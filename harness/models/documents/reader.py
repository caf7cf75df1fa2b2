"""A loaded document model. It takes one image at a time, and that image's questions in turn."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any, ClassVar

import torch
import transformers
from PIL import Image
from safetensors import SafetensorError
from torch import Tensor

from harness.core.calls import Captured, Embed, Generate, NextBest, Read
from harness.core.errors import HarnessError, QuestionError, one_line
from harness.core.example import Prompt, Word
from harness.core.media import Media
from harness.models.documents.backend import DocumentBackend
from harness.models.documents.reading import Reading
from harness.models.documents.wording import Wording
from harness.models.hf.batching import out_of_memory
from harness.models.measuring import measure
from harness.models.requests import Handler, ImageRequests, Outcome, Request, RequestState, complete


class Reader(ABC):
    architecture: ClassVar[Any]
    processor_class: ClassVar[Any]

    def __init__(self, backend: DocumentBackend) -> None:
        self.backend = backend
        transformers.logging.disable_progress_bar()
        self.processor = self._load(self.processor_class)
        tokenizer = self.processor.tokenizer
        if len(tokenizer) <= len(tokenizer.get_added_vocab()) + 1:  # transformers makes up an empty one
            raise HarnessError(f"{backend.name} lacks its tokenizer; save the processor beside the weights")
        self.wording = self.make_wording()
        self.model = self._load_model()

    def make_wording(self) -> Wording:
        return Wording(self.processor, self.backend, [self.processor.tokenizer.eos_token_id])

    def open(self, image: Image.Image, name: str) -> Any:
        """All that the image's questions share. `name` is for messages."""
        return self.pixels(image, name, apply_ocr=False)

    @abstractmethod
    def read(self, page: Any, request: Request) -> Reading:
        """`page` is from `open`."""

    def pixels(self, image: Image.Image, name: str, **options: Any) -> Tensor:
        try:
            pixels: Tensor = self.processor.image_processor(image, **options, return_tensors="pt")["pixel_values"]
        except ValueError as error:
            raise QuestionError(f"{name}: the model's processor refused it: {one_line(error)}") from error
        return pixels.to(self.model.device, self.model.dtype)

    def words(self, prompt: Prompt) -> list[Word]:
        words = prompt.words or (self.backend.ocr.words(prompt.media) if self.backend.ocr else ())
        return [word for word in words if word.text.strip()]

    def collect(self, visits: Iterable[ImageRequests]) -> Iterator[list[Outcome]]:
        for visit in visits:
            page = cache(partial(self._open, visit.media))
            yield [self._attempt(page, request) for request in visit.requests]

    def _open(self, media: Media) -> Any:
        if media.video:
            raise QuestionError(f"{media.name}: {self.backend.kind} reads one page, not a video")
        return self.open(self.backend.arguments.look(media).images[0], media.name)

    def _attempt(self, page: Callable[[], Any], request: Request) -> Outcome:
        try:
            return self._answer(page, request)
        except QuestionError as error:
            return Outcome(request, error=str(error))
        except (RuntimeError, MemoryError) as error:
            if not out_of_memory(error):
                raise
        torch.cuda.empty_cache()  # out here, since the traceback holds the question's tensors
        return Outcome(request, error=f"{request.prompt.media.name}: out of memory on {self.backend.device}")

    @torch.inference_mode()
    def _answer(self, page: Callable[[], Any], request: Request) -> Outcome:
        reading = cache(lambda: self.read(page(), request))
        outcome = self._complete(request, reading)
        for need in request.timed if outcome.error is None else ():
            outcome.costs[need] = measure(partial(self._complete, outcome.alone(need), reading), self.backend.device)
        return outcome

    def _complete(self, request: Request, reading: Callable[[], Reading]) -> Outcome:
        """The page is read only if a call needs it."""
        embeddings = self.model.get_input_embeddings
        handlers: dict[type, Handler] = {
            Generate: lambda calls: [reading().reply(c.temperature, request.sample_seed(c.sample)) for _, c in calls],
            NextBest: lambda calls: [reading().next_best(call.count) for _, call in calls],
            Read: lambda calls: _observe(reading(), [call for _, call in calls]),
            Embed: lambda calls: [
                embeddings().weight[self.wording.encode(c.text)].float().cpu().numpy() for _, c in calls
            ],
        }
        return complete([RequestState(request, self.backend.capabilities, None)], handlers)[0]

    def _load_model(self) -> Any:
        backend = self.backend
        model, report = self._load(
            self.architecture,
            dtype=getattr(torch, backend.arguments.dtype),
            device_map=backend.device,
            attn_implementation="eager",  # no other shows its weights
            output_loading_info=True,
        )
        missing = sorted(report["missing_keys"])
        if any(key.startswith("qa_outputs.") for key in missing):
            raise HarnessError(
                f"{backend.name} has no trained question-answering head (qa_outputs), so its answers would be random; "
                "name a checkpoint that is fine-tuned for question answering"
            )
        if missing:
            raise HarnessError(f"{backend.name} lacks the weights {missing[0]}, which would be left random")
        return model.eval().requires_grad_(False)

    def _load(self, part: Any, **options: Any) -> Any:
        try:
            return part.from_pretrained(self.backend.checkpoint.location, **self.backend.loading_options(), **options)
        except (OSError, ValueError, TypeError, ImportError, RuntimeError, SafetensorError) as error:
            raise self.backend.cannot_load(error) from error


def _observe(reading: Reading, calls: Sequence[Read]) -> list[Captured]:
    """Equal tokens are read once, whatever needs them."""
    tokens = {call: call.reply.tokens if call.text is None else reading.force(call.text) for call in calls}
    recorders = {
        own: reading.observe(own, [call.hooks for call in calls if tokens[call] == own]) for own in set(tokens.values())
    }
    return [recorders[tokens[call]].captured(call.hooks) for call in calls]
