"""Writes models at their real sizes with seeded weights, for `tt-policy bench` where the released ones are not at hand.

    python benchmarks/seeded_models.py FOLDER planner n16

Time, counts and memory depend on the sizes alone. A GR00T checkpoint takes up to 7 GB of disk.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test"))

from support.groot import write_full_seeded
from support.planner_cases import write_seeded

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="+", choices=["planner", "n15", "n16", "n17"])
    args = parser.parse_args()
    for model in args.models:
        if model == "planner":
            write_seeded(args.folder / model)
        else:
            write_full_seeded(model, args.folder / model)
