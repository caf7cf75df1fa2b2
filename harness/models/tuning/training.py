"""Trains one adapter on the Hugging Face trainer, with early stopping, from where a killed run left it."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor
from transformers import EarlyStoppingCallback, PrinterCallback, Trainer, TrainerState, TrainingArguments

from harness.core.errors import CannotFitError, HarnessError, QuestionError, one_line
from harness.core.tuning import Adapter, FineTuneJob, Recipe, TrainingExample
from harness.models.hf.batching import out_of_memory
from harness.models.tuning.checkpoints import Checkpoints
from harness.models.tuning.objective import training_loss, validation_loss
from harness.models.tuning.student import Reading, Student

SAVE_STEPS = 200
"""Validation comes after each epoch, or after this many steps if that is sooner."""
WARMUP_SHARE = 0.05
LOSS_POINTS = 5
"""The training loss is reported as its mean over each of this many equal stretches of steps."""


def train(student: Student, course: FineTuneJob, folder: Path) -> Adapter:
    try:
        checkpoints = Checkpoints(folder)
        if not checkpoints.finished:
            student.encode(lesson.prompt.media for lesson in (*course.train, *course.validation))
            with student.adapted(course.need) as model, torch.enable_grad():
                _Trainer(student, course, model, checkpoints).train(resume_from_checkpoint=checkpoints.latest())
    except QuestionError as error:
        raise CannotFitError(f"fine-tuning could not read {error}") from error
    except (RuntimeError, MemoryError, OSError, SafetensorError) as error:
        if out_of_memory(error):
            raise CannotFitError("fine-tuning ran out of memory; lower batch_size or longest_edge") from error
        if isinstance(error, RuntimeError) and "enforce fail at inline_container" not in str(error):  # torch.save's
            raise
        cause = "a checkpoint was cut short" if isinstance(error, RuntimeError) else one_line(error)
        raise HarnessError(f"cannot write in {folder}: {cause:.200}; free some space, then run again") from error
    return _adapter(checkpoints, course.need.recipe)


def _adapter(checkpoints: Checkpoints, recipe: Recipe) -> Adapter:
    state = TrainerState.load_from_json(f"{checkpoints.latest()}/trainer_state.json")
    steps, validations = ([each[key] for each in state.log_history if key in each] for key in ("loss", "eval_loss"))
    stretches = np.array_split(steps, min(LOSS_POINTS, len(steps)))
    losses = {"train_loss": [float(stretch.mean()) for stretch in stretches], "validation_loss": validations}
    if not all(math.isfinite(loss) for own in losses.values() for loss in own):
        raise CannotFitError("fine-tuning diverged; lower learning_rate, or use dtype=bfloat16 or float32")
    limits = {name: getattr(recipe, name) for name in ("max_epochs", "max_steps", "patience")}
    training = {"budget": {"trials": 1, **limits, "steps_run": state.global_step}, "best_step": state.best_global_step}
    content = (checkpoints.path(state.best_global_step) / "adapter_model.safetensors").read_bytes()
    weights = {name: weight.float().numpy() for name, weight in safetensors.torch.load(content).items()}
    return Adapter(hashlib.sha256(content).hexdigest(), weights, training | losses, checkpoints.seconds)


class _Arguments(TrainingArguments):
    """The model stays where it was loaded, as one copy."""

    @property
    def place_model_on_device(self) -> bool:
        return False

    @property
    def n_gpu(self) -> int:
        return min(int(super().n_gpu), 1)


class _Trainer(Trainer):
    """A sample is up to `batch_size` questions on one image, which share one pass."""

    def __init__(self, student: Student, course: FineTuneJob, model: Any, checkpoints: Checkpoints) -> None:
        self.student, self.need = student, course.need
        recipe = course.need.recipe
        train, validation = (_by_image(lessons, recipe.batch_size) for lessons in (course.train, course.validation))
        passes = max(1, round(recipe.batch_size * len(train) / len(course.train)))
        super().__init__(
            model,
            _arguments(recipe, checkpoints.folder, len(train), passes, on_cpu=model.device.type == "cpu"),
            data_collator=lambda samples: {"lessons": samples[0]["lessons"]},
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

    @torch.no_grad()
    def prediction_step(self, model: Any, inputs: Any, *_: Any, **__: Any) -> tuple[Tensor, None, None]:
        return self._loss(inputs, validation_loss), None, None

    def _loss(self, inputs: Any, loss: Callable[[Reading, float], Tensor]) -> Tensor:
        lessons, weight = inputs["lessons"]
        readings = self.student.read(self.need, [(lesson.prompt, lesson.reply) for lesson in lessons])
        total = torch.stack(
            [loss(reading, lesson.label) for reading, lesson in zip(readings, lessons, strict=True)]
        ).sum()
        return (total * float(weight)).to(self.args.device)


def _arguments(recipe: Recipe, folder: Path, samples: int, passes: int, *, on_cpu: bool) -> TrainingArguments:
    per_epoch = math.ceil(samples / passes)
    steps = min(recipe.max_epochs * per_epoch, recipe.max_steps or math.inf)
    between = int(min(per_epoch, SAVE_STEPS, steps))
    return _Arguments(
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


def _by_image(lessons: Sequence[TrainingExample], most: int) -> list[list[TrainingExample]]:
    images = defaultdict(list)
    for lesson in lessons:
        images[lesson.prompt.media].append(lesson)
    return [own[start : start + most] for own in images.values() for start in range(0, len(own), most)]


def _weighted(samples: list[list[TrainingExample]]) -> Any:
    """With this weight, a mean over samples is the mean over questions."""
    weight = len(samples) / sum(map(len, samples))
    return [{"lessons": (lessons, weight)} for lessons in samples]
