"""The planner node alone. It takes the arguments of both.launch.py."""

from pathlib import Path

from launch import LaunchDescription
from launch.actions import IncludeLaunchDescription


def generate_launch_description():
    both = str(Path(__file__).with_name("both.launch.py"))
    return LaunchDescription([IncludeLaunchDescription(both, launch_arguments=[("nodes", "planner")])])
