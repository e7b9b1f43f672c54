"""Whether a GPU can be used, and what its errors mean. Nothing here allocates on one."""

from __future__ import annotations

import os
import warnings

import torch

from tt_policy_nodes.errors import gist

LEAST_CAPABILITY = (8, 0)  # Ampere, the first with bfloat16 and TF32
_ON_CPU = "or use backend:=torch for the CPU."


def is_interpreted() -> bool:
    """Whether Triton runs its kernels on the CPU, as its own setting asks."""
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")


def gpu_count() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch's reason goes into `gpu_problem`
        return torch.cuda.device_count() if torch.cuda.is_available() else 0


def gpu_problem(device_id: int, float32: bool) -> str | None:
    """Why this GPU cannot be used, with the remedy. float32 needs no more of it than torch does."""
    if not (count := gpu_count()):
        return _no_gpu()
    if device_id >= count:
        return f"There is no GPU with device_id {device_id}. Found: {', '.join(map(str, range(count)))}."
    if not float32 and (capability := torch.cuda.get_device_capability(device_id)) < LEAST_CAPABILITY:
        return (
            f"GPU {device_id} ({torch.cuda.get_device_name(device_id)}) is too old: its compute capability is "
            f"{'.'.join(map(str, capability))}, and bfloat16 and TF32 need {'.'.join(map(str, LEAST_CAPABILITY))}. "
            f"Set precision:=float32, {_ON_CPU}"
        )
    return None


def _no_gpu() -> str:
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is built without CUDA. Install torch's usual wheel, {_ON_CPU}"
    reason = ""
    try:
        torch.cuda.init()
    except RuntimeError as error:
        reason = f": {gist(error).split('. ')[0]}"  # such as a missing driver, or one that is too old
    return (
        f"torch {torch.__version__} sees no CUDA device{reason}. Install an NVIDIA driver for CUDA "
        f"{torch.version.cuda}, check CUDA_VISIBLE_DEVICES, give a container --gpus all, {_ON_CPU}"
    )


def explain(error: Exception) -> str:
    """torch's message without its advice on debugging, and with ours."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    if "out of memory" in lines[0].lower() or "ALLOC_FAILED" in lines[0]:
        figures = ". ".join(lines[0].split(". ")[1:3])
        return (
            f"The GPU is out of memory{f' ({figures})' if figures else ''}. GR00T needs about 5 GB, or 10 with "
            "precision:=float32. End other programs on it (nvidia-smi lists them), choose another device_id, "
            f"{_ON_CPU}"
        )
    if "no kernel image" in lines[0]:
        return f"torch {torch.__version__} has no code for this GPU. Install a build of torch that has, {_ON_CPU}"
    if lines[0].startswith("CUDA error") or "[CUDA]" in lines[0]:
        return f"{lines[0].rstrip('.')}. The GPU stays unusable until the process starts again; dmesg may say why."
    return gist(error) or type(error).__name__
