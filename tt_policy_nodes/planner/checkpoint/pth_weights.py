"""Reads upstream's state dict from a `.pth` file, without running any pickled code."""

from __future__ import annotations

import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tt_policy_nodes.errors import CheckpointError


class _Unread:
    """Stands in for the NumPy scalars, such as the loss, that upstream's trainer saves beside the weights."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def read_pth(path: Path) -> dict[str, np.ndarray]:
    import torch

    scalars = ("numpy.dtype", "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar")
    try:
        with torch.serialization.safe_globals([(_Unread, name) for name in scalars]):
            content: Any = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file can fail anywhere in torch's reader
        code = re.search(r"GLOBAL (\S+)", str(error)) if isinstance(error, pickle.UnpicklingError) else None
        if code:
            raise CheckpointError(
                f"{path} holds a pickled {code[1]}, which is not loaded because it could run code. "
                "Save the model's state dict alone."
            ) from None
        raise CheckpointError(f"{path} is damaged or is not a PyTorch checkpoint. Copy it again.") from error

    if isinstance(content, Mapping):
        content = content.get("model", content.get("ema_state_dict", content))  # upstream's exporter takes `model`
    if not isinstance(content, Mapping):
        raise CheckpointError(f"{path} holds no state dict.")
    return {
        str(name).removeprefix("module."): tensor.detach().float().contiguous().numpy()
        for name, tensor in content.items()
        if isinstance(tensor, torch.Tensor)
    }
