"""Writes models at their real sizes with seeded weights, for `tt-policy bench` where the released ones are not at hand.

    python benchmarks/seeded_models.py FOLDER planner n16

Time, counts and memory depend on the sizes alone. A GR00T checkpoint takes up to 7 GB of disk.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test"))

from support.groot import copy_descriptions
from support.paths import ORACLE
from support.planner_cases import write_seeded
from support.seeded_weights import seeded_weights


def write_groot(version: str, folder: Path) -> None:
    copy_descriptions(ORACLE / f"groot/{version}/full", folder)
    seeded = seeded_weights(folder / "manifest.json", 0)
    save_file({name: torch.from_numpy(values).bfloat16() for name, values in seeded}, folder / "model.safetensors")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="+", choices=["planner", "n15", "n16", "n17"])
    args = parser.parse_args()
    for model in args.models:
        if model == "planner":
            write_seeded(args.folder / model)
        else:
            write_groot(model, args.folder / model)
