"""LoRA fine-tuning: a model with one adapter at a time, its training, and the verdicts that it then gives."""

import hashlib
import json
import math
import shutil
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, takewhile
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

import numpy as np
import safetensors.torch
import torch
from peft import LoraConfig, get_peft_model, set_peft_model_state_dict
from safetensors import SafetensorError
from torch import Tensor, nn
from transformers import (
    EarlyStoppingCallback,
    PrinterCallback,
    Trainer,
    TrainerCallback,
    TrainerState,
    TrainingArguments,
)

from harness.core.calls import Reply
from harness.core.errors import CannotFitError, HarnessError, QuestionError, one_line, out_of_memory
from harness.core.example import Prompt
from harness.core.files import write_atomic
from harness.core.hashing import digest
from harness.core.media import Media
from harness.core.progress import log, progress_bar
from harness.core.tuning import Adapter, FineTuneJob, Recipe, TrainingExample, Tuned, tuned_among
from harness.models.chat import Chat
from harness.models.hardware import is_offloaded, release_memory
from harness.models.hf.capture import image_token_ids
from harness.models.hf.encodings import Encodings, decoder_tensors
from harness.models.hf.fast import use_trees
from harness.models.hf.packed import Packed
from harness.models.hf.prefix import Prefix, encode
from harness.models.requests import ImageRequests, Outcome, Request
from harness.models.runtime import attempt, measure

QUESTIONS_AT_ONCE = 16
COMPLETE = "whole.json"
SAVE_STEPS = 200
"""Validation comes after each epoch, or after this many steps if that is sooner."""
WARMUP_SHARE = 0.05
LOSS_POINTS = 5
"""The training loss is reported as its mean over each of this many equal stretches of steps."""
MOST_LEFT_OUT = 0.5
"""The share of the training or validation images that may run out of memory."""
OUT_OF_MEMORY = "fine-tuning ran out of memory{}; lower batch_size, longest_edge or max_pixels"

Value = TypeVar("Value")


class OptionLogprobs(NamedTuple):
    options: Tensor
    """[2]: their log-probabilities."""
    reply: Tensor
    """The log-probability of each of the reply's tokens where the options continue it, and otherwise empty."""


class LoraModel:
    def __init__(self, model: Any, chat: Chat, encodings: Encodings) -> None:
        self.model, self.chat, self.encodings = model, chat, encodings
        self.offloaded = is_offloaded(model)
        use_trees(model, chat.family)

    def fine_tune(self, job: FineTuneJob, folder: Path) -> Adapter:
        """On the Hugging Face trainer, with early stopping, from where a killed run left it."""
        try:
            checkpoints = Checkpoints(folder)
            if not checkpoints.finished:
                with self.adapted(job.need) as model, torch.enable_grad():
                    self.encode_ahead(example.prompt.media for example in (*job.train, *job.validation))
                    _Trainer(self, job, model, checkpoints).train(resume_from_checkpoint=checkpoints.latest())
        except QuestionError as error:
            raise CannotFitError(f"fine-tuning could not read {error}") from error
        except (RuntimeError, MemoryError, OSError, SafetensorError) as error:
            if out_of_memory(error):
                raise CannotFitError(OUT_OF_MEMORY.format("")) from error
            if isinstance(error, RuntimeError) and not _raised_in(torch.save, error):
                raise
            cause = "a checkpoint was cut short" if isinstance(error, RuntimeError) else one_line(error)
            raise HarnessError(f"cannot write in {folder}: {cause:.200}; free some space, then run again") from error
        return _adapter(checkpoints, job.need.recipe)

    def collect(self, images: Iterable[ImageRequests]) -> Iterator[list[Outcome]]:
        """All the requests are for one adapter."""
        remaining = iter(images)
        if (first := next(remaining, None)) is None:
            return
        with self.adapted(need := tuned_among(first.requests[0].needs)[0]):
            for image in chain([first], remaining):
                for start in range(0, len(image.requests), QUESTIONS_AT_ONCE):
                    part = ImageRequests(image.media, image.requests[start : start + QUESTIONS_AT_ONCE])
                    yield attempt(partial(self._score, need, part.requests), part, self.model.device)

    @contextmanager
    def adapted(self, need: Tuned) -> Iterator[Any]:
        """With the need's adapter, or else a new one, which changes nothing until it is trained."""
        if self.offloaded:
            raise CannotFitError(
                "fine-tuning needs every layer on a device, and device_map has offloaded some to the CPU or the disk"
            )
        config = LoraConfig(r=need.recipe.rank, lora_alpha=2 * need.recipe.rank, target_modules=self._targets())
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(need.recipe.seed)
            wrapped = get_peft_model(self.model, config)
        try:
            if need.adapter:
                weights = {name: torch.tensor(array) for name, array in need.adapter.weights.items()}
                set_peft_model_state_dict(wrapped, weights)
            yield wrapped.eval()
        finally:
            wrapped.unload().eval()

    def encode_ahead(self, images: Iterable[Media]) -> None:
        """Those that are not kept yet, while there is room. One that does not fit in memory is left to its step."""
        new = [media for media in dict.fromkeys(images) if media not in self.encodings]
        with progress_bar("Encoding images", len(new), "image") as bar:
            for media in takewhile(lambda _: not self.encodings.full, new):
                _if_it_fits(partial(self._encoded, media))
                bar.update()

    @torch.no_grad()
    def _encoded(self, media: Media) -> Prefix:
        """Its `inputs` are the decoder's, and the same whether they were kept or not."""
        if media in self.encodings:
            return self.encodings.read(media, self.model)
        prefix, training = Prefix.of(media, self.chat, image_token_ids(self.model.config)), self.model.training
        try:
            arguments = encode(self.model.eval(), prefix)
        finally:
            self.model.train(training)
        self.encodings.add(prefix, arguments)
        return replace(prefix, inputs=decoder_tensors(arguments))

    def read(self, need: Tuned, asked: Sequence[tuple[Prompt, Reply]]) -> list[OptionLogprobs]:
        """The prompts share one image."""
        packed = Packed(self._encoded(asked[0][0].media), self.chat.family)
        places = [self._add(packed, need, prompt, reply) for prompt, reply in asked]
        logprobs = packed.run(self.model)

        def total(spellings: list[slice]) -> Tensor:
            return torch.stack([logprobs[place].sum() for place in spellings]).logsumexp(0)

        return [OptionLogprobs(torch.stack([*map(total, options)]), logprobs[reply]) for reply, options in places]

    @torch.no_grad()
    def _score(self, need: Tuned, requests: Sequence[Request]) -> list[Outcome]:
        outcomes = [Outcome(request) for request in requests]
        verdicts = self.read(need, [(outcome.request.prompt, outcome.reply) for outcome in outcomes])
        for outcome, verdict in zip(outcomes, verdicts, strict=True):
            outcome.values[need] = verdict.options.cpu().numpy()
            if not verdict.options.isfinite().all():
                outcome.error = "the fine-tuned model's numbers overflowed; lower learning_rate"
            outcome.add_costs(lambda alone: measure(partial(self._score, need, [alone]), str(self.model.device)))
        return outcomes

    def _add(self, packed: Packed, need: Tuned, prompt: Prompt, reply: Reply) -> tuple[slice, list[list[slice]]]:
        chat = self.chat
        if need.prompt is None:
            turns, said = prompt.turns(), [token for token in reply.tokens if token not in chat.end_tokens]
            reasoning = list(reply.reasoning)
            options = [[tuple(chat.encode(f" {option}"))] for option in need.options]
        else:
            turns, said = (prompt.text, reply.text, need.prompt), []
            reasoning = chat.encode(chat.closing)  # the adapter learns to give its verdict at once
            options = [chat.spellings(option) for option in need.options]
        context = packed.prefix.suffix(chat, turns) + reasoning
        return packed.add(context, said), [[packed.add([*context, *said], each) for each in own] for own in options]

    def _targets(self) -> list[str]:
        blocks = set(self.model.get_decoder().layers.modules())
        return [
            name for name, module in self.model.named_modules() if module in blocks and isinstance(module, nn.Linear)
        ]


def _raised_in(function: Callable[..., Any], error: Exception) -> bool:
    """A write that fails in `torch.save` has several wordings."""
    return any(frame.f_code is function.__code__ for frame, _ in traceback.walk_tb(error.__traceback__))


def _if_it_fits(work: Callable[[], Value]) -> Value | None:
    try:
        return work()
    except (RuntimeError, MemoryError) as error:
        if not out_of_memory(error):
            raise
    release_memory()  # out here, since the traceback holds the tensors
    return None


def training_loss(logprobs: OptionLogprobs, label: float) -> Tensor:
    """Cross-entropy of the verdict, against a soft label. A reply that is learned too adds its mean per token."""
    verdict = -(logprobs.options @ logprobs.options.new_tensor([label, 1 - label]))
    return verdict - logprobs.reply.mean() if len(logprobs.reply) else verdict


def validation_loss(logprobs: OptionLogprobs, label: float) -> Tensor:
    """Cross-entropy of the confidence itself, which compares the two options alone."""
    return -(torch.log_softmax(logprobs.options, 0) @ logprobs.options.new_tensor([label, 1 - label]))


class Checkpoints(TrainerCallback):
    """The trainer writes a checkpoint file by file, so only one that is marked complete is resumed."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.step, self.seconds, self.finished = folder, 0, 0.0, False
        self.left_out: list[str] = []
        """The images that ran out of memory, by their digests."""
        for path in folder.glob("checkpoint-*"):
            if not (path / COMPLETE).is_file():
                shutil.rmtree(path)
            elif (saved := json.loads((path / COMPLETE).read_bytes()))["step"] > self.step:
                self.step, self.seconds, self.finished = saved["step"], saved["seconds"], saved["finished"]
                self.left_out = saved.get("left_out", [])
        if self.step:
            log.info("Fine-tuning goes on from step %d", self.step)

    def path(self, step: int | None) -> Path:
        return self.folder / f"checkpoint-{step}"

    def latest(self) -> str | None:
        return str(self.path(self.step)) if self.step else None

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._start = time.perf_counter() - self.seconds
        self._bar = progress_bar("Fine-tuning", state.max_steps - self.step, "step")

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.update()

    def on_evaluate(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        loss = fmean(each["loss"] for each in state.log_history if "loss" in each and each["step"] > self.step)
        self._bar.clear()
        log.info(
            "Step %d: training loss %.3f, validation loss %.3f", state.global_step, loss, given["metrics"]["eval_loss"]
        )

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.step, self.seconds = state.global_step, time.perf_counter() - self._start
        saved = {"step": self.step, "seconds": self.seconds, "finished": control.should_training_stop}
        write_atomic(self.path(self.step) / COMPLETE, json.dumps(saved | {"left_out": self.left_out}).encode())

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.close()


def _adapter(checkpoints: Checkpoints, recipe: Recipe) -> Adapter:
    state = TrainerState.load_from_json(f"{checkpoints.latest()}/trainer_state.json")
    steps, validations = ([each[key] for each in state.log_history if key in each] for key in ("loss", "eval_loss"))
    if checkpoints.left_out:  # a step that had nothing else logs a loss of 0
        steps = [loss for loss in steps if loss] or steps
    stretches = np.array_split(steps, min(LOSS_POINTS, len(steps)))
    losses = {"train_loss": [float(stretch.mean()) for stretch in stretches], "validation_loss": validations}
    if not all(math.isfinite(loss) for own in losses.values() for loss in own):
        raise CannotFitError("fine-tuning diverged; lower learning_rate, or use dtype=bfloat16 or float32")
    limits = {name: getattr(recipe, name) for name in ("max_epochs", "max_steps", "patience")}
    training = {"budget": {"trials": 1, **limits, "steps_run": state.global_step}, "best_step": state.best_global_step}
    training |= {"images_left_out": len(checkpoints.left_out)} if checkpoints.left_out else {}
    content = (checkpoints.path(state.best_global_step) / "adapter_model.safetensors").read_bytes()
    weights = {name: weight.float().numpy() for name, weight in safetensors.torch.load(content).items()}
    return Adapter(hashlib.sha256(content).hexdigest(), weights, training | losses, checkpoints.seconds)


class _OneCopyArguments(TrainingArguments):
    """The model stays where it was loaded, as one copy."""

    @property
    def place_model_on_device(self) -> bool:
        return False

    @property
    def n_gpu(self) -> int:
        return min(int(super().n_gpu), 1)


class _Trainer(Trainer):
    """A sample is up to `batch_size` questions on one image, which share one pass."""

    def __init__(self, lora_model: LoraModel, job: FineTuneJob, model: Any, checkpoints: Checkpoints) -> None:
        self.lora_model, self.need, self.left_out = lora_model, job.need, checkpoints.left_out
        self.splits = [{_image_digest(each) for each in examples} for examples in (job.train, job.validation)]
        recipe = job.need.recipe
        train, validation = (_by_image(examples, recipe.batch_size) for examples in (job.train, job.validation))
        passes = max(1, round(recipe.batch_size * len(train) / len(job.train)))
        super().__init__(
            model,
            _arguments(recipe, checkpoints.folder, len(train), passes, on_cpu=model.device.type == "cpu"),
            data_collator=lambda samples: {"examples": samples[0]["examples"]},
            train_dataset=_weighted(train),
            eval_dataset=_weighted(validation),
            callbacks=[EarlyStoppingCallback(recipe.patience), checkpoints],
        )
        self.accelerator.device_placement = False  # it would move the model to the first GPU
        self.model_accepts_loss_kwargs = False
        self.remove_callback(PrinterCallback)

    def _prepare_inputs(self, inputs: Any) -> Any:
        return inputs

    def compute_loss(self, model: Any, inputs: Any, *_: Any, **__: Any) -> Tensor:
        return self._loss(inputs, training_loss)

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        """The gradients so far are set aside, since a pass that runs out of memory may leave a part of its own."""
        earlier = {weight: weight.grad for weight in model.parameters() if weight.requires_grad}
        model.zero_grad()
        loss = self._unless_too_large(inputs, partial(super().training_step, model, inputs, num_items_in_batch))
        for weight, gradient in earlier.items():
            if loss is None or weight.grad is None:
                weight.grad = gradient
            elif gradient is not None:
                weight.grad += gradient
        return torch.zeros((), device=self.args.device) if loss is None else loss

    @torch.no_grad()
    def prediction_step(self, model: Any, inputs: Any, *_: Any, **__: Any) -> tuple[Tensor | None, None, None]:
        return self._unless_too_large(inputs, partial(self._loss, inputs, validation_loss)), None, None

    def _unless_too_large(self, inputs: Any, work: Callable[[], Tensor]) -> Tensor | None:
        """An image that runs out of memory is left out from then on."""
        if (image := _image_digest(example := inputs["examples"][0][0])) in self.left_out:
            return None
        if (loss := _if_it_fits(work)) is None:
            self.left_out.append(image)
            log.warning("%r: out of memory, so fine-tuning goes on without it", example.prompt.media.name)
            if any(len(split.intersection(self.left_out)) > MOST_LEFT_OUT * len(split) for split in self.splits):
                raise CannotFitError(OUT_OF_MEMORY.format(" on most images"))
        return loss

    def _loss(self, inputs: Any, loss: Callable[[OptionLogprobs, float], Tensor]) -> Tensor:
        examples, weight = inputs["examples"]
        logprobs = self.lora_model.read(self.need, [(example.prompt, example.reply) for example in examples])
        total = torch.stack([loss(own, example.label) for own, example in zip(logprobs, examples, strict=True)]).sum()
        return (total * float(weight)).to(self.args.device)


def _arguments(recipe: Recipe, folder: Path, samples: int, passes: int, *, on_cpu: bool) -> TrainingArguments:
    per_epoch = math.ceil(samples / passes)
    steps = min(recipe.max_epochs * per_epoch, recipe.max_steps or math.inf)
    between = int(min(per_epoch, SAVE_STEPS, steps))
    return _OneCopyArguments(
        output_dir=str(folder),
        use_cpu=on_cpu,
        seed=recipe.seed,
        max_steps=int(steps),
        learning_rate=recipe.learning_rate,
        warmup_steps=math.ceil(WARMUP_SHARE * steps),
        per_device_train_batch_size=1,
        per_device_eval_batch_size=1,
        gradient_accumulation_steps=passes,
        activation_checkpointing=not on_cpu,
        eval_strategy="steps",
        eval_steps=between,
        save_steps=between,
        logging_steps=1,
        logging_nan_inf_filter=False,
        save_total_limit=3,
        load_best_model_at_end=True,
        restore_callback_states_from_checkpoint=True,
        prediction_loss_only=True,
        remove_unused_columns=False,
        dataloader_pin_memory=False,
        disable_tqdm=True,
        report_to="none",
    )


def _image_digest(example: TrainingExample) -> str:
    return digest(example.prompt.media.identity())


def _by_image(examples: Sequence[TrainingExample], most: int) -> list[list[TrainingExample]]:
    images = defaultdict(list)
    for example in examples:
        images[example.prompt.media].append(example)
    return [own[start : start + most] for own in images.values() for start in range(0, len(own), most)]


def _weighted(samples: list[list[TrainingExample]]) -> Any:
    """With this weight, a mean over samples is the mean over questions."""
    weight = len(samples) / sum(map(len, samples))
    return [{"examples": (examples, weight)} for examples in samples]
