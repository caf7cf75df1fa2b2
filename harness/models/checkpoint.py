"""Settles which checkpoint runs where, pinned to its exact contents, without loading it."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from safetensors import SafetensorError

from harness.core.errors import HarnessError, one_line, require_extra
from harness.core.files import read_text, shareable_path, write_atomic
from harness.core.hashing import digest
from harness.core.media import Media
from harness.core.progress import log, progress_bar
from harness.models.base import LOADED, Backend, Footprint, ImageConfig, ModelConfig, VisualInput
from harness.models.families import attention_layers, family_of
from harness.models.hardware import (
    choose_device,
    default_checkpoint,
    default_dtype,
    device_name,
    free_gpu_memory,
    release_memory,
)
from harness.models.requests import ImageRequests, Outcome

TEMPLATE_FILES = ("chat_template.jinja", "chat_template.json", "processor_config.json", "tokenizer_config.json")
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
BYTES_OF = {"float32": 4, "bfloat16": 2, "float16": 2}
SHAPE = ("num_hidden_layers", "num_attention_heads", "hidden_size")


class FolderKind(NamedTuple):
    """What a folder or Hub repository holds, and the arguments that name it."""

    noun: str
    argument: str
    revision_argument: str
    config_file: str
    type_key: str
    files: str
    """A pattern for those that can change the evidence."""


MODEL = FolderKind("model", "pretrained", "revision", "config.json", "model_type", "*")
ADAPTER = FolderKind("adapter", "peft", "peft_revision", "adapter_config.json", "peft_type", "adapter_*")


@dataclass(frozen=True)
class Checkpoint:
    name: str
    """The Hub id, or a local folder's own name."""
    location: str
    """What `from_pretrained` is given. With no network, a Hub model's is its folder in the cache."""
    revision: str
    """The Hub commit, or a digest of a local folder's files."""
    local: bool
    config: Mapping[str, Any] = field(compare=False)
    """Its `config.json`, or an adapter's `adapter_config.json`."""
    kind: FolderKind = MODEL

    @property
    def model_type(self) -> str:
        return str(self.config["model_type"])

    @property
    def dtype(self) -> str | None:
        """That of its weights, if it says."""
        return self.config.get("dtype") or self.config.get("torch_dtype")

    @property
    def text_config(self) -> Mapping[str, Any]:
        return self.config.get("text_config") or self.config

    @property
    def quantization(self) -> str | None:
        """The method, if its weights are quantised."""
        found = self.config.get("quantization_config") or self.text_config.get("quantization_config")
        return str(found.get("quant_method", "an unnamed method")) if found else None

    @property
    def hub_revision(self) -> str | None:
        return None if self.local else self.revision

    @property
    def source(self) -> str:
        """What names it again."""
        return self.location if self.local else self.name

    def chat_template(self) -> str:
        """Its text, read without the seconds that importing transformers takes. It is empty if there is none."""
        for path in filter(None, map(self.file, TEMPLATE_FILES)):
            text = read_text(path)
            if template := text if path.suffix == ".jinja" else json.loads(text).get("chat_template"):
                return str(template)
        return ""

    def generation_config(self) -> Any:
        from transformers import GenerationConfig

        return GenerationConfig.from_pretrained(self.location, revision=self.hub_revision or "main")

    def weight_bytes(self) -> tuple[int, int] | None:
        """The size of its weights' files, and of those still to download. `None` if the Hub does not say."""
        from httpx2 import HTTPError

        try:
            for name in WEIGHT_FILES:
                index = None if self._held(name) else self.file(f"{name}.index.json")
                names = set(json.loads(read_text(index))["weight_map"].values()) if index else {name}
                if all((sizes := {each: self._size(each) for each in names}).values()):
                    return sum(sizes.values()), sum(size for each, size in sizes.items() if not self._held(each))
        except (OSError, ValueError, KeyError, HTTPError) as error:  # loading will name the cause
            log.debug("The size of %s is not known: %s", self.name, one_line(error))
        return None

    def _held(self, name: str) -> Path | None:
        """The file, if it is on this machine."""
        from huggingface_hub import try_to_load_from_cache

        if self.local or self.location != self.name:
            return path if (path := Path(self.location, name)).is_file() else None
        cached = try_to_load_from_cache(self.name, name, revision=self.revision)
        return Path(cached) if isinstance(cached, str) else None

    def _size(self, name: str) -> int:
        """0 if there is no such file."""
        from huggingface_hub import get_hf_file_metadata, hf_hub_url
        from huggingface_hub.errors import HfHubHTTPError

        if (path := self._held(name)) or self.local or self.location != self.name:
            return path.stat().st_size if path else 0
        try:
            return get_hf_file_metadata(hf_hub_url(self.name, name, revision=self.revision)).size or 0
        except HfHubHTTPError as error:
            if error.response.status_code != 404:
                raise
        return 0

    def file(self, name: str) -> Path | None:
        """It is downloaded if need be."""
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError

        if self.local or self.location != self.name:
            return self._held(name)
        try:
            return Path(hf_hub_download(self.name, name, revision=self.revision))
        except EntryNotFoundError as error:
            answer = error if isinstance(error, HfHubHTTPError) else error.__cause__  # a mirror's plain 404 is a cause
            if isinstance(answer, HfHubHTTPError) and answer.response.status_code == 404:
                return None
            raise


def resolve_checkpoint(pretrained: str, revision: str | None, cache_dir: Path, kind: FolderKind = MODEL) -> Checkpoint:
    if pretrained == LOADED:
        raise HarnessError("this was made with a loaded model; give it again in Python, as model= and processor=")
    folder = Path(pretrained).expanduser()
    if not folder.is_dir():
        if pretrained.startswith((".", "/", "~")):
            raise HarnessError(
                f"the {kind.noun}'s folder {pretrained} does not exist; name it with {kind.argument}=FOLDER"
            )
        from harness.core.remote import hub_answers

        online = hub_answers()
        config = _hub_config(pretrained, revision, kind, online=online)
        location = pretrained if online else str(config.parent)
        return Checkpoint(pretrained, location, config.parent.name, False, _read_config(config, kind), kind)
    if revision is not None:
        raise HarnessError(
            f"{kind.revision_argument}={revision} applies to Hub models, and {pretrained} is a local folder"
        )
    folder = folder.resolve()
    if kind == MODEL and (folder / ADAPTER.config_file).is_file() and not (folder / MODEL.config_file).is_file():
        raise HarnessError(f"{pretrained} holds an adapter; name it with --model_args peft={pretrained}")
    values = _read_config(folder / kind.config_file, kind)
    return Checkpoint(folder.name, str(folder), _folder_digest(folder, kind, cache_dir), True, values, kind)


def _hub_config(repo: str, revision: str | None, kind: FolderKind, *, online: bool) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repo, kind.config_file, revision=revision, local_files_only=not online))
    except (OSError, ValueError) as error:
        cause = one_line(error) if online else "it cannot be reached, and the cache holds no copy"
        raise HarnessError(
            f"the {kind.noun} {repo!r} is not a local folder, and the Hub did not serve it; check the name, "
            f"the network and `hf auth login` ({cause:.200})"
        ) from error


def _read_config(config: Path, kind: FolderKind) -> dict[str, Any]:
    try:
        values = json.loads(read_text(config))
        return {**values, kind.type_key: values[kind.type_key]}
    except (ValueError, KeyError, TypeError) as error:
        raise HarnessError(f"{config} is not a transformers configuration with a {kind.type_key}") from error


def _folder_digest(folder: Path, kind: FolderKind, cache_dir: Path) -> str:
    """Covers the weights, tokenizer, chat template and processor settings."""
    files = sorted(path for path in folder.glob(kind.files) if path.is_file() and not path.name.startswith("."))
    digests = {}
    with progress_bar("Hashing the weights", sum(path.stat().st_size for path in files), "B") as bar:
        for path in files:
            digests[path.name] = _file_digest(path, cache_dir)
            bar.update(path.stat().st_size)
    return f"sha256:{digest(digests)[:40]}"


def _file_digest(path: Path, cache_dir: Path) -> str:
    """Large files are hashed once per change: unlike mtime, ctime cannot be set back."""
    stat = path.stat()
    memo = cache_dir / "weights" / digest(str(path), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    if memo.is_file():
        return memo.read_bytes().hex()
    with path.open("rb") as file:
        value = hashlib.file_digest(file, "sha256").digest()
    if stat.st_size > 1 << 26:
        write_atomic(memo, value)
    return value.hex()


TILED_LONGEST_EDGE = 1024


class CheckpointArguments(ImageConfig):
    pretrained: str | None = None
    revision: str | None = None
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    trust_remote_code: bool = False
    tile_small_images: bool | None = None
    """Whether a small image too is scaled up to `longest_edge`, and cut into tiles. By default, if that is given."""

    def area_options(self, image_processor: Any) -> dict[str, Any]:
        """`max_pixels` and `min_pixels` for a processor that takes them itself, as Qwen's does."""
        takes = getattr(getattr(image_processor, "valid_kwargs", None), "__annotations__", ())
        if not (self.max_pixels or self.min_pixels) or "max_pixels" not in takes:
            return {}
        own = image_processor.size
        most = self.max_pixels or max(own["longest_edge"], self.min_pixels or 0)
        return {"size": {"shortest_edge": self.min_pixels or min(own["shortest_edge"], most), "longest_edge": most}}

    def preprocess_for(self, image_processor: Any, media: Media) -> VisualInput:
        """An image is scaled to its area once: by the processor, if that can."""
        if media.video or not self.area_options(image_processor):
            return self.preprocess(media)
        return self.model_copy(update={"max_pixels": None, "min_pixels": None}).preprocess(media)


class LocalBackend(Backend):
    """Settles which checkpoint runs where. `arguments` then holds no `auto` and no open revision."""

    loading_note = ""

    def __init__(self, arguments: CheckpointArguments, config: ModelConfig, cache_dir: Path) -> None:
        self.remote = config.ray_address is not None
        self.device = choose_device(config.device, remote=self.remote)
        self.batch_size, self.distributed = config.batch_size, config.distributed
        self.name, self.checkpoint = self.resolve(arguments, cache_dir)
        if self.checkpoint.model_type == "smolvlm":
            require_extra("smolvlm2", "SmolVLM2's processor", "num2words")
        self.family = family_of(self.checkpoint.config)
        if arguments.tile_small_images is not None and not self.family.tiled:
            raise HarnessError(f"tile_small_images is for SmolVLM's families, and has no effect on {self.name}")
        dtype = default_dtype(self.device, self.family, self.checkpoint.dtype)
        tiles_all = arguments.tile_small_images or (arguments.tile_small_images is None and arguments.longest_edge)
        self.arguments = arguments.model_copy(
            update={
                "pretrained": shareable_path(self.checkpoint.source),
                "revision": self.checkpoint.hub_revision,
                "dtype": dtype if arguments.dtype == "auto" else arguments.dtype,
                "longest_edge": arguments.longest_edge or (TILED_LONGEST_EDGE if self.family.tiled else None),
                "tile_small_images": False if self.family.tiled and not tiles_all else None,
            }
        )
        if self.checkpoint.location != self.checkpoint.source:
            log.warning("The Hub cannot be reached, so its cached copy is used: commit %.12s", self.checkpoint.revision)
        edge = f", longest_edge={self.arguments.longest_edge}" if self.arguments.longest_edge else ""
        log.info("Model: %s (%s, %s on %s%s)", self.name, self.kind, self.arguments.dtype, self.device, edge)

    def resolve(self, arguments: Any, cache_dir: Path) -> tuple[str, Checkpoint]:
        """What results call the model, and its checkpoint."""
        pretrained = arguments.pretrained or default_checkpoint(self.device)
        checkpoint = resolve_checkpoint(pretrained, arguments.revision, cache_dir)
        return checkpoint.name, checkpoint

    def settings(self) -> dict[str, Any]:
        model = {"revision": self.checkpoint.revision, "dtype": self.arguments.dtype}
        model |= {"attention": "by block"} if attention_layers(self.checkpoint.config) else {}
        small = {"small_images": "one tile"} if self.arguments.tile_small_images is False else {}
        return model | self.arguments.image_settings() | small

    def flags(self) -> dict[str, Any]:
        """Never `trust_remote_code`: repeating someone's result must not run code unasked."""
        shared = set(CheckpointArguments.model_fields) - {"trust_remote_code"}
        return {"model": self.kind, "model_args": self.arguments.model_dump(include=shared, exclude_defaults=True)}

    def settled_arguments(self) -> dict[str, Any]:
        tiles = {"tile_small_images": self.arguments.tile_small_images is not False} if self.family.tiled else {}
        return {"dtype": self.arguments.dtype} | tiles

    def collect(self, images: Iterable[ImageRequests]) -> Iterator[list[Outcome]]:
        outcomes: Iterator[list[Outcome]] = self.engine.collect(images)
        return outcomes

    def images_per_batch(self, auto_on_cpu: int, auto_on_gpu: int) -> int:
        auto = auto_on_cpu if self.device.startswith("cpu") else auto_on_gpu
        return auto if self.batch_size == "auto" else self.batch_size

    def hardware(self) -> str:
        return device_name(self.device)

    def footprint(self) -> Footprint:
        checkpoint, on_gpu = self.checkpoint, self.device.startswith("cuda")
        weights, download = checkpoint.weight_bytes() or (None, 0)
        if weights and not checkpoint.quantization:
            weights = weights * BYTES_OF[self.arguments.dtype] // BYTES_OF.get(str(checkpoint.dtype), 4)
        available = self.gpu_memory() if on_gpu and not self.distributed else None
        shape = (checkpoint.text_config.get(name, 0) for name in SHAPE)
        return Footprint(weights, 0 if self.remote else download, on_gpu, available, *shape)

    def gpu_memory(self) -> int | None:
        """How much it can have, unless it can do with less than its weights."""
        return free_gpu_memory(self.device)

    def load(self) -> None:
        _ = self.engine

    def close(self) -> None:
        if vars(self).pop("engine", None):
            release_memory()

    @cached_property
    def engine(self) -> Any:
        log.info("Loading %s%s", self.name, self.loading_note)
        return self.load_engine()

    def load_engine(self) -> Any:
        """The loaded model, with a `collect` like the backend's."""
        raise NotImplementedError

    def box_frame(self, media: Media) -> tuple[int, int] | None:
        if self.arguments.boxes == "thousandths" or (self.arguments.boxes == "auto" and not self.family.pixel_boxes):
            return None
        if not self.family.pixel_boxes:
            return self.arguments.preprocess(media).images[-1].size
        processor = self._image_processor
        image = self.arguments.preprocess_for(processor, media).images[-1]
        _, rows, columns = processor(images=[image], **self.arguments.area_options(processor))["image_grid_thw"][0]
        return int(columns) * processor.patch_size, int(rows) * processor.patch_size

    @cached_property
    def _image_processor(self) -> Any:
        from transformers import AutoImageProcessor

        return self.load_part(AutoImageProcessor)

    def load_part(self, part: Any, **options: Any) -> Any:
        """`part` is any class of transformers that has `from_pretrained`."""
        try:
            return part.from_pretrained(self.checkpoint.location, **self.loading_options(), **options)
        except (OSError, ValueError, TypeError, ImportError, RuntimeError, SafetensorError) as error:
            raise self.cannot_load(error) from error

    def loading_options(self) -> dict[str, Any]:
        """For every `from_pretrained`. An explicit `False` keeps transformers from asking on the terminal."""
        return {"revision": self.checkpoint.hub_revision, "trust_remote_code": self.arguments.trust_remote_code}

    def cannot_load(self, error: Exception) -> HarnessError:
        if "trust_remote_code" in str(error):
            return HarnessError(
                f"{self.name} needs its own code to run; if you trust it, add --model_args trust_remote_code=true"
            )
        method = f", which is quantised with {self.checkpoint.quantization}" if self.checkpoint.quantization else ""
        return HarnessError(f"cannot load {self.name}{method}: {one_line(error):.400}")
