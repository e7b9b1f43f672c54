"""A drive that Autoware recorded, with its own topic names and parameter files."""

import json
from pathlib import Path

import pytest

from support import autoware as aw
from support.bags import read_bag, write_bag
from support.stock_parameters import STOCK, write_stock_file
from tt_policy_nodes.cli.main import main
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.nodes.planner.topics import AUTOWARE_TOPICS
from tt_policy_nodes.replay.arguments import node_setups

CANDIDATES = "~/output/trajectories"


def own(name):
    return name.replace("~", aw.NODE)


def inputs():
    yield "~/input/route", 100 * SECOND, aw.route(range(1, 7), aw.at(290, 0))
    for step in range(6):
        time = 100 * SECOND + step * SECOND // 10
        yield "~/input/odometry", time, aw.odometry(time, aw.at(10 + step / 2, 0))
        yield "~/input/acceleration", time, aw.acceleration(time)
        yield "~/input/tracked_objects", time, aw.objects(time, [aw.tracked(1, aw.at(30, 0))])
        yield "~/input/turn_indicators", time, aw.turn_report(time)


def values_of(folder, version, *arguments, **changes):
    (setup,) = node_setups([write_stock_file(folder / "planner.yaml", version, **changes)], arguments, ["planner"])
    return setup.values


def test_a_recorded_drive_replays_against_its_own_candidates(tmp_path, capsys):
    def replay(bag, *words, ros_args=()):
        files = ["--params-file", planner, "--params-file", vehicle, "--data-path", tmp_path, "--node", "planner"]
        overrides = ["-p", f"map_path:={tmp_path}/road.osm", "-p", "backend:=torch", *ros_args]
        return main(["replay", *map(str, [bag, *files, *words, "--ros-args", *overrides])])

    aw.write_small_model(tmp_path / "mine")
    (tmp_path / "road.osm").write_text(aw.straight_road())
    model = {"onnx_model_path": "$(var data_path)/mine/best_model.pth", "args_path": "$(var data_path)/mine/args.json"}
    planner = write_stock_file(tmp_path / "planner.yaml", "0.51.0", **model)
    (vehicle := tmp_path / "vehicle.yaml").write_text("/**:\n  ros__parameters: {wheel_base: 2.5, wheel_radius: 0.4}")
    plain = write_bag(tmp_path / "plain", ((own(name), *rest) for name, *rest in inputs()))
    assert replay(plain, "-o", tmp_path / "out") == 0

    plans = [(CANDIDATES, *each) for each in read_bag(tmp_path / "out")[own(CANDIDATES)]]
    recorded = sorted([*inputs(), *plans], key=lambda each: each[1])
    drive = write_bag(tmp_path / "drive", ((AUTOWARE_TOPICS[name], *rest) for name, *rest in recorded), "SQLITE3")
    verdict = ["--expect", drive, "--json", tmp_path / "verdict.json"]
    assert replay(drive, *verdict) == 0
    checks = json.loads((tmp_path / "verdict.json").read_text())["bags"][0]["checks"]
    assert {check["compared"] for check in checks} == {len(plans)} == {5}
    assert replay(drive, *verdict, ros_args=["-p", "velocity_smoothing_window:=2"]) == 1

    capsys.readouterr()
    assert replay(drive, *verdict, ros_args=["-r", "~/input/odometry:=/mine"]) == 1
    assert "/mine (nav_msgs/msg/Odometry): missing" in capsys.readouterr().out


@pytest.mark.parametrize("version", STOCK)
def test_the_data_path_is_expanded_and_the_plugins_path_is_left_alone(tmp_path, version):
    for arguments, folder in (((), Path.home() / "autoware_data/ml_models"), (("--data-path", "/m s"), "/m s")):
        expected = {
            name: value.replace("$(var data_path)", str(folder)) if isinstance(value, str) else value
            for name, value in STOCK[version].items()
        }
        assert values_of(tmp_path, version, *arguments) == expected


def test_the_environment_is_expanded_and_any_other_substitution_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("MAPS", "/maps")
    monkeypatch.delenv("TOWN", raising=False)
    assert values_of(tmp_path, "0.52.0", map_path="$(env MAPS)/$(env TOWN a).osm")["map_path"] == "/maps/a.osm"
    for text, words in (("$(env TOWN)", "variable TOWN"), ("$(find-pkg-share maps)/a", r"\$\(find-pkg-share maps\)")):
        with pytest.raises(ConfigError, match=f"'map_path'.*{words}"):
            values_of(tmp_path, "0.52.0", map_path=text)
    assert values_of(tmp_path, "0.52.0", "-p", "map_path:=a.osm", map_path="$(var map)")["map_path"] == "a.osm"
