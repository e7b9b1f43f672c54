"""What SIGKILL or a full disk leaves behind is never taken for whole."""

import signal
import subprocess
import sys

import pytest

from support.paths import ROOT
from tt_policy_nodes.bags.reader import Bag
from tt_policy_nodes.errors import InputError

PREAMBLE = """
import os, resource, signal, sys
from contextlib import closing
from pathlib import Path
from tt_policy_nodes.files import written_whole
from tt_policy_nodes.nodes.host import Publisher, Qos
from tt_policy_nodes.replay.bag_writer import BagWriter
from tt_policy_nodes.files import write_text

path, die = Path(sys.argv[1]), lambda: os.kill(os.getpid(), signal.SIGKILL)
room = lambda size: resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

def fill(bag):
    for time in range(300):
        bag.write(Publisher("/a", "std_msgs/msg/String", Qos(), None, None), time, bytes(10_000))
"""
FULL_FOR_A_WHILE = """
with closing(BagWriter(path)) as bag:
    room(1_500_000)
    try:
        fill(bag)
    finally:
        room(resource.RLIM_INFINITY)
"""


def run(code, path):
    return subprocess.run([sys.executable, "-c", PREAMBLE + code, path], cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("fill(BagWriter(path)); die()", -signal.SIGKILL),
        (FULL_FOR_A_WHILE, 1),
        ("bag = BagWriter(path); fill(bag); room(2_500_000); bag.close()", 1),
    ],
    ids=["killed", "full for a while", "full at the end"],
)
def test_a_bag_is_known_to_be_cut_off(tmp_path, code, status):
    child = run(code, tmp_path / "bag")
    assert child.returncode == status
    assert status < 0 or f"ConfigError: The bag {tmp_path / 'bag'} cannot be written" in child.stderr
    assert not (tmp_path / "bag/metadata.yaml").exists()
    try:
        with Bag(tmp_path / "bag") as bag:
            assert bag.damage
    except InputError as error:
        assert "cannot be read" in str(error)


@pytest.mark.parametrize(
    "code",
    ["room(1000); write_text(path, 'x' * 5000)", "with written_whole(path) as partial: partial.write_text('x'); die()"],
    ids=["full", "killed"],
)
def test_a_report_or_a_cache_entry_stays_as_it_was(tmp_path, code):
    (tmp_path / "file").write_text("earlier")
    child = run(code, tmp_path / "file")
    assert child.returncode == -signal.SIGKILL or "cannot be written: File too large" in child.stderr
    assert [path.read_text() for path in tmp_path.glob("[!.]*")] == ["earlier"]
