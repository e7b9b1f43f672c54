"""The policy node and the planner node, which start a device server. The other launch files include this one."""

import json
import os
import re
import shlex
import tempfile
from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction, RegisterEventHandler
from launch.event_handlers import OnShutdown
from launch_ros.actions import Node
from launch_ros.utilities import make_namespace_absolute, prefix_namespace

EXECUTABLES = {"policy": "groot_policy", "planner": "diffusion_planner_node", "both": "both_nodes"}
SWITCHES = ("autostart", "dry_run", "use_sim_time")
# The arguments that, if they are given, set a parameter of that node.
OVERRIDES = {
    "policy": {name: name for name in ("backend", "checkpoint", "robot", "instruction", *SWITCHES)},
    "planner": {
        "backend": "backend",
        "use_sim_time": "use_sim_time",
        "planner_model": "model.base_model_directory",
        "map_path": "map_path",
    },
}
ARGUMENTS = {
    "python": ("python3", "The interpreter that has this package's dependencies, such as ~/venv/bin/python"),
    "namespace": ("", "Of both nodes"),
    "rviz": ("false", "Also start RViz"),
    "respawn": ("false", "Start the process again when it ends. After a fault, the policy waits for ~/enable"),
    "backend": ("", "auto, ttnn, torch, cuda or mock"),
    "use_sim_time": ("", "Follow /clock"),
    "policy_name": (EXECUTABLES["policy"], "The policy node's name"),
    "policy_params": ("", "The policy node's parameter file"),
    "policy_remap": ("", "Remappings of the policy node alone: 'FROM:=TO FROM:=TO'"),
    "checkpoint": ("", "The GR00T checkpoint: a folder or a hub name"),
    "robot": ("", "The robot file"),
    "instruction": ("", "What the robot is to do"),
    "autostart": ("", "Move without waiting for ~/enable"),
    "dry_run": ("", "Publish chunks and markers, but no commands"),
    "planner_name": (EXECUTABLES["planner"], "The planner node's name"),
    "planner_params": ("", "The planner node's parameter file"),
    "planner_remap": ("", "Remappings of the planner node alone: 'FROM:=TO FROM:=TO'"),
    "planner_model": ("", "The planner's model: a folder or a hub name"),
    "map_path": ("", "An .osm file, in place of the map topic"),
}


def switch(name, text):
    if text.lower() not in ("true", "false"):
        raise ValueError(f"{name} must be true or false, not '{text}'")
    return text.lower() == "true"


def start_nodes(context):
    given = context.launch_configurations
    kinds = [kind for kind in OVERRIDES if given["nodes"] in (kind, "both")]
    namespace = make_namespace_absolute(prefix_namespace(given.get("ros_namespace"), given["namespace"] or None)) or "/"
    arguments, sections = [], {}
    for kind in kinds:
        name = given[f"{kind}_name"]
        # A rule that starts with a node's name reaches only that node. After the renaming, that is its new name.
        arguments += ["-r", f"{EXECUTABLES[kind]}:__node:={name}"]
        for rule in given[f"{kind}_remap"].split():
            arguments += ["-r", f"{name}:{rule}"]
        if given[f"{kind}_params"]:
            arguments += ["--params-file", str(Path(given[f"{kind}_params"]).expanduser())]
        values = {
            parameter: switch(argument, given[argument]) if argument in SWITCHES else given[argument]
            for argument, parameter in OVERRIDES[kind].items()
            if given[argument]
        }
        if kind == "planner" and switch("rviz", given["rviz"]):
            values["debug_params.publish_debug_map"] = True
        if values:
            sections[f"{namespace.rstrip('/')}/{name}"] = {"ros__parameters": values}

    actions = []
    if sections:  # under each node's full name, since a `/**` section would lose against the user's file
        with tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", prefix="launch_params_", suffix=".yaml", delete=False
        ) as file:
            json.dump(sections, file, ensure_ascii=False)  # as YAML, with all text quoted
        arguments += ["--params-file", file.name]
        actions.append(RegisterEventHandler(OnShutdown(on_shutdown=lambda *_: Path(file.name).unlink(missing_ok=True))))
    actions.append(
        Node(
            package="tt_policy_nodes",
            executable=EXECUTABLES[given["nodes"]],
            namespace=namespace,
            prefix=shlex.quote(os.path.expanduser(given["python"])),  # noqa: PTH111 (Path would drop a leading ./)
            ros_arguments=arguments,
            respawn=switch("respawn", given["respawn"]),
            respawn_delay=0.5,
            output="screen",
        )
    )
    if switch("rviz", given["rviz"]):
        actions += [
            rviz(kind, f"{namespace.rstrip('/')}/{given[f'{kind}_name']}", given["use_sim_time"]) for kind in kinds
        ]
    return actions


def rviz(kind, node, use_sim_time):
    """RViz with our config, whose topics are moved to where the node really is."""
    config = Path(get_package_share_directory("tt_policy_nodes"), "config", f"{kind}.rviz")
    default = f"/{EXECUTABLES[kind]}"
    topics = re.findall(rf"Value: {default}(/\S+)", config.read_text())
    return Node(
        package="rviz2",
        executable="rviz2",
        name=f"rviz_{kind}",
        arguments=["-d", str(config)],
        remappings=[(default + topic, node + topic) for topic in topics],
        parameters=[{"use_sim_time": use_sim_time.lower() == "true"}],
    )


def generate_launch_description():
    return LaunchDescription(
        [
            DeclareLaunchArgument("nodes", default_value="both", choices=list(EXECUTABLES)),
            *(
                DeclareLaunchArgument(name, default_value=default, description=description)
                for name, (default, description) in ARGUMENTS.items()
            ),
            OpaqueFunction(function=start_nodes),
        ]
    )
