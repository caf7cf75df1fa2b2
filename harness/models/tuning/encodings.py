"""Each image as the language model receives it, so that the frozen vision encoder runs once per image."""

import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from harness.core.errors import HarnessError
from harness.core.media import Media
from harness.core.progress import progress_bar
from harness.models.chat import Chat
from harness.models.hf.hooks import arguments_reaching, image_token_ids, to_model
from harness.models.hf.prefix import Prefix

DEEPSTACK = "deepstack_visual_embeds"


class Encoding(NamedTuple):
    prefix: Prefix
    tensors: dict[str, Tensor]
    """The decoder's inputs for the prefix."""


class Encodings:
    """They wait in a file with no name, so memory stays flat and a killed run leaves nothing behind."""

    def __init__(self, model: Any, chat: Chat, folder: Path) -> None:
        self.model, self.chat, self.folder = model, chat, folder
        folder.mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._places: dict[Media, tuple[Prefix, int, int]] = {}

    def __getitem__(self, media: Media) -> Encoding:
        if media not in self._places:
            self._add(media)
        prefix, start, size = self._places[media]
        self._file.seek(start)
        return Encoding(prefix, to_model(safetensors.torch.load(self._file.read(size)), self.model))

    def prepare(self, images: Iterable[Media]) -> None:
        new = [media for media in images if media not in self._places]
        with progress_bar("Encoding images for fine-tuning", len(new), "image") as bar:
            for media in new:
                self._add(media)
                bar.update()

    def close(self) -> None:
        self._file.close()

    @torch.no_grad()
    def _add(self, media: Media) -> None:
        prefix = Prefix.of(media, self.chat, image_token_ids(self.model.config))
        inputs = to_model(prefix.inputs, self.model)
        given = arguments_reaching(self.model.get_decoder(), lambda: self.model(**inputs, use_cache=False))
        tensors = {name: given.get(name) for name in ("inputs_embeds", "position_ids", "visual_pos_masks")}
        tensors[DEEPSTACK] = torch.stack(list(given[DEEPSTACK])) if given.get(DEEPSTACK) is not None else None
        content = safetensors.torch.save(
            {name: each.contiguous() for name, each in tensors.items() if each is not None}
        )
        try:
            start = self._file.seek(0, 2)
            self._file.write(content)
            self._file.flush()
        except OSError as error:
            raise HarnessError(
                f"cannot write in {self.folder}: {error.strerror}; free some space, and run again"
            ) from error
        self._places[media] = replace(prefix, inputs={}, boxes=None), start, len(content)
