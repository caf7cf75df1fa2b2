"""The device, and the checkpoint and dtype that suit it."""

import gc

from harness.core.errors import HarnessError, one_line
from harness.core.progress import log
from harness.models.families import Family

SMALL_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
LARGE_MODEL = "Qwen/Qwen2.5-VL-7B-Instruct"
LARGE_MODEL_MEMORY = 21 << 30  # 15.5 GiB of bfloat16 weights, and room to work


def choose_device(asked: str | None, *, remote: bool = False) -> str:
    """The device that was asked for, once it is seen to work; else a CUDA GPU if there is one."""
    import torch

    if remote:  # the workers' machines are not this one
        return asked or "cuda"
    if asked is None:
        return "cuda" if torch.cuda.is_available() else "cpu"
    try:
        torch.empty(0, device=asked)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise HarnessError(f"--device {asked} cannot be used here: {one_line(error):.200}") from error
    return asked


def default_checkpoint(device: str) -> str:
    import torch

    if device.startswith("cuda") and not torch.cuda.is_available():
        raise HarnessError("the workers' GPUs cannot be seen from here, so name a checkpoint with --model")
    fits = device.startswith("cuda") and torch.cuda.get_device_properties(device).total_memory >= LARGE_MODEL_MEMORY
    name, machine = (LARGE_MODEL, "a GPU that fits it") if fits else (SMALL_MODEL, "no GPU that fits a 7B model")
    log.info("No model was named; taking %s, the default with %s", name, machine)
    return name


def default_dtype(device: str, family: Family, saved_as: str | None) -> str:
    """`saved_as` is the checkpoint's own dtype."""
    import torch

    if not device.startswith("cuda"):
        return "bfloat16" if device == "cpu" and saved_as == "bfloat16" and cpu_has_bfloat16() else "float32"
    if not torch.cuda.is_available() or torch.cuda.get_device_capability(device) >= (8, 0):
        return "bfloat16"
    return "float32" if family.overflows_float16 else "float16"  # older GPUs have no bfloat16 kernels


def cpu_has_bfloat16() -> bool:
    """Elsewhere it is emulated, which is slower than float32."""
    import torch

    features = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def device_name(device: str) -> str:
    import torch

    if device.startswith("cuda"):
        return torch.cuda.get_device_name(device)
    return f"{torch.get_num_threads()} CPU threads" if device == "cpu" else device


def release_memory() -> None:
    """Of a model or tensors to which nothing refers any more."""
    import torch

    gc.collect()
    torch.cuda.empty_cache()
