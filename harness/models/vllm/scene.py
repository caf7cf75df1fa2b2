"""One image or video, and the prompts that show it to vLLM."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from harness.core.errors import QuestionError
from harness.core.hashing import digest
from harness.core.media import Media
from harness.models.chat import Chat, Turns, video_metadata
from harness.models.vllm.process import USE_TRANSFORMERS, Completion, Job

TRIAL: Turns = ("?",)
WHOLE_DISTRIBUTION = {
    "n": 1,
    "top_k": 0,
    "top_p": 1.0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "min_tokens": 0,
}
ONE_GREEDY_TOKEN = {"temperature": 0.0, "max_tokens": 1, "logprobs": 0}


class Scene:
    def __init__(self, chat: Chat, media: Media, *, takes_video: bool) -> None:
        self.chat, self.name = chat, media.name
        sight = chat.look(media)
        self.layout = chat.layout(sight)
        modality = self.layout[0]
        if modality == "video" and not takes_video:
            raise QuestionError(f"{media.name}: vLLM cannot show video to this model; {USE_TRANSFORMERS}")
        items: list[Any] = [(sight.stacked(), video_metadata(sight))] if modality == "video" else sight.images
        self.media = {
            "multi_modal_data": {modality: items},
            # With no names, vLLM hashes the pixels anew for every sample.
            "multi_modal_uuids": {modality: [digest(media.identity(), index) for index in range(len(items))]},
            "mm_processor_kwargs": chat.processor_options(sight),
        }
        self.expected: list[int] = chat.process(media.name, sight, TRIAL)["input_ids"][0].tolist()

    def tokens(self, turns: Turns) -> list[int]:
        """With one placeholder for each image, which vLLM expands."""
        text = self.chat.render(self.layout, turns)
        return list(self.chat.tokenizer.encode(text, add_special_tokens=self.chat.adds_start(text), verbose=False))

    def job(self, tokens: Sequence[int], **sampling: Any) -> Job:
        """Without `sampling`, it asks for one greedy token."""
        ends = {"ignore_eos": True, "stop_token_ids": sorted(self.chat.end_tokens)}
        prompt = {"prompt_token_ids": list(tokens), **self.media}
        return Job(prompt, WHOLE_DISTRIBUTION | ONE_GREEDY_TOKEN | ends | sampling)

    def trial(self) -> Job:
        """A short question whose tokens under transformers are known."""
        return self.job(self.tokens(TRIAL))

    def check_tokens(self, trial: Completion) -> None:
        if trial.prompt_tokens.tolist() != self.expected:
            raise QuestionError(
                f"{self.name}: vLLM's {len(trial.prompt_tokens):,} prompt tokens differ from transformers' "
                f"{len(self.expected):,}; {USE_TRANSFORMERS}"
            )

    def room(self, tokens: Sequence[int], context: int) -> int:
        """How many more tokens the context holds after this prompt."""
        return context - len(tokens) - self._expansion

    def check_room(self, job: Job, context: int) -> None:
        """vLLM would cut the reply short without a word."""
        if (excess := job.sampling["max_tokens"] - self.room(job.prompt["prompt_token_ids"], context)) > 0:
            raise QuestionError(
                f"{self.name}: prompt and reply exceed vLLM's context of {context:,} tokens by {excess:,}; "
                "lower longest_edge or max_new_tokens, or raise max_model_len"
            )

    @cached_property
    def _expansion(self) -> int:
        return len(self.expected) - len(self.tokens(TRIAL))
