"""What each further bag of a fleet costs beyond its own replay.

    python benchmarks/fleet_cost.py [--bags 40] [--seconds 1]

It runs the command on a local Ray with one worker, for two bags and then for so many more, with both nodes on small
untrained checkpoints, an expected bag, an output bag, JSON and JUnit. The worker times each `Replayer.run`. All else
in the command's wall time is overhead, and the difference between the two runs' overheads is that of the further bags.
"""

import argparse
import contextlib
import io
import logging
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test"))

from support.bags import simulated, write_bag
from support.user_files import write_files
from tt_policy_nodes.cli.main import main as command
from tt_policy_nodes.replay import many, replay


class TimedWorker(many._BagWorker):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        run = self._replayer.run

        def timed(*arguments, **keywords):
            began = time.perf_counter()
            result = run(*arguments, **keywords)
            with Path("times").open("a") as file:
                print(time.perf_counter() - began, file=file)
            return result

        self._replayer.run = timed


def measure(count):
    """The seconds of overhead, and of the replays themselves."""
    for source, target in (("bag", "drives"), ("good", "expected")):
        for number in range(count):
            shutil.copytree(source, f"{count}/{target}/{number}")
    words = f"{count}/drives --expect {count}/expected -o {count}/out --json v.json --junit v.xml --workers 1".split()
    Path("times").write_text("")
    began = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        status = command(["replay", *words, "--params-file", "parameters.yaml"])
    total, own = time.perf_counter() - began, sum(map(float, Path("times").read_text().split()))
    assert status == 0
    return total - own, own


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bags", type=int, default=40, help="how many further bags")
    parser.add_argument("--seconds", type=float, default=1.0, help="each bag's length")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    many._BagWorker = TimedWorker
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["TT_POLICY_CACHE"] = folder
        assert replay(write_bag(Path("bag"), simulated(args.seconds)), write_files(Path(), "torch"), "good")
        measure(3)  # fills the caches
        (few, _), (more, own) = measure(2), measure(2 + args.bags)
    print(f"Overhead: {few:.1f} s for 2 bags, and {more:.1f} s for {2 + args.bags}, whose replays take {own:.1f} s.")
    print(f"Each further bag costs {(more - few) / args.bags:.3f} s beyond its own replay.")


if __name__ == "__main__":
    main()
