"""Runs the tests' random mix of faults, seed after seed. An event is a callback of the node."""

import argparse
import itertools
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test"))

from support.fault_mix import FaultMix
from tt_policy_nodes.messages.codec import SECOND


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    totals: Counter[str] = Counter()
    unavoidable: dict[str, list[float]] = defaultdict(list)
    for seed in itertools.count(args.first_seed):
        with tempfile.TemporaryDirectory() as folder:
            mix = FaultMix(Path(folder), seed)
        try:
            mix.run(20)
        except AssertionError as violation:
            totals["violations"] += 1
            print(violation, flush=True)
        totals.update(runs=1, events=mix.loop.world.events, seconds=mix.loop.elapsed // SECOND)
        totals.update(faults=mix.faults.total())
        for name, steps in mix.unavoidable.items():
            unavoidable[name] += steps
        if totals["events"] >= args.events:
            break
    print(*(f"{name}: {count}" for name, count in {"violations": 0, **totals}.items()), sep="\n")
    for name, steps in unavoidable.items():
        print(f"{name}: {len(steps)}, the largest {max(steps):.4f} rad")
    return int(totals["violations"] > 0)


if __name__ == "__main__":
    sys.exit(main())
