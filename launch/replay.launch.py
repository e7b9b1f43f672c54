"""The live nodes on a playing bag. It also takes the arguments of both.launch.py."""

from pathlib import Path

from launch import LaunchDescription
from launch.actions import (
    DeclareLaunchArgument,
    ExecuteProcess,
    IncludeLaunchDescription,
    OpaqueFunction,
    RegisterEventHandler,
    Shutdown,
)
from launch.event_handlers import OnProcessIO


def start(context):
    given = context.launch_configurations
    asked_for = {
        "policy": any(given.get(name) for name in ("policy_params", "checkpoint")),
        "planner": any(given.get(name) for name in ("planner_params", "planner_model", "model.base_model_directory")),
    }
    kinds = [kind for kind, wanted in asked_for.items() if wanted]
    if not kinds:
        raise ValueError("Nothing to run. Give policy_params:=FILE, planner_params:=FILE or both.")
    bag = Path(given["bag"]).expanduser()
    if not bag.exists():
        raise ValueError(f"The bag {bag} does not exist.")
    command = ["ros2", "bag", "play", str(bag), "--clock", "200", "--rate", given["rate"], "--delay", "1"]
    waiting = [
        ExecuteProcess(cmd=command + ["--loop"] * (given["loop"] == "true"), output="screen", on_exit=Shutdown())
    ]

    def play_once_ready(event):
        return waiting.pop() if waiting and b"Ready on " in event.text else None

    return [
        RegisterEventHandler(OnProcessIO(on_stdout=play_once_ready, on_stderr=play_once_ready)),
        IncludeLaunchDescription(
            str(Path(__file__).with_name("both.launch.py")),
            launch_arguments=[
                ("nodes", "both" if len(kinds) > 1 else kinds[0]),
                ("use_sim_time", "true"),
                ("autostart", "true"),
                ("open_loop", "true"),
            ],
        ),
    ]


def generate_launch_description():
    return LaunchDescription(
        [
            DeclareLaunchArgument("bag", description="The bag, which starts once the models are loaded"),
            DeclareLaunchArgument("loop", default_value="false", choices=["true", "false"]),
            DeclareLaunchArgument("rate", default_value="1.0", description="Slow the bag down for a slow back end"),
            DeclareLaunchArgument("dry_run", default_value="true", description="false also publishes commands"),
            OpaqueFunction(function=start),
        ]
    )
