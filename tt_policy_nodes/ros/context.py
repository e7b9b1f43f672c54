"""Joining a DDS domain."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rclpy.context import Context
from rclpy.impl.implementation_singleton import rclpy_implementation

from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.resources import data_folder
from tt_policy_nodes.ros.shared_memory import dead_ports_reserved, free_dead_segments

_PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")


def use_large_image_profile() -> None:
    """Give this process our Fast DDS profile, without which large images are lost, unless the user has chosen."""
    if any(os.environ.get(name) for name in _PROFILE_VARIABLES) or Path("DEFAULT_FASTRTPS_PROFILES.xml").exists():
        return
    if os.environ.get("ROS_LOCALHOST_ONLY") == "1":
        # The profile's UDP transport would be added to the loopback one, and reach the network.
        logging.getLogger("tt_policy_nodes").info("ROS_LOCALHOST_ONLY is set, so the large-image profile is not used.")
        return
    os.environ[_PROFILE_VARIABLES[0]] = str(data_folder("config") / "fastdds.xml")


@contextmanager
def ros_context(arguments: Sequence[str] = (), domain_id: int | None = None) -> Iterator[Context]:
    """A context that leaves signals to the caller. `arguments` start with `--ros-args`."""
    use_large_image_profile()
    context = Context()
    try:
        context.init(list(arguments), domain_id=domain_id)
    except rclpy_implementation.UnknownROSArgsError as error:
        raise ConfigError(f"ROS does not know the arguments {error}. Set a parameter with -p NAME:=VALUE.") from error
    except RuntimeError as error:
        reason = re.sub(r",? at \S+:\d+", "", str(error))  # rcl appends places in its own source
        raise ConfigError(f"ROS did not start with these arguments: {reason}") from error
    try:
        free_dead_segments()
        with dead_ports_reserved():
            yield context
    finally:
        context.try_shutdown()
