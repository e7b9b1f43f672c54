"""A fleet of bags, from the command line."""

import json
import pickle
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import psutil
import pytest

from support.bags import read_bag, simulated, without_timings, write_bag
from support.cluster import two_nodes
from support.host import START
from support.user_files import write_files
from tt_policy_nodes.cli.main import main
from tt_policy_nodes.demo.world import NAMESPACE
from tt_policy_nodes.errors import DeviceError
from tt_policy_nodes.messages.codec import make
from tt_policy_nodes.replay import Replayer, Result
from tt_policy_nodes.replay.many import _BagWorker

SIZE = (64, 48)
POLICY = ["--params-file", "files/parameters.yaml", "--node", "policy"]
STAND_IN = SimpleNamespace(run=lambda bag, *_, **__: Result(str(bag)), device_error=None)  # where no output matters


@pytest.fixture(scope="module")
def inputs():
    return simulated(0.1, SIZE)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path / "files", "torch", SIZE)


def write_drive(path, inputs, instruction):
    shutil.rmtree(path, ignore_errors=True)
    text = make("std_msgs/msg/String", data=instruction)
    write_bag(Path(path), [(f"{NAMESPACE}/groot_policy/instruction", START, text), *inputs])


def kill_a_worker_at_work(cluster):
    """One of this cluster's, while it writes an output."""
    raylets = [psutil.Process(node.all_processes["raylet"][0].process.pid) for node in cluster.list_all_nodes()]
    for worker in (child for raylet in raylets for child in raylet.children()):
        with suppress(psutil.Error):
            if any("/.partial-" in file.path for file in worker.open_files()):
                worker.kill()
                return True
    return False


@pytest.mark.cluster
def test_twenty_bags_on_two_nodes_with_a_worker_killed_end_as_they_do_one_by_one(inputs):
    pytest.importorskip("ray")
    names = [f"drive{number}" for number in range(20)]
    for name in names:
        write_drive(f"drives/{name}", inputs, f"pick up {name}")
    Path("drives/drive7/drive7.mcap").write_text("no bag")
    with Replayer("files/parameters.yaml", nodes=["policy"]) as replayer:
        for name in names:  # every fifth is expected to do what the first does, and so fails
            replayer.run(f"drives/{'drive0' if name[-1] in '49' else name}", f"good/{name}")
        alone = [replayer.run(f"drives/{name}", f"alone/{name}", expect=f"good/{name}") for name in names]

    with two_nodes() as cluster, Path("log").open("w") as log:
        words = ["drives", *POLICY, "--expect", "good", "-o", "out", "--json", "v.json", "--junit", "v.xml"]
        command = [sys.executable, "-m", "tt_policy_nodes", "replay", *words, "--ray-address", cluster.address]
        with subprocess.Popen(command, stdout=log, stderr=log) as child:
            while child.poll() is None and not (Path("out/drive2").exists() and kill_a_worker_at_work(cluster)):
                with suppress(subprocess.TimeoutExpired):
                    child.wait(0.05)
    text = Path("log").read_text()
    assert child.returncode == 1, text
    assert "Starting 2 worker(s)" in text and text.count("which is run again") == 1
    assert text.count("Reading GR00T") <= 3 and "20 of 20 bags done." in text

    assert "15 of 20 bags passed.\n  FAIL drives/drive7: " in text and len(ElementTree.parse("v.xml").getroot()) == 20
    assert {path.name for path in Path("out").iterdir()} == set(names) - {"drive7"}
    for name, wanted, got in zip(names, alone, json.loads(Path("v.json").read_text())["bags"], strict=True):
        assert got == wanted.to_json() | {"output": wanted.output and f"out/{name}"}
        if wanted.output:
            assert without_timings(read_bag(got["output"])) == without_timings(read_bag(wanted.output))


@pytest.fixture
def command(inputs, monkeypatch):
    """Replays the drives a and b, and gives the exit status and the names of those that were really replayed."""
    for name in "ab":
        write_drive(f"drives/{name}", inputs, name)
    run, replayed = _BagWorker.run, []

    def counted(worker, drive, products):
        if drive.name == command.interrupted:
            raise KeyboardInterrupt
        replayed.append(drive.name)
        return run(worker, *pickle.loads(pickle.dumps((drive, products))))  # as Ray hands them over

    def command(*words):
        replayed.clear()
        return main(["replay", "drives", *POLICY, "--workers", "0", "--json", "v.json", *words]), "".join(replayed)

    command.interrupted = None
    monkeypatch.setattr(_BagWorker, "run", counted)
    return command


def test_a_second_run_goes_on_and_replaces_no_other_runs_output(command):
    command.interrupted = "b"
    assert command("-o", "good") == (130, "a")
    assert [bag["passed"] for bag in json.loads(Path("v.json").read_text())["bags"]] == [True, False]
    command.interrupted = None
    assert command("-o", "good") == (0, "b")
    assert command("-o", "good", "--latency", "0.01") == (2, "")


def test_a_verdict_outlives_nothing_that_it_depends_on(command, monkeypatch):
    monkeypatch.setattr(_BagWorker, "__init__", lambda *_: None)
    monkeypatch.setattr(_BagWorker, "close", lambda _: None)
    monkeypatch.setattr(_BagWorker, "_replayer", STAND_IN, raising=False)
    shutil.copytree("drives", "good")
    words = "--expect", "good", "--node", "planner"
    assert [command(*words), command(*words), command(*words, "--tolerance", "1")] == [(0, "ab"), (0, ""), (0, "ab")]
    models = "groot/model.safetensors", "groot/statistics.json", "planner/best_model.pth"
    shared = {f"files/{name}": "ab" for name in (*models, "robot.yaml", "map.osm", "parameters.yaml")}
    for name, replayed in {"drives/a/a.mcap": "a", "good/b/b.mcap": "b", **shared}.items():
        Path(name).write_bytes(Path(name).read_bytes().replace(b"seed: 0", b"seed: 1") + b"\n")
        assert command(*words) == (0, replayed), name


def test_a_device_that_fails_is_opened_again_for_the_same_bag(command, monkeypatch):
    from tt_policy_nodes.device import DeviceManager

    def fail_once(*_):
        monkeypatch.setattr(DeviceManager, "infer", infer)
        raise DeviceError("The card hangs.")

    infer = DeviceManager.infer
    monkeypatch.setattr(DeviceManager, "infer", fail_once)
    assert command("-o", "out") == (0, "aba")
