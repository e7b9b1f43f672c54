"""A replay with an expected bag takes the back end and the precision that made it."""

import json
import shutil

import pytest
import yaml

from support.bags import read_bag, simulated, write_bag
from support.gpu import choose, show_gpu, without_triton
from tt_policy_nodes.backends import choice, torch_backend
from tt_policy_nodes.bags.reader import Bag
from tt_policy_nodes.cli.main import main
from tt_policy_nodes.replay import Replayer, origin, replay
from tt_policy_nodes.replay.origin import Origin, following, origin_of

POLICY = {"nodes": ["policy"]}


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    return write_bag(tmp_path_factory.mktemp("bags") / "drive", simulated(0.4))


@pytest.fixture(scope="module")
def parameters(demo_files):
    return demo_files / "parameters.yaml"


@pytest.fixture
def bfloat16(monkeypatch):
    """torch computes it on any CPU, if slowly."""
    monkeypatch.setattr(torch_backend, "cpu_has_bfloat16", lambda: True)


def setting(**values):
    return [word for name, value in values.items() for word in ("-p", f"{name}:={value}")]


def without_custom_data(source, target):
    """As the first release wrote its outputs."""
    return write_bag(target, ((topic, *each) for topic, items in read_bag(source).items() for each in items))


@pytest.mark.parametrize(
    ("machine", "made", "asked", "taken"),
    [
        ("gpu", ("torch", None), ("auto", None), ("torch", "float32")),
        ("gpu", (None, None), ("auto", None), ("torch", "float32")),
        ("gpu", ("cuda", None), ("cuda", "accurate"), ("cuda", "float32")),
        ("", ("torch", None), ("torch", "fast"), ("torch", "float32")),
        ("card", ("ttnn", None), ("auto", "fast"), ("ttnn", "fast")),
        ("card gpu", ("torch", "float32"), ("auto", "accurate"), ("torch", "float32")),
        ("card gpu", ("cuda", "accurate"), ("auto", None), ("cuda", "accurate")),
        ("card", ("ttnn", "fast"), ("auto", None), ("ttnn", "fast")),
        ("card", ("torch", "float32"), ("ttnn", None), ("ttnn", "accurate")),
        ("gpu", ("torch", "float32"), ("cuda", None), ("cuda", "float32")),
        ("gpu", ("torch", "float32"), ("cuda", "accurate"), ("cuda", "accurate")),
        ("", ("torch", "float32"), ("auto", "fast"), ("torch", "fast")),
        ("", ("ttnn", "fast"), ("auto", None), ("torch", "accurate")),
        ("", ("cuda", "accurate"), ("auto", None), ("torch", "accurate")),
    ],
)
def test_what_is_left_open_follows_the_expected_bag(monkeypatch, machine, made, asked, taken):
    show_gpu(monkeypatch)
    monkeypatch.setattr("torch.cuda.is_available", lambda: "gpu" in machine)
    monkeypatch.setattr(origin, "has_card", lambda: "card" in machine)
    assert following(Origin(*made), asked[0], 0, asked[1] or "accurate", asked[1] is not None) == taken


def test_the_choice_is_recorded_and_each_bag_is_followed(bfloat16, parameters, bag, tmp_path):
    fast, plain = tmp_path / "fast", tmp_path / "plain"
    words = ["replay", bag, "--params-file", parameters, "--node", "policy", "-o", fast, "--json", tmp_path / "v.json"]
    assert main([*map(str, words), "--ros-args", *setting(precision="fast")]) == 0
    (verdict,) = json.loads((tmp_path / "v.json").read_text())["bags"]
    assert (verdict["backend_name"], verdict["precision"]) == ("torch", "fast") and "bfloat16" in verdict["backend"]
    metadata = yaml.safe_load((fast / "metadata.yaml").read_text())["rosbag2_bagfile_information"]
    assert metadata["custom_data"] == {"tt_policy_nodes.backend": "torch", "tt_policy_nodes.precision": "fast"}

    alone = shutil.copy(fast / "fast.mcap", tmp_path)
    with Replayer(parameters, tolerances=0, **POLICY) as replayer:
        results = [replayer.run(bag, plain), *(replayer.run(bag, expect=each) for each in (fast, alone, plain))]
    assert all(results) and [result.precision for result in results] == ["float32", "fast", "fast", "float32"]

    chosen = replay(bag, parameters, expect=plain, ros_args=setting(precision="fast"), **POLICY)
    assert not chosen and "made on torch at float32 precision" in chosen.warnings[0]


def test_a_bag_of_the_first_release_still_passes_where_auto_would_now_take_a_gpu(
    bfloat16, monkeypatch, parameters, bag, tmp_path
):
    old = without_custom_data(replay(bag, parameters, tmp_path / "new", **POLICY).output, tmp_path / "old")
    with Bag(old) as expected, Bag(bag) as recording:
        assert origin_of(expected) == ("torch", None) and origin_of(recording) is None
    show_gpu(monkeypatch)
    assert choice.resolve_backend("auto") == "cuda"
    for values in ({"backend": "auto"}, {"precision": "fast"}):
        assert replay(bag, parameters, expect=old, ros_args=setting(**values), tolerances=0, **POLICY)

    choose("interpreter", monkeypatch)
    without_triton(monkeypatch)
    result = replay(bag, parameters, expect=old, ros_args=setting(backend="cuda", precision="accurate"), **POLICY)
    assert result and (result.backend_name, result.precision) == ("cuda", "float32")
