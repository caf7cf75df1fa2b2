"""Keeps encoded images on disk for fine-tuning."""

import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from harness.core.media import Media
from harness.core.progress import log
from harness.models.hf.capture import to_model
from harness.models.hf.prefix import Prefix

DEEPSTACK = "deepstack_visual_embeds"
KEPT = ("inputs_embeds", "position_ids", "visual_pos_masks", "per_layer_inputs")


class Encodings:
    """Images as the language model receives them, so that fine-tuning need not run the vision encoder again.

    They wait in a file with no name, so memory stays flat and a killed run leaves nothing behind. It holds at most
    `room` bytes, and no more than it leaves free. Whatever it lacks is encoded again.
    """

    def __init__(self, folder: Path, room: int) -> None:
        self.folder, self.room, self.full = folder, room, False
        folder.mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._places: dict[Media, tuple[Prefix, int, int]] = {}

    def __contains__(self, media: Media) -> bool:
        return media in self._places

    def read(self, media: Media, model: Any) -> Prefix:
        """Its `inputs` are the decoder's."""
        prefix, start, size = self._places[media]
        self._file.seek(start)
        return replace(prefix, inputs=to_model(safetensors.torch.load(self._file.read(size)), model))

    def add(self, prefix: Prefix, arguments: Mapping[str, Any]) -> None:
        if self.full:
            return
        content, start = safetensors.torch.save(decoder_tensors(arguments)), self._file.seek(0, 2)
        if start + len(content) > min(self.room, shutil.disk_usage(self.folder).free - len(content)):
            self.full = True
            log.info("%d encoded images are kept for fine-tuning; others are encoded at each use", len(self._places))
        elif self._written(content):
            self._places[prefix.media] = replace(prefix, inputs={}, boxes=None), start, len(content)
        else:  # evidence and checkpoints need the space more
            self.full, self._places = True, {}
            self._file.truncate(0)
            log.warning("The disk of %s is full, so fine-tuning encodes each image at each use", self.folder)

    def close(self) -> None:
        self._file.close()

    def _written(self, content: bytes) -> bool:
        try:
            return self._file.write(content) == len(content)
        except OSError:
            return False


def decoder_tensors(arguments: Mapping[str, Any]) -> dict[str, Tensor]:
    """What is kept of the decoder's arguments."""
    tensors = {name: arguments[name].contiguous() for name in KEPT if arguments.get(name) is not None}
    if arguments.get(DEEPSTACK) is not None:
        tensors[DEEPSTACK] = torch.stack(list(arguments[DEEPSTACK]))
    return tensors
