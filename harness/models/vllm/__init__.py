"""The vLLM backend, which gives all the evidence that needs no look inside the model."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from pydantic import Field, PositiveInt

from harness.core.calls import Generate, ScoreOptions
from harness.core.errors import HarnessError, QuestionError, require_extra
from harness.core.hashing import digest
from harness.core.media import Media
from harness.models.base import ModelConfig
from harness.models.chat import Chat, ChatArguments, ChatBackend, Turns, video_metadata
from harness.models.decoding import ChatCalls, Conversation, SequenceState
from harness.models.hardware import total_gpu_memory
from harness.models.requests import ImageRequests, Measurement, Outcome, Request, RequestState, complete, prefetched
from harness.models.vllm.limits import Limits, SizedProcess
from harness.models.vllm.process import USE_TRANSFORMERS, EngineProcess, Job, VLLMOutput

AUTO_ON_CPU = 4
AUTO_ON_GPU = 32
CPU_CACHE_BYTES = 2 << 30
MOST_STOPS = 4
"""vLLM refuses more. A reply is cut at the others as it is replayed."""
VIDEO_MODEL_TYPES = frozenset({"qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe"})
ROUND_QUESTIONS = 256
"""The most that a killed run loses."""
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


class VLLMImage:
    """One image or video, and the prompts that show it to vLLM."""

    def __init__(self, chat: Chat, media: Media, *, takes_video: bool) -> None:
        self.chat, self.name = chat, media.name
        visual = chat.preprocess(media)
        self.layout = chat.layout(visual)
        modality = self.layout[0]
        if modality == "video" and not takes_video:
            raise QuestionError(f"{media.name}: vLLM cannot show video to this model; {USE_TRANSFORMERS}")
        items: list[Any] = [(visual.stacked(), video_metadata(visual))] if modality == "video" else visual.images
        self.media = {
            "multi_modal_data": {modality: items},
            # With no names, vLLM hashes the pixels anew for every sample.
            "multi_modal_uuids": {modality: [digest(media.identity(), index) for index in range(len(items))]},
            "mm_processor_kwargs": chat.processor_options(visual),
        }
        self.expected: list[int] = chat.process(media.name, visual, TRIAL)["input_ids"][0].tolist()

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

    def mismatch(self, trial: VLLMOutput | QuestionError) -> QuestionError | None:
        if isinstance(trial, QuestionError):
            return trial
        if trial.prompt_tokens.tolist() == self.expected:
            return None
        counts = f"vLLM's {len(trial.prompt_tokens):,} prompt tokens differ from transformers' {len(self.expected):,}"
        return QuestionError(f"{self.name}: {counts}; {USE_TRANSFORMERS}")

    def room(self, tokens: Sequence[int], context: int) -> int:
        """How many more tokens the context holds after this prompt."""
        return context - len(tokens) - self._expansion

    def limits(self, job: Job) -> Limits:
        """Clips differ in their number of frames, so the first that is shown as images makes room for any."""
        tokens = len(job.prompt["prompt_token_ids"]) + self._expansion + job.sampling["max_tokens"]
        images = self.chat.limits.max_frames if len(self.layout) > 1 else 1
        return Limits(tokens, images, self.layout.count("video"))

    def too_long(self, job: Job, context: int) -> QuestionError | None:
        """vLLM would cut the reply short without a word."""
        if (excess := self.limits(job).tokens - context) <= 0:
            return None
        return QuestionError(
            f"{self.name}: prompt and reply exceed vLLM's context of {context:,} tokens by {excess:,}; "
            "lower longest_edge or max_new_tokens, or raise max_model_len"
        )

    @cached_property
    def _expansion(self) -> int:
        return len(self.expected) - len(self.tokens(TRIAL))


VLLMConversation = Conversation[VLLMImage]


class VLLMDecoder:
    """Writes and scores replies as vLLM's jobs."""

    def __init__(self, chat: Chat, process: SizedProcess) -> None:
        self.chat, self.process = chat, process

    def room(self, conversation: VLLMConversation) -> int:
        return conversation.image.room(conversation.image.tokens(conversation.turns), self.process.context)

    def write(self, sequences: Sequence[tuple[VLLMConversation, SequenceState]]) -> None:
        """vLLM's limit and stop strings know no reasoning, and it stops even at a line break that opens a reply.

        What it cuts short is written again, with no stop strings and with room to reason.
        """
        for to_the_end in (True,) if self.chat.closing else (False, True):
            jobs = [
                (conversation.image, _writing_job(conversation, sequence, to_the_end=to_the_end))
                for conversation, sequence in sequences
            ]
            cut_short = []
            for (conversation, sequence), output in zip(sequences, _run(self.process, jobs), strict=True):
                if isinstance(output, QuestionError):
                    sequence.refused = output
                elif to_the_end or replayed(sequence.blank_copy(), output).done:
                    replayed(sequence, output)
                else:
                    cut_short.append((conversation, sequence))
            sequences = cut_short

    def score(self, replies: Sequence[tuple[VLLMConversation, Sequence[int]]]) -> list[float | QuestionError]:
        """One job for each start of a reply gives the log-probabilities of the tokens that can follow it."""
        following = defaultdict(set)
        for conversation, tokens in replies:
            for index, token in enumerate(tokens):
                following[conversation, tuple(tokens[:index])].add(token)
        jobs = []
        for (conversation, start), own in following.items():
            prompt = [*conversation.image.tokens(conversation.turns), *conversation.reasoning, *start]
            jobs.append(
                (conversation.image, conversation.image.job(prompt, logprob_token_ids=sorted(own), logprobs=len(own)))
            )
        after = dict(zip(following, _run(self.process, jobs), strict=True))

        def total(conversation: VLLMConversation, tokens: Sequence[int]) -> float | QuestionError:
            logprob = 0.0
            for index, token in enumerate(tokens):
                if isinstance(output := after[conversation, tuple(tokens[:index])], QuestionError):
                    return output
                logprob += output.steps[0][token]
            return logprob

        return [total(*reply) for reply in replies]


def _run(process: SizedProcess, jobs: Sequence[tuple[VLLMImage, Job]]) -> list[VLLMOutput | QuestionError]:
    """All at once, but for those that the context cannot hold."""
    process.fit([image.limits(job) for image, job in jobs])
    errors = [image.too_long(job, process.context) for image, job in jobs]
    outputs = iter(process.generate([job for (_, job), error in zip(jobs, errors, strict=True) if not error]))
    return [error or next(outputs) for error in errors]


def _writing_job(conversation: VLLMConversation, sequence: SequenceState, *, to_the_end: bool) -> Job:
    """Each sample is a job: `n` would number the seeds itself."""
    length = {"max_tokens": sequence.decoding.max_new_tokens, "stop": list(sequence.decoding.until[:MOST_STOPS])}
    draw = {"temperature": sequence.temperature, "seed": sequence.seed} if sequence.temperature else {}
    return conversation.image.job(
        conversation.image.tokens(conversation.turns),
        **({"max_tokens": sequence.most_tokens} if to_the_end else length),
        **draw,
    )


def replayed(sequence: SequenceState, output: VLLMOutput) -> SequenceState:
    """It takes vLLM's tokens until it is done, so that a reply ends where transformers would end it."""
    for token, step in zip(output.tokens, output.steps, strict=True):
        if not sequence.done:
            sequence.add(token, step[token])
    return sequence


class VLLMEngine:
    def __init__(self, backend: "VLLMBackend", chat: Chat, process: SizedProcess) -> None:
        self.backend, self.chat, self.process = backend, chat, process

    def collect(self, images: Iterable[ImageRequests]) -> Iterator[list[Outcome]]:
        most = self.backend.images_per_batch(AUTO_ON_CPU, AUTO_ON_GPU)
        for batch, failed in prefetched(images, self._prepare, lambda batch: len(batch) >= most):
            states = []
            for (image, own), error in zip(batch, self._admit([own for _, own in batch]), strict=True):
                if error:
                    failed += image.failed(error)
                else:
                    states += [RequestState(each, self.backend.capabilities, own) for each in image.requests]
            if failed:
                yield failed
            for start in range(0, len(states), ROUND_QUESTIONS):
                yield self._complete(states[start : start + ROUND_QUESTIONS])

    def _prepare(self, image: ImageRequests) -> VLLMImage:
        return VLLMImage(self.chat, image.media, takes_video=self.backend.takes_video)

    def _admit(self, images: Sequence[VLLMImage]) -> list[QuestionError | None]:
        """For each image, why vLLM does not turn it into the same tokens as transformers. This fills its caches."""
        try:
            trials = _run(self.process, [(image, image.trial()) for image in images])
        except QuestionError as error:  # it does not say which, so each is tried alone
            if len(images) > 1:
                return [self._admit([image])[0] for image in images]
            return [QuestionError(f"{images[0].name}: {error}")]
        return [image.mismatch(trial) for image, trial in zip(images, trials, strict=True)]

    def _complete(self, states: Sequence[RequestState[VLLMImage]]) -> list[Outcome]:
        calls = ChatCalls(self.chat, VLLMDecoder(self.chat, self.process))
        outcomes = complete(states, {Generate: calls.generate, ScoreOptions: calls.score})
        for state in states:
            state.outcome.add_costs(partial(self._measure, state.image))
        return outcomes

    def _measure(self, image: VLLMImage, request: Request) -> Measurement:
        start = time.perf_counter()  # the image is in vLLM's caches
        self._complete([RequestState(request, self.backend.capabilities, image)])
        return {"seconds": time.perf_counter() - start, "hardware": "vLLM"}


class VLLMArguments(ChatArguments):
    tensor_parallel_size: PositiveInt = 1
    gpu_memory_utilization: float = Field(0.9, gt=0, le=1)
    max_model_len: PositiveInt | None = None
    enforce_eager: bool = False


class VLLMBackend(ChatBackend):
    """A checkpoint run by vLLM, which shows nothing of the model's insides."""

    kind = "vllm"
    capabilities = frozenset({"generate", "sampling", "instructions", "follow_up", "logprobs", "sample_logprobs"})
    loading_note = " in vLLM"
    reasons = {"any_temperature": f"vLLM samples only at temperatures from 0.01 to 2; {USE_TRANSFORMERS}"}

    def __init__(self, config: ModelConfig, cache_dir: Path) -> None:
        arguments = VLLMArguments.parse(config.model_args, "--model_args for vLLM")
        if config.device and config.device.partition(":")[0] not in ("cuda", "cpu"):
            raise HarnessError(f"vLLM cannot run on --device {config.device}; {USE_TRANSFORMERS}")
        if config.ray_address is None:
            require_extra("vllm", "the vLLM backend", "vllm")
        super().__init__(arguments, config, cache_dir)
        self.tuning = arguments.model_dump(exclude=set(ChatArguments.model_fields))
        self.takes_video = self.checkpoint.model_type in VIDEO_MODEL_TYPES

    def load(self) -> None:
        self.engine.process.fit([Limits()])

    def gpu_memory(self) -> int:
        """Asking what is free would take some of it, in a process that has no other use for the GPU."""
        share = self.tuning["gpu_memory_utilization"] * self.tuning["tensor_parallel_size"]
        return int(share * total_gpu_memory(self.device))

    def close(self) -> None:
        if engine := vars(self).pop("engine", None):
            engine.process.close()

    def load_engine(self) -> VLLMEngine:
        from transformers import AutoConfig

        def start(limits: Limits) -> EngineProcess:
            return EngineProcess(self.engine_options(limits), self.device)

        chat, text, given = Chat.load(self), self.load_part(AutoConfig).get_text_config(), self.tuning["max_model_len"]
        longest = given or getattr(text, "max_position_embeddings", chat.tokenizer.model_max_length)
        process = SizedProcess(start, int(longest), self.reasoning.max_reasoning_tokens, fixed=bool(given))
        return VLLMEngine(self, chat, process)

    def engine_options(self, limits: Limits) -> dict[str, Any]:
        """The arguments of `vllm.LLM`."""
        options = {
            "model": self.checkpoint.location,
            **self.loading_options(),
            **self.tuning,
            "max_model_len": limits.tokens,
            "dtype": self.arguments.dtype,
            "generation_config": "vllm",  # the checkpoint's sampling defaults are never inherited
            "logprobs_mode": "raw_logprobs",
            "limit_mm_per_prompt": {"image": limits.images, "video": limits.videos},
            "use_tqdm_on_load": False,
        }
        if self.device.startswith("cpu"):  # it would take nine tenths of the memory, and crash on prompts in chunks
            options |= {
                "kv_cache_memory_bytes": CPU_CACHE_BYTES,
                "enable_chunked_prefill": False,
                "enforce_eager": True,
            }
        return options
