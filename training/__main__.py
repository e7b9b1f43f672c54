"""Trains the demo's toy models: `python -m training`, from the checkout. It needs torch 2.9 or later."""

import argparse
from pathlib import Path

import torch

from training import arm, car
from tt_policy_nodes.demo.world import MODELS

TRAINERS = {"arm": arm.train, "car": car.train}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", choices=TRAINERS)
parser.add_argument("--output", type=Path, default=MODELS, help="default: over the package's own models")
args = parser.parse_args()
torch.set_num_threads(1)  # the result would depend on their number, and a second one gains little at this size
for name in [args.only] if args.only else TRAINERS:
    torch.manual_seed(0)
    TRAINERS[name](args.output / name)
