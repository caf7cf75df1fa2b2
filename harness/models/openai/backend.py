"""The backend for a model behind an OpenAI-compatible server."""

from collections.abc import Generator, Iterable
from pathlib import Path
from typing import Any

from harness.core.candidates import Candidates
from harness.core.evidence import FollowUp, Greedy, Internal, Need, Reprompt, Samples, TokenLogprobs
from harness.core.media import Media
from harness.core.progress import log
from harness.core.tuning import Tuned
from harness.models.base import Backend, Outcome, Visit
from harness.models.choice import ModelChoice
from harness.models.openai.address import Address
from harness.models.openai.arguments import OpenAIArguments


class OpenAIBackend(Backend):
    """Only `collect` talks to the server, or reads the key."""

    continues_replies = False

    def __init__(self, choice: ModelChoice, cache_dir: Path) -> None:
        arguments = OpenAIArguments.read(choice.model_args)
        self.address = Address.parse(arguments.base_url)
        hosted = self.address.is_openai if arguments.hosted is None else arguments.hosted
        self.arguments = arguments.model_copy(update={"hosted": hosted, "base_url": None})
        self.name = arguments.pretrained
        self._collecting: Generator[list[Outcome], None, None] | None = None
        log.info("Model: %s (openai, at %s)", self.name, self.address.url)

    def settings(self) -> dict[str, Any]:
        asking = self.arguments.model_dump(
            mode="json", include={"pretrained", "revision", "hosted", "omit", "logprobs", "top_logprobs"}
        )
        return {"backend": "openai", "server": self.address.label, **asking, **self.arguments.sight_settings()}

    def flags(self) -> dict[str, Any]:
        """Never `base_url`: it may be private, and repeating a result must not send images anywhere unasked."""
        arguments = self.arguments.model_dump(
            mode="json", exclude={"concurrency", "timeout", "retries"}, exclude_defaults=True
        )
        return {"model": "openai", "model_args": arguments}

    def refusal(self, need: Need[Any]) -> str | None:
        match need:
            case Greedy() | Samples() | Reprompt():
                return None
            case TokenLogprobs() | FollowUp():
                return None if self.arguments.logprobs else "it needs log-probabilities, and logprobs=false is set"
            case Internal() | Candidates():
                return "it needs the model's states or attention, which a server does not show; use --model hf"
            case Tuned():
                return "a server does not fine-tune; use --model hf"
        return f"a server cannot give {need.kind} evidence; use --model hf"

    def box_frame(self, media: Media) -> tuple[int, int] | None:
        return self.arguments.look(media).images[-1].size if self.arguments.boxes == "pixels" else None

    def collect(self, visits: Iterable[Visit]) -> Generator[list[Outcome], None, None]:
        from harness.models.openai.collecting import collect

        self._collecting = collect(self.address, self.arguments, visits)
        return self._collecting

    def close(self) -> None:
        """Cancels whatever is still in flight."""
        if self._collecting is not None:
            self._collecting.close()
            self._collecting = None
