"""Runs the demo's toy models over seeded episodes in lockstep, and compares the ways of joining chunks."""

import argparse
import logging

import numpy as np
import torch

from tt_policy_nodes.demo.arm_world import ArmWorld
from tt_policy_nodes.demo.car_world import CarWorld
from tt_policy_nodes.demo.episode import run_episode
from tt_policy_nodes.demo.world import Outcome, World


def outcomes(kind: type[World], episodes: int, latency: float, **parameters: str) -> list[Outcome]:
    worlds = [run_episode(kind, seed, latency=latency, parameters=parameters) for seed in range(episodes)]
    return [world.outcome for world in worlds if world.outcome]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--only", choices=("arm", "car"))
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    if args.only != "arm":
        drives = outcomes(CarWorld, args.episodes, 0.1)
        print(
            f"car: {sum(each.success for each in drives)} of {len(drives)}",
            *(each.text for each in drives if not each.success),
        )
        for name in drives[0].measures:
            values = [each.measures[name] for each in drives]
            print(f"  {name}: {min(values):.2f} to {max(values):.2f}")
    if args.only != "car":
        print("| delay ms | join | reached | seconds | jerk rad/s³ |")
        for delay in (0, 100, 200):
            for join in ("rtc", "blend", "stop_and_go"):
                reaches = outcomes(ArmWorld, args.episodes, delay / 1000, join=join)
                seconds = [each.seconds for each in reaches if each.success]
                jerk = np.mean([each.measures["jerk"] for each in reaches])
                print(f"| {delay} | `{join}` | {len(seconds)} | {np.mean(seconds):.2f} | {jerk:.1f} |", flush=True)


if __name__ == "__main__":
    main()
