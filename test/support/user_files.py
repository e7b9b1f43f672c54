"""What a user would bring: checkpoints, a robot file, a map and a parameter file."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path

import yaml

from support.plain_arm import robot_file
from support.plain_car import ring_road
from support.untrained import write_groot, write_planner
from tt_policy_nodes.demo.world import NAMESPACE
from tt_policy_nodes.planner.scene.builder import Vehicle

CAMERA_SIZE = (320, 240)


def write_files(folder: Path, backend: str, camera_size: tuple[int, int] = CAMERA_SIZE) -> Path:
    """Gives the parameter file."""
    folder = folder.resolve()
    write_groot(folder / "groot")
    write_planner(folder / "planner")
    (folder / "map.osm").write_text(ring_road())
    policy = {
        "checkpoint": str(folder / "groot"),
        "robot": str(folder / "robot.yaml"),
        "instruction": "pick up the red cube",
        "autostart": True,
        "join": "stop_and_go",  # the one way of joining that is safe however slow the machine is
    }
    planner = {
        "model.base_model_directory": str(folder / "planner"),
        "map_path": str(folder / "map.osm"),
        "odometry_timeout_seconds": 3.0,
        "objects_timeout_seconds": 3.0,
        "debug_params.publish_debug_map": True,
        **asdict(Vehicle()),
    }
    parameters = {
        f"{NAMESPACE}/{node}": {"ros__parameters": {"backend": backend, "seed": 0, **values}}
        for node, values in (("groot_policy", policy), ("diffusion_planner_node", planner))
    }
    for name, content in (("robot.yaml", robot_file(camera_size)), ("parameters.yaml", parameters)):
        (folder / name).write_text(yaml.safe_dump(content, sort_keys=False, allow_unicode=True), encoding="utf-8")
    return folder / "parameters.yaml"
