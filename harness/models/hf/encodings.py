"""Keeps encoded images on disk for fine-tuning."""

import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from harness.core.errors import HarnessError
from harness.core.media import Media
from harness.models.hf.capture import to_model
from harness.models.hf.prefix import Prefix

DEEPSTACK = "deepstack_visual_embeds"
KEPT = ("inputs_embeds", "position_ids", "visual_pos_masks", "per_layer_inputs")


class Encodings:
    """Each image as the language model receives it, so that fine-tuning never runs the vision encoder again.

    They wait in a file with no name, so memory stays flat and a killed run leaves nothing behind.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._places: dict[Media, tuple[Prefix, int, int]] = {}

    def __contains__(self, media: Media) -> bool:
        return media in self._places

    def read(self, media: Media, model: Any) -> Prefix:
        """Its `inputs` are the decoder's."""
        prefix, start, size = self._places[media]
        self._file.seek(start)
        return replace(prefix, inputs=to_model(safetensors.torch.load(self._file.read(size)), model))

    def add(self, prefix: Prefix, arguments: Mapping[str, Any]) -> None:
        tensors = {name: arguments[name].contiguous() for name in KEPT if arguments.get(name) is not None}
        if arguments.get(DEEPSTACK) is not None:
            tensors[DEEPSTACK] = torch.stack(list(arguments[DEEPSTACK]))
        content = safetensors.torch.save(tensors)
        try:
            start = self._file.seek(0, 2)
            self._file.write(content)
            self._file.flush()
        except OSError as error:
            raise HarnessError(
                f"cannot write in {self.folder}: {error.strerror}; free some space, then run again"
            ) from error
        self._places[prefix.media] = replace(prefix, inputs={}, boxes=None), start, len(content)

    def close(self) -> None:
        with suppress(OSError):  # what could not be written has been reported
            self._file.close()
