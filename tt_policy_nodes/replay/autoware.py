"""What Autoware's launch files would do for the planner: expand its parameters, and connect its topics."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tt_policy_nodes.bags.reader import Bag
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.nodes.lockstep import LockstepHost
from tt_policy_nodes.nodes.planner import parameters as declared
from tt_policy_nodes.nodes.planner.topics import AUTOWARE_TOPICS

DATA_PATH = "~/autoware_data/ml_models"  # as in the launch file
_SUBSTITUTION = re.compile(r"\$\(([^)]*)\)?")

log = logging.getLogger(__name__)


def substituted(values: Mapping[str, Any], data_path: str) -> dict[str, Any]:
    """What has no effect stays as it is: `plugins_path` looks up a package that only a TensorRT build has."""
    used = {parameter.name for parameter in declared.PARAMETERS if parameter not in declared.UNUSED}
    return {
        name: _expanded(value, name, data_path) if name in used and isinstance(value, str) else value
        for name, value in values.items()
    }


def _expanded(text: str, name: str, data_path: str) -> str:
    def value(found: re.Match[str]) -> str:
        match found[1].split():
            case ["var", "data_path"]:
                return str(Path(data_path).expanduser().absolute())
            case ["env", variable] if variable in os.environ:
                return os.environ[variable]
            case ["env", variable]:
                raise ConfigError(f"The parameter '{name}' needs the environment variable {variable}, which is unset.")
            case ["env", variable, default] if "$(" not in default:
                return os.environ.get(variable, default.strip("'\""))
        raise ConfigError(
            f"The parameter '{name}' has {found[0]}, and only $(var data_path) and $(env NAME) are expanded here. "
            f"Give its value with --ros-args -p {name}:=VALUE."
        )

    return _SUBSTITUTION.sub(value, text)


def use_autoware_topics(planner: LockstepHost, source: Bag, expected: Bag | None) -> None:
    """Where a bag lacks a topic of the node, offer Autoware's in its place. An input's own rule stands."""
    for name, theirs in AUTOWARE_TOPICS.items():
        is_input, own = name.startswith("~/input/"), planner.resolve(name)
        if is_input and planner.is_remapped(name):
            continue
        if is_input and _offer(source, theirs, own):
            log.info("%s is read from %s, as in Autoware.", name, theirs)
        # An expected bag's inputs matter too, where plans are held against its odometry.
        if expected and _offer(expected, theirs, own) and not is_input:
            log.info("%s is expected on %s, as in Autoware.", name, theirs)


def _offer(bag: Bag, topic: str, name: str) -> bool:
    recorded = {each for each, found in bag.topics.items() if found.count}
    if is_needed := topic in recorded and name not in recorded:
        bag.alias(name, topic)
    return is_needed
