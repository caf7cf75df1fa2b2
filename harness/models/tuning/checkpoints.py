"""Which of a training's checkpoints are whole, and what the user sees as it runs."""

import json
import shutil
import time
from pathlib import Path
from statistics import fmean
from typing import Any

from transformers import TrainerCallback

from harness.core.files import write_atomic
from harness.core.progress import log, progress_bar

SEAL = "whole.json"


class Checkpoints(TrainerCallback):
    """The trainer writes a checkpoint file by file, so only a sealed one is resumed."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.step, self.seconds, self.finished = folder, 0, 0.0, False
        for path in folder.glob("checkpoint-*"):
            if not (path / SEAL).is_file():
                shutil.rmtree(path)
            elif (seal := json.loads((path / SEAL).read_bytes()))["step"] > self.step:
                self.step, self.seconds, self.finished = seal["step"], seal["seconds"], seal["finished"]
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
        seal = {"step": self.step, "seconds": self.seconds, "finished": control.should_training_stop}
        write_atomic(self.path(self.step) / SEAL, json.dumps(seal).encode())

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.close()
