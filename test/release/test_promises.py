"""Programs written against db47434 keep working, and what it stored still opens."""

import json
import os
import pkgutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

from support import surface
from support.paths import ROOT
from support.surface import STORED
from tt_policy_nodes.cli.main import main
from tt_policy_nodes.control.robot_file import load_robot
from tt_policy_nodes.nodes.assembly import node_class
from tt_policy_nodes.nodes.parameters import Parameters
from tt_policy_nodes.replay import Result
from tt_policy_nodes.replay.arguments import node_setups

PINNED = (STORED / "surface.txt").read_text().splitlines()
MODULES = {line.split()[1]: line.split()[2:] for line in PINNED if line.startswith("module ")}
# These import ttnn, which reads its settings once for the whole process.
NEED_TTNN = [module for module in MODULES if ".card." in module]


def test_the_surface_has_only_grown(tmp_path):
    now = surface.facts(ROOT, tmp_path)
    assert [line for line in PINNED if not line.startswith("module ") and line not in now] == []


def test_every_module_and_name_still_imports():
    for module in MODULES.keys() - NEED_TTNN:
        pkgutil.resolve_name(f"{module}:")
        for name in MODULES[module]:
            pkgutil.resolve_name(f"{module}:{name}")


def test_the_cards_modules_and_names_still_import(tmp_path):
    if not find_spec("ttnn"):
        pytest.skip("needs ttnn")
    lines = [f"from {module} import {', '.join(MODULES[module])}" for module in NEED_TTNN]
    subprocess.run(
        [sys.executable, "-c", "\n".join(lines)], check=True, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(ROOT)}
    )


@pytest.mark.parametrize("path", sorted(STORED.glob("**/robot*.yaml")), ids=lambda path: path.name)
def test_a_stored_robot_file_opens_whole(path):
    wanted = json.loads(path.with_suffix(".json").read_text())
    robot = load_robot(path).model_dump(mode="json")
    assert only_keys_of(wanted, robot) == wanted


@pytest.mark.parametrize(
    ("file", "kind"), [("groot_policy.yaml", "policy"), ("diffusion_planner.param.yaml", "planner")]
)
def test_a_stored_parameter_file_opens_whole(file, kind):
    (setup,) = node_setups([STORED / file], [], [kind])
    parameters = Parameters(node_class(kind).PARAMETERS, setup.values)
    assert len(setup.values) > 15 and not parameters.ignored
    assert all(parameters.is_given(name) for name in setup.values)


def test_the_stored_output_bag_is_what_a_replay_gives(tmp_path):
    words = [STORED / "input.mcap.zstd", "--params-file", surface.stored_parameters(ROOT, tmp_path)]
    words += ["--expect", STORED / "output.mcap.zstd", "--json", tmp_path / "result.json"]
    # That release wrongly kept a map's drawn centre lines, which moves these plans by 2 mm.
    words += ["--ros-args", "-p", "diffusion_planner_node:map_use_waypoints:=false"]
    assert main(["replay", *map(str, words)]) == 0
    wanted, got = (json.loads((folder / "result.json").read_text())["bags"][0] for folder in (STORED, tmp_path))
    assert only_keys_of(wanted["messages"], got["messages"]) == wanted["messages"]
    compared = [{check["name"]: check["compared"] for check in bag["checks"]} for bag in (wanted, got)]
    assert only_keys_of(*compared) == compared[0]


def test_the_stored_verdict_opens_whole():
    (stored,) = json.loads((STORED / "result.json").read_text())["bags"]
    result = Result.from_json(stored)
    assert result.verdict == "PASS" and only_keys_of(stored, result.to_json()) == stored


def only_keys_of(wanted, got):
    return {key: only_keys_of(wanted[key], got[key]) for key in wanted} if isinstance(wanted, dict) else got
