"""What the backends that load a checkpoint themselves have in common."""

from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from harness.core.errors import HarnessError, one_line, require_extra
from harness.core.example import Prompt
from harness.core.files import shareable_path
from harness.core.media import Media
from harness.core.progress import log
from harness.models.base import Backend
from harness.models.checkpoint import resolve_checkpoint
from harness.models.choice import ModelConfig
from harness.models.families import FAMILIES, OTHER
from harness.models.hardware import choose_device, default_checkpoint, default_dtype
from harness.models.sight import SightLimits

TILED_LONGEST_EDGE = 1024


class CheckpointArguments(SightLimits):
    pretrained: str | None = None
    revision: str | None = None
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    trust_remote_code: bool = False


class LocalBackend(Backend):
    """Settles which checkpoint runs where. `arguments` then holds no `auto` and no open revision."""

    continues_replies = True

    def __init__(self, arguments: CheckpointArguments, choice: ModelConfig, cache_dir: Path) -> None:
        self.device = choose_device(choice.device, remote=choice.ray_address is not None)
        self.batch_size = choice.batch_size
        pretrained = arguments.pretrained or default_checkpoint(self.device)
        self.checkpoint = resolve_checkpoint(pretrained, arguments.revision, cache_dir)
        if self.checkpoint.model_type == "smolvlm":
            require_extra("smolvlm2", "SmolVLM2's processor", "num2words")
        self.name = self.checkpoint.name
        self.family = FAMILIES.get(self.checkpoint.model_type, OTHER)
        self.arguments = arguments.model_copy(
            update={
                "pretrained": shareable_path(self.checkpoint.source),
                "revision": self.checkpoint.hub_revision,
                "dtype": default_dtype(self.device, self.family) if arguments.dtype == "auto" else arguments.dtype,
                "longest_edge": arguments.longest_edge or (TILED_LONGEST_EDGE if self.family.tiled else None),
            }
        )
        if self.checkpoint.location != self.checkpoint.source:
            log.warning("The Hub cannot be reached, so its cached copy is used: commit %.12s", self.checkpoint.revision)
        edge = f", longest_edge={self.arguments.longest_edge}" if self.arguments.longest_edge else ""
        log.info("Model: %s (%s, %s on %s%s)", self.name, self.kind, self.arguments.dtype, self.device, edge)

    def settings(self) -> dict[str, Any]:
        model = {"revision": self.checkpoint.revision, "dtype": self.arguments.dtype}
        return model | self.arguments.sight_settings()

    def flags(self) -> dict[str, Any]:
        """Never `trust_remote_code`: repeating someone's result must not run code unasked."""
        shared = set(CheckpointArguments.model_fields) - {"trust_remote_code"}
        return {
            "model": self.kind,
            "model_args": self.arguments.model_dump(include=shared, exclude_defaults=True),
        }

    def hardware(self) -> str:
        from harness.models.measuring import hardware

        return hardware(self.device)

    def prepared(self, prompt: Prompt) -> list[str | NDArray[Any]]:
        from harness.models.chat import Chat

        chat = Chat.load(self)
        inputs = chat.process(prompt.media.name, chat.look(prompt.media), prompt.turns())
        return [inputs[name].numpy() for name in ("input_ids", "pixel_values") if name in inputs]

    def box_frame(self, media: Media) -> tuple[int, int] | None:
        if self.arguments.boxes == "thousandths" or (self.arguments.boxes == "auto" and not self.family.pixel_boxes):
            return None
        image = self.arguments.look(media).images[-1]
        if not self.family.pixel_boxes:
            return image.size
        _, rows, columns = self._image_processor(images=[image])["image_grid_thw"][0]
        return int(columns) * self._image_processor.patch_size, int(rows) * self._image_processor.patch_size

    @cached_property
    def _image_processor(self) -> Any:
        from transformers import AutoImageProcessor

        return AutoImageProcessor.from_pretrained(self.checkpoint.location, **self.loading_options())

    def loading_options(self) -> dict[str, Any]:
        """For every `from_pretrained`. An explicit `False` keeps transformers from asking on the terminal."""
        return {
            "revision": self.checkpoint.hub_revision,
            "trust_remote_code": self.arguments.trust_remote_code,
        }

    def cannot_load(self, error: Exception) -> HarnessError:
        if "trust_remote_code" in str(error):
            return HarnessError(
                f"{self.name} needs its own code to run; if you trust it, add --model_args trust_remote_code=true"
            )
        return HarnessError(f"cannot load {self.name}: {one_line(error):.400}")
