"""`tt-policy demo`, with RViz on each node. All of it stays on loopback, in a DDS domain of its own."""

import os
import re
import runpy
from pathlib import Path

from ament_index_python.packages import get_package_prefix, get_package_share_directory
from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess, OpaqueFunction, Shutdown
from launch_ros.actions import Node

NAMESPACE = "/tt_policy_demo"
OPTIONS = ("output", "backend", "checkpoint", "model", "only", "seed")
VIEWS = {"arm": ("policy", "tf"), "car": ("planner", "car/tf")}  # the config, and the topic of its frames


def start(context):
    shared = runpy.run_path(str(Path(__file__).with_name("arguments.py")))
    if shared["launched_file"]():
        shared["refuse_unknown"](context.argv, ["python", "rviz", "domain", *OPTIONS])
    given = context.launch_configurations
    command = [
        os.path.expanduser(given["python"]),  # noqa: PTH111 (Path would drop a leading ./)
        str(Path(get_package_prefix("tt_policy_nodes"), "lib/tt_policy_nodes/tt-policy")),
        "demo",
        *(f"--{name}={given[name]}" for name in (*OPTIONS, "domain") if given[name]),
    ]
    worlds = [name for name in VIEWS if given["rviz"] == "true" and given["only"] in ("", name)]
    viewers = [rviz(*VIEWS[name], given["domain"]) for name in worlds]
    return [ExecuteProcess(cmd=command, output="screen", on_exit=Shutdown()), *viewers]


def rviz(kind, frames, domain):
    config = Path(get_package_share_directory("tt_policy_nodes"), "config", f"{kind}.rviz")
    topics = re.findall(r"Value: (/\S+)", config.read_text())
    return Node(
        package="rviz2",
        executable="rviz2",
        name=f"rviz_{kind}",
        arguments=["-d", str(config)],
        remappings=[("/tf", f"{NAMESPACE}/{frames}"), *((topic, NAMESPACE + topic) for topic in topics)],
        parameters=[{"use_sim_time": True}],
        additional_env={
            "ROS_DOMAIN_ID": domain,
            "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
            "ROS_STATIC_PEERS": "",
            **({"ROS_LOCALHOST_ONLY": "1"} if os.environ.get("ROS_DISTRO") == "humble" else {}),
        },
    )


def generate_launch_description():
    return LaunchDescription(
        [
            DeclareLaunchArgument("python", default_value="python3", description="As for both.launch.py"),
            DeclareLaunchArgument("rviz", default_value="true", choices=["true", "false"]),
            DeclareLaunchArgument("domain", default_value="59", description="A DDS domain that nothing else uses"),
            *(
                DeclareLaunchArgument(name, default_value="", description=f"tt-policy demo --{name}")
                for name in OPTIONS
            ),
            OpaqueFunction(function=start),
        ]
    )
