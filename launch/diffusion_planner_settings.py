"""Works out for diffusion_planner.launch.xml what XML cannot: its executable, and its optional parameter files."""

import os
import re
import runpy
import shlex
import tempfile
from pathlib import Path

from launch import LaunchDescription
from launch.actions import OpaqueFunction, RegisterEventHandler, SetLaunchConfiguration
from launch.event_handlers import OnShutdown

# Autoware's parameter file looks this package up, which fails the launch on a machine that was built without CUDA.
TENSORRT = "$(find-pkg-share autoware_tensorrt_plugins)"
NO_PARAMETERS = "/**:\n  ros__parameters: {}\n"


def check_names(context):
    shared = runpy.run_path(str(Path(__file__).with_name("arguments.py")))
    if launched := shared["launched_file"]():
        declared = re.findall(r'<arg name="(.+?)"', Path(__file__).with_name(launched).read_text(encoding="utf-8"))
        shared["refuse_unknown"](context.argv, declared)


def settings(context):
    check_names(context)
    given = context.launch_configurations
    folder = tempfile.TemporaryDirectory(prefix="launch_params_")

    def prepared(argument):
        """A copy of the file that an argument names, or one without parameters."""
        source = Path(given[argument]).expanduser()
        if given[argument] and not source.is_file():
            raise ValueError(f"{argument} is {source}, which is not a file.")
        text = source.read_text(encoding="utf-8-sig") if given[argument] else NO_PARAMETERS
        copy = Path(folder.name, f"{argument}.yaml")
        copy.write_text(text.replace(TENSORRT, "unused"), encoding="utf-8")
        return str(copy)

    values = {
        "tt_executable": "both_nodes" if given["policy_params"] else "diffusion_planner_node",
        "tt_python": shlex.quote(os.path.expanduser(given["python"])),  # noqa: PTH111 (Path would drop a leading ./)
        "tt_planner_params": prepared("diffusion_planner_param_path"),
        "tt_vehicle_params": prepared("vehicle_info_param_path"),
        "tt_policy_params": prepared("policy_params"),
    }
    return [
        RegisterEventHandler(OnShutdown(on_shutdown=lambda *_: folder.cleanup())),
        *(SetLaunchConfiguration(name, value) for name, value in values.items()),
    ]


def generate_launch_description():
    return LaunchDescription([OpaqueFunction(function=settings)])
