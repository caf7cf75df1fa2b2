"""Donut, UDOP and LayoutLMv3, which answer questions about a page and do not chat: what each takes and gives."""

from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from harness.core.calls import CAPABILITIES
from harness.core.errors import HarnessError
from harness.core.example import Prompt
from harness.models.base import VARIANTS, ModelConfig
from harness.models.checkpoint import CheckpointArguments, LocalBackend
from harness.models.documents.ocr import Tesseract

NO_CHAT = {
    "follow_up": "takes one question about a page, and no second turn",
    "instructions": "takes a bare question, and follows no instruction",
    "fine_tuning": "is no chat model, which fine-tuning needs",
}
TWO_STACKS = NO_CHAT | {
    "image_states": "has the image in its encoder and the answer in its decoder: the states do not compare",
    "next_best": "writes its answer, and ranks no others",
}


class DocumentBackend(LocalBackend):
    reads_words = True

    model_type: ClassVar[str]
    schema: ClassVar[type[CheckpointArguments]] = CheckpointArguments
    lacks: ClassVar[dict[str, str]]
    """The capabilities that it does not have, and why."""

    def __init__(self, config: ModelConfig, cache_dir: Path) -> None:
        arguments = self.schema.parse(config.model_args, "--model_args")
        if not arguments.pretrained:
            raise HarnessError(
                f"--model {self.kind} has no default checkpoint; name one that is fine-tuned for question answering "
                "with --model_args pretrained=…"
            )
        super().__init__(arguments, config, cache_dir)
        if self.checkpoint.model_type != self.model_type:
            raise HarnessError(
                f"{self.name} is of type {self.checkpoint.model_type}, and --model {self.kind} runs {self.model_type}"
            )
        self.reasons = {capability: f"{self.kind} {reason}" for capability, reason in self.lacks.items()}
        self.capabilities = CAPABILITIES.keys() - self.lacks.keys()
        self.own = arguments.model_dump(exclude=set(CheckpointArguments.model_fields))
        self.ocr = Tesseract(arguments.ocr_language, cache_dir) if isinstance(arguments, WordArguments) else None
        if self.ocr and self.ocr.version is None:
            self.reasons[VARIANTS] = f"{self.kind} needs Tesseract to read a question that is asked again; install it"

    def settings(self) -> dict[str, Any]:
        return super().settings() | self.own | ({"tesseract": self.ocr.version} if self.ocr else {})

    def flags(self) -> dict[str, Any]:
        arguments = {**super().flags()["model_args"], **self.own, "pretrained": self.arguments.pretrained}
        return {"model": self.kind, "model_args": arguments}

    def prepared(self, prompt: Prompt) -> list[str | NDArray[Any]]:
        from transformers import AutoProcessor

        processor = self.load_part(AutoProcessor)
        options = {"apply_ocr": False} if self.ocr else {}
        pixels = processor.image_processor(
            self.arguments.preprocess(prompt.media).images[0], **options, return_tensors="pt"
        )
        return [str(processor.tokenizer.backend_tokenizer.encode(prompt.text).ids), pixels["pixel_values"].numpy()]


class DonutArguments(CheckpointArguments):
    pretrained: str | None = "naver-clova-ix/donut-base-finetuned-docvqa"


class DonutBackend(DocumentBackend):
    """Donut, which reads a page with no OCR."""

    kind, model_type, schema = "donut", "vision-encoder-decoder", DonutArguments
    lacks = TWO_STACKS | {"image_attention": "puts all of its cross-attention on the image, so that share never varies"}

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"question": "lower case"}

    def prepared(self, prompt: Prompt) -> list[str | NDArray[Any]]:
        return super().prepared(replace(prompt, text=prompt.text.lower()))

    def load_engine(self) -> Any:
        from harness.models.documents.generative import Donut

        return Donut(self)


class WordArguments(CheckpointArguments):
    ocr_language: str = Field("eng", min_length=1)


class UdopArguments(WordArguments):
    max_input_tokens: PositiveInt = 1024
    """Of the question and the words together. UDOP's positions are relative, so it has no limit of its own."""


class UdopBackend(DocumentBackend):
    """UDOP, which writes its answer from the page and its OCR words."""

    kind, model_type, schema = "udop", "udop", UdopArguments
    lacks = TWO_STACKS

    def load_engine(self) -> Any:
        from harness.models.documents.generative import Udop

        return Udop(self, self.ocr, self.own["max_input_tokens"])


class LayoutLMv3Arguments(WordArguments):
    max_answer_words: int = Field(32, ge=1, le=512)


class LayoutLMv3Backend(DocumentBackend):
    """LayoutLMv3, which picks its answer from the OCR words."""

    kind, model_type, schema = "layoutlmv3", "layoutlmv3", LayoutLMv3Arguments
    lacks = NO_CHAT | dict.fromkeys(
        ("token_order", "logits", "top_logprobs"), "picks a span at once, and writes no token after another"
    )

    def load_engine(self) -> Any:
        from harness.models.documents.layoutlmv3 import LayoutLMv3

        return LayoutLMv3(self, self.ocr, self.own["max_answer_words"])


DOCUMENT_BACKENDS = (DonutBackend, UdopBackend, LayoutLMv3Backend)
