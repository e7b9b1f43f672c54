"""The planner with seeded weights, and the oracle's cases."""

import shutil

import numpy as np
import torch

from support.paths import ORACLE, oracle
from support.seeded_weights import seeded_weights


def write_seeded(folder, perturbed=False):
    """The seeded values are exact in bfloat16, which hides the rounding of weights. Perturbed ones are not."""
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(ORACLE / "planner/diffusion_planner.param.json", folder / "args.json")
    tensors = {name: torch.from_numpy(values) for name, values in seeded_weights(ORACLE / "planner/manifest.json", 0)}
    if perturbed:
        generator = torch.Generator().manual_seed(1)
        tensors = {name: x * (1 + torch.randn(x.shape, generator=generator) / 100) for name, x in tensors.items()}
    torch.save({"model": tensors}, folder / "best_model.pth")
    return folder


def read_case(name):
    """The scene, and all arrays."""
    arrays = dict(np.load(oracle(f"planner/case_{name}.npz")))
    return {key.removeprefix("in_"): values for key, values in arrays.items() if key.startswith("in_")}, arrays


def ego_distance(plan, prediction):
    """The largest, in metres."""
    return float(np.linalg.norm(plan.prediction[0, :, :2] - prediction[0, :, :2], axis=1).max())
