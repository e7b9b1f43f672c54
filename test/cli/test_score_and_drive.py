"""Both commands as a user runs them, with the toy model."""

import json
import shutil
from xml.etree import ElementTree

import pytest
from PIL import Image

from support import autoware as aw
from support.bags import read_bag
from support.recorded_drive import cruising, record
from tt_policy_nodes.cli.main import main
from tt_policy_nodes.driving import drive, load_scenario
from tt_policy_nodes.scoring import Score, score

NAME = "<b>a\x1b[2J car"
SCENARIO = {
    "map": "town",
    "route": [1, 2, 3],
    "start": {"along": 62},
    "goal": {"along": 85},
    "objects": [{"name": NAME, "label": "hazard", "shape": "polygon", "along": 78}],
    "latency": 0.1,
}
QUICK = ["-p", "model.multi_step_model.dpm_solver_steps:=2", "-p", "threads:=1"]


def run(*words):
    return main(list(map(str, words)))


def verdict_files(folder):
    return ["--json", folder / "v.json", "--junit", folder / "v.xml", "--report", folder / "v.html"]


def failed_cases(folder):
    cases = ElementTree.parse(folder / "v.xml").iter("testcase")
    return [case.get("name") for case in cases if case.find("failure") is not None]


@pytest.fixture(scope="module")
def driven(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driven")
    (folder / "debris.yaml").write_text(json.dumps(SCENARIO))
    assert run("drive", folder / "debris.yaml", "-o", folder / "out", *verdict_files(folder), "--ros-args", *QUICK) == 1
    return folder


def test_a_drive_gives_a_verdict_a_film_and_a_bag(driven):
    (result,) = json.loads((driven / "v.json").read_text())["scenarios"]
    assert (result["scenario"], result["summary"], result["passed"]) == ("debris", f"The car hit {NAME}.", False)
    assert failed_cases(driven) == ["collisions"] and "best_model.pth" in str(result["setup"])
    page = (driven / "v.html").read_text()
    assert "data:image/png" in page and "&lt;b&gt;a" in page and "<b>" not in page
    with Image.open(driven / "out/debris/film.gif") as film:
        assert film.n_frames == round(result["duration"] * 20) // 4 + 1
    stamps = [time for time, _ in read_bag(driven / "out/debris/bag")["/diffusion_planner_node/input/odometry"]]
    assert result["measures"]["collisions"]["stamp"] == stamps[-1]


def test_the_users_parameters_decide_whether_the_planner_sees_a_hazard(driven, tmp_path):
    def labels(folder):
        messages = read_bag(folder / "bag")["/diffusion_planner_node/output/predicted_objects"]
        return {each.classification[0].label for _, message in messages for each in message.objects}

    folder = driven / "out/debris"
    scenario = load_scenario(folder / "scenario.yaml").model_copy(update={"time_limit": 0.5})
    remap = ["-p", "remap_unsupported_objects_to_pedestrian:=true"]
    drive(scenario, folder / "parameters.yaml", tmp_path / "out", ros_args=remap)
    assert (labels(folder), labels(tmp_path / "out")) == (set(), {7})


def test_our_plans_for_a_bag_score_as_those_that_the_same_node_recorded(driven):
    folder = driven / "out/debris"
    ours, recorded = (
        score(folder / "bag", folder / "parameters.yaml", plans=it, warm_up=0) for it in (None, "recorded")
    )
    assert "our node" in ours.summary and "recorded on" in recorded.summary and ours.backend and not recorded.backend
    assert ours["ade_1s"] == pytest.approx(recorded["ade_1s"], abs=0.1) and "collisions" in ours.failures


def test_a_wrong_scenario_or_model_stops_the_run_before_anything_is_driven(driven, tmp_path, capsys):
    shutil.copy(driven / "v.json", tmp_path)
    for words, message in (
        (["cut_in", "cutin"], "Did you mean 'cut_in'"),
        (["cut_in", "--route", "1,3"], "In the scenario cut_in, route has 3 after 1"),
        (["cut_in", "--limit", "ade_3s=1"], "--limit: there is no measure 'ade_3s'"),
        (["cut_in", "--model", tmp_path / "none"], "none does not exist"),
    ):
        assert run("drive", *words, "-o", tmp_path / "out", "--json", tmp_path / "v.json") == 2
        assert message in capsys.readouterr().err and not (tmp_path / "out").exists()
    assert "ended before this scenario" in (tmp_path / "v.json").read_text()


def test_the_verdict_is_not_written_over_a_map_that_only_another_file_names(tmp_path, capsys):
    (road := tmp_path / "road.osm").write_text(aw.straight_road())
    (tmp_path / "own.yaml").write_text(json.dumps({**SCENARIO, "map": "road.osm"}))
    (tmp_path / "node.yaml").write_text(json.dumps({"/**": {"ros__parameters": {"map_path": str(road)}}}))
    bag = record(tmp_path / "bag", seconds=1)
    for words in (["drive", tmp_path / "own.yaml"], ["score", bag, "--params-file", tmp_path / "node.yaml"]):
        assert run(*words, "--json", road) == 2
        assert "holds no earlier verdict" in capsys.readouterr().err and road.read_text() == aw.straight_road()


def test_a_fleet_is_scored_with_the_worst_first_and_a_second_run_goes_on(tmp_path, capsys, caplog):
    (tmp_path / "road.osm").write_text(aw.straight_road())
    (tmp_path / "limits.yaml").write_text("fde_1s: 0.3\njump: 0")
    record(tmp_path / "bags/aside", plan=lambda now: cruising(y=0.5), seconds=4)
    record(tmp_path / "bags/crash", objects=lambda now: [aw.tracked(1, aw.at(34, 0))], seconds=4)
    record(tmp_path / "bags/good", seconds=4)
    (tmp_path / "bags/broken.mcap").write_text("no bag")
    words = ["score", tmp_path / "bags", "--map", tmp_path / "road.osm", "--limits", tmp_path / "limits.yaml"]
    words += ["--limit", "jump=none", "--workers", 0, *verdict_files(tmp_path)]
    assert run(*words) == 1
    summary = capsys.readouterr().out.partition("1 of 4 bags passed.\n")[2].splitlines()
    assert [line.split(": ")[0].rpartition("/")[2] for line in summary] == ["broken.mcap", "crash", "aside"]
    assert failed_cases(tmp_path) == ["score", "fde_1s", "collisions"]
    assert 'href="v_bags/crash.html"' in (tmp_path / "v.html").read_text()
    assert "data:image/png" in (tmp_path / "v_bags/crash.html").read_text()

    first = json.loads((tmp_path / "v.json").read_text())
    aside = Score.from_json(first["bags"][1])
    assert aside.to_json() == first["bags"][1] and aside["fde_across_1s"] == 0.5
    assert run(*words) == 1 and "3 of 4 bags are unchanged" in caplog.text
    assert json.loads((tmp_path / "v.json").read_text()) == first


def test_one_bag_prints_its_table_and_passes(tmp_path, capsys):
    assert run("score", record(tmp_path / "bag", seconds=4), *verdict_files(tmp_path)) == 0
    assert "CV FDE" in capsys.readouterr().out and failed_cases(tmp_path) == []
    cases = {case.get("name"): case for case in ElementTree.parse(tmp_path / "v.xml").iter("testcase")}
    assert "too short" in cases["ade_8s"].find("skipped").get("message")
    assert cases["ade_1s"].findtext("system-out").startswith("ade_1s: 0.00 m")
