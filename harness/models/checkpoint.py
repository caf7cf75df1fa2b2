"""Pins a checkpoint to its exact contents without loading it."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from harness.core.errors import HarnessError, one_line
from harness.core.files import read_text, write_atomic
from harness.core.hashing import digest
from harness.core.hub import hub_answers
from harness.core.progress import progress_bar

TEMPLATE_FILES = ("chat_template.jinja", "chat_template.json", "processor_config.json", "tokenizer_config.json")


@dataclass(frozen=True)
class Checkpoint:
    name: str
    """The Hub id, or a local folder's own name."""
    location: str
    """What `from_pretrained` is given. With no network, a Hub model's is its folder in the cache."""
    revision: str
    """The Hub commit, or a digest of a local folder's files."""
    local: bool
    model_type: str

    @property
    def hub_revision(self) -> str | None:
        return None if self.local else self.revision

    @property
    def source(self) -> str:
        """What names it again."""
        return self.location if self.local else self.name

    def chat_template(self) -> str:
        """Its text, read without the seconds that importing transformers takes. It is empty if there is none."""
        for path in filter(None, map(self._file, TEMPLATE_FILES)):
            text = read_text(path)
            if template := text if path.suffix == ".jinja" else json.loads(text).get("chat_template"):
                return str(template)
        return ""

    def _file(self, name: str) -> Path | None:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError

        if self.local or self.location != self.name:
            return path if (path := Path(self.location, name)).is_file() else None
        try:
            return Path(hf_hub_download(self.name, name, revision=self.revision))
        except EntryNotFoundError as error:
            answer = error if isinstance(error, HfHubHTTPError) else error.__cause__  # a mirror's plain 404 is a cause
            if isinstance(answer, HfHubHTTPError) and answer.response.status_code == 404:
                return None
            raise


def resolve_checkpoint(pretrained: str, revision: str | None, cache_dir: Path) -> Checkpoint:
    folder = Path(pretrained).expanduser()
    if not folder.is_dir():
        if pretrained.startswith((".", "/", "~")):
            raise HarnessError(f"the model's folder {pretrained} does not exist; name it with pretrained=FOLDER")
        online = hub_answers()
        config = _hub_config(pretrained, revision, online=online)
        location = pretrained if online else str(config.parent)
        return Checkpoint(pretrained, location, config.parent.name, False, _model_type(config))
    if revision is not None:
        raise HarnessError(f"revision={revision} applies to Hub models, and {pretrained} is a local folder")
    folder = folder.resolve()
    model_type = _model_type(folder / "config.json")
    return Checkpoint(folder.name, str(folder), _folder_digest(folder, cache_dir), True, model_type)


def _hub_config(repo: str, revision: str | None, *, online: bool) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repo, "config.json", revision=revision, local_files_only=not online))
    except (OSError, ValueError) as error:
        cause = one_line(error) if online else "it cannot be reached, and the cache holds no copy"
        raise HarnessError(
            f"the model {repo!r} is not a local folder, and the Hub did not serve it; check the name, "
            f"the network and `hf auth login` ({cause:.200})"
        ) from error


def _model_type(config: Path) -> str:
    try:
        return str(json.loads(read_text(config))["model_type"])
    except (ValueError, KeyError, TypeError) as error:
        raise HarnessError(f"{config} is not a transformers configuration with a model_type") from error


def _folder_digest(folder: Path, cache_dir: Path) -> str:
    """Covers the weights, tokenizer, chat template and processor settings."""
    files = sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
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
