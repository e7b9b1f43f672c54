"""--embodiment and --data-config, for the commands that need no robot file."""

from __future__ import annotations

from collections.abc import Callable

from tt_policy_nodes.cli.options import path
from tt_policy_nodes.control.robot_file import MAX_KIBIBYTES
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.files import parse_yaml, read_at_most
from tt_policy_nodes.policy.embodiment import DataConfig
from tt_policy_nodes.policy.interface import FINE_TUNED


def add_embodiment(add: Callable[..., object]) -> None:
    add("--embodiment", help=f"by default the only one, or {FINE_TUNED}")
    add("--data-config", metavar="NAME_OR_FILE", help="for N1.5: a stock name, or a YAML file that spells it out")


def data_config(given: str | None) -> DataConfig:
    if not given or not given.lower().endswith((".yaml", ".yml", ".json")):
        return given
    content = parse_yaml(read_at_most(path(given), "data config", MAX_KIBIBYTES), given)
    if not isinstance(content, dict):
        raise ConfigError(f"{given} must hold the keys cameras, state and actions.")
    return content
