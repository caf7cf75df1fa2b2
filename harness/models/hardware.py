"""The device, and the checkpoint and dtype that suit it."""

import ctypes
import gc
import platform
import re
from typing import Any

from harness.core.errors import HarnessError, one_line, out_of_memory
from harness.core.progress import log
from harness.models.families import Family

SMALL_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
LARGE_MODEL = "Qwen/Qwen2.5-VL-7B-Instruct"
LARGE_MODEL_MEMORY = 21 << 30  # 15.5 GiB of bfloat16 weights, and room to work
NO_GPU = ("no NVIDIA driver", "No CUDA GPUs", "No HIP GPUs", "not compiled with CUDA")
"""What torch says where there is simply none."""
OTHER_BUILD = "install a build of torch for an older CUDA"


def choose_device(asked: str | None, *, remote: bool = False) -> str:
    """The device that was asked for, once it is seen to work; else a CUDA GPU if there is one."""
    import torch

    if remote:  # the workers' machines are not this one
        return asked or "cuda"
    if asked is None:
        if fault := gpu_fault("cuda"):
            log.warning("The GPU cannot be used, so this runs on the CPU: %s", fault)
        return "cuda" if torch.cuda.is_available() and not fault else "cpu"
    try:
        if not (fault := gpu_fault(asked) if asked.startswith("cuda") else None):
            torch.empty(0, device=asked)
            return asked
    except (RuntimeError, AssertionError, ImportError) as error:
        fault = f"{one_line(error):.200}"
    raise HarnessError(f"--device {asked} cannot be used here: {fault}")


def gpu_fault(device: str) -> str | None:
    """Why this torch cannot use a GPU that the machine has."""
    import torch

    if torch.cuda.is_available():
        return None if torch.version.hip else _missing_kernels(device)
    try:
        torch.cuda.init()  # `is_available` gives no cause
    except (RuntimeError, AssertionError) as error:
        if "too old" in str(error):
            return f"its driver is too old for torch {torch.__version__}; update the driver, or {OTHER_BUILD}"
        if not any(words in str(error) for words in NO_GPU):
            return f"{one_line(error):.300}"
    return None


def _missing_kernels(device: str) -> str | None:
    """A kernel (`sm`) runs on later GPUs of its own generation, and PTX (`compute`) on all later ones."""
    import torch

    major, minor = torch.cuda.get_device_capability(device)
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    earlier = [(kind, int(first)) for kind, first, second in built if (int(first), int(second)) <= (major, minor)]
    if not built or any(kind == "compute" or first == major for kind, first in earlier):
        return None
    gpu = f"the {torch.cuda.get_device_name(device)} (compute capability {major}.{minor})"
    return f"torch {torch.__version__} has no kernels for {gpu}; {'upgrade torch' if earlier else OTHER_BUILD}"


def default_checkpoint(device: str) -> str:
    import torch

    if device.startswith("cuda") and not torch.cuda.is_available():
        raise HarnessError("the workers' GPUs cannot be seen from here, so name a checkpoint with --model")
    fits = device.startswith("cuda") and total_gpu_memory(device) >= LARGE_MODEL_MEMORY
    name, machine = (LARGE_MODEL, "a GPU that fits it") if fits else (SMALL_MODEL, "no usable GPU that fits a 7B model")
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


def cpu_is_x86() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")


def cpu_has_bfloat16() -> bool:
    """Without those instructions, bfloat16 saves memory but no time."""
    import torch

    features: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def device_name(device: str) -> str:
    import torch

    if device.startswith("cuda"):
        return torch.cuda.get_device_name(device)
    return f"{torch.get_num_threads()} CPU threads" if device == "cpu" else device


def total_gpu_memory(device: str) -> int:
    import torch

    return int(torch.cuda.get_device_properties(device).total_memory)


def free_gpu_memory(device: str) -> int:
    """With what this process holds and does not use."""
    import torch

    try:
        free, _ = torch.cuda.mem_get_info(device)
    except RuntimeError as error:  # asking takes some memory
        if not out_of_memory(error):
            raise
        return 0
    return free + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def is_offloaded(model: Any) -> bool:
    """Whether some weights wait on the CPU or the disk, and are brought to a device for each pass."""
    return any(weight.is_meta for weight in model.parameters())


def release_memory() -> None:
    """Of a model or tensors to which nothing refers any more."""
    import torch

    gc.collect()
    torch.cuda.empty_cache()


def trim_heap() -> None:
    """glibc keeps what is freed, in pieces that the next batch's tensors seldom fit."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
