"""Defaults that depend on the machine."""

from harness.core.errors import HarnessError, one_line
from harness.core.progress import log

SMALL_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
LARGE_MODEL = "Qwen/Qwen2.5-VL-7B-Instruct"
LARGE_MODEL_MEMORY = 21 << 30  # 15.5 GiB of bfloat16 weights, and room to work


def choose_device(asked: str | None) -> str:
    """The device that was asked for, once it is seen to work; else a CUDA GPU if there is one."""
    import torch

    if asked is None:
        return "cuda" if torch.cuda.is_available() else "cpu"
    try:
        torch.empty(0, device=asked)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise HarnessError(f"--device {asked} cannot be used here: {one_line(error):.200}") from error
    return asked


def default_checkpoint(device: str) -> str:
    import torch

    fits = (
        device.startswith("cuda")
        and torch.cuda.get_device_properties(device).total_memory >= LARGE_MODEL_MEMORY
    )
    name, machine = (
        (LARGE_MODEL, "a GPU that fits it") if fits else (SMALL_MODEL, "no GPU that fits a 7B model")
    )
    log.info("No model was named; taking %s, the default with %s", name, machine)
    return name
