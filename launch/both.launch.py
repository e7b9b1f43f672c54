"""The policy node and the planner node, which start a device server. The other launch files include this one.

Beside ARGUMENTS, every parameter of the nodes is an argument.
"""

import json
import os
import re
import runpy
import shlex
import tempfile
from pathlib import Path
from types import SimpleNamespace

from ament_index_python.packages import get_package_share_directory
from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction, RegisterEventHandler
from launch.event_handlers import OnShutdown
from launch_ros.actions import Node
from launch_ros.utilities import make_namespace_absolute, prefix_namespace

EXECUTABLES = {"policy": "groot_policy", "planner": "diffusion_planner_node", "both": "both_nodes"}
ALIASES = {"planner_model": "model.base_model_directory"}
OF_REPLAY = ("bag", "loop", "rate")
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


# `launch` is ROS's package, and this folder is none, so the file beside this one cannot be imported.
shared = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("arguments.py"))))


def switch(name, text):
    return shared.converted(name, text, "bool")


def check_names(context):
    known = ["nodes", *ARGUMENTS, *(name for types in shared.TYPES.values() for name in types)]
    if launched := shared.launched_file():
        shared.refuse_unknown(context.argv, [*known, *OF_REPLAY * (launched == "replay.launch.py")])
    else:
        shared.refuse_misspelt(context.launch_configurations, known)


def parameters(kind, given):
    """Every argument that is named after a parameter of the node sets it."""
    types = shared.TYPES[kind]
    named = {ALIASES.get(name, name): text for name, text in given.items() if text}
    return {name: shared.converted(name, text, types[name]) for name, text in named.items() if name in types}


def start_nodes(context):
    check_names(context)
    given = context.launch_configurations
    kinds = [kind for kind in shared.TYPES if given["nodes"] in (kind, "both")]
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
        values = parameters(kind, given)
        if kind == "planner" and switch("rviz", given["rviz"]):
            values.setdefault("debug_params.publish_debug_map", True)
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
        actions += [rviz(kind, namespace.rstrip("/"), given[f"{kind}_name"], given["use_sim_time"]) for kind in kinds]
    return actions


def rviz(kind, namespace, name, use_sim_time):
    """RViz with our config, whose topics are moved to where the node really is."""
    config = Path(get_package_share_directory("tt_policy_nodes"), "config", f"{kind}.rviz")
    default = f"/{EXECUTABLES[kind]}"
    topics = re.findall(rf"Value: {default}(/\S+)", config.read_text())
    remappings = [(default + topic, f"{namespace}/{name}{topic}") for topic in topics]
    if namespace and kind == "policy":
        remappings += [(topic, namespace + topic) for topic in ("/robot_description", "/surroundings")]
    return Node(
        package="rviz2",
        executable="rviz2",
        name=f"rviz_{kind}",
        namespace=namespace or "/",
        arguments=["-d", str(config)],
        remappings=remappings,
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
