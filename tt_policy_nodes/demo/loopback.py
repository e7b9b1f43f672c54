"""No demo, test or benchmark may reach a robot, whatever the shell is set up for."""

import os
from pathlib import Path

LAST_DOMAIN = 232


def keep_on_loopback() -> None:
    """Call it before ROS starts. It holds for this process and its children."""
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", "CYCLONEDDS_URI"):
        os.environ.pop(name, None)
    for name in ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"):  # a profile may name peers
        os.environ.pop(name, None)


def use_own_domain(folder: Path, domain: int | None) -> int:
    """On loopback, with ROS's log in `folder`. Unless a domain is chosen, it is not the shell's."""
    if domain is None:
        domain = 20 + os.getpid() % 38
        domain += os.environ.get("ROS_DOMAIN_ID") == str(domain)
    keep_on_loopback()
    os.environ.update(ROS_DOMAIN_ID=str(domain), ROS_HOME=str(folder), ROS_LOG_DIR=str(folder / "log"))
    return domain
