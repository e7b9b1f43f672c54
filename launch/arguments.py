"""Checking and converting launch arguments. It runs in ROS's own interpreter, which may not be able to import ours."""

import difflib
import json
import sys
from pathlib import Path

import yaml

_FOLDER = Path(__file__).resolve().parent
_OF_LAUNCH = (
    "emulate_tty",
    "launch-prefix",
    "launch-prefix-filter",
    "ros_namespace",
    "sigkill_timeout",
    "sigterm_timeout",
)
_MISSPELT = 0.85  # as for a node's parameters
_WORDS = {"bool": "true or false", "int": "a whole number", "float": "a number"}

# For each node, the type of each parameter. scripts/write_parameters.py writes the file.
TYPES = json.loads((_FOLDER / "parameter_types.json").read_text(encoding="utf-8"))


def converted(name, text, kind):
    """`text` as a parameter's value. `kind` is bool, int, float or str, with [] for a list."""
    try:
        if not kind.endswith("[]"):
            return _item(text, kind)
        items = yaml.load(text if text.lstrip().startswith("[") else f"[{text}]", yaml.BaseLoader)
        return [_item(item, kind[:-2]) for item in items]
    except (KeyError, ValueError, TypeError, AttributeError, yaml.YAMLError):
        raise ValueError(f"{name} must be {_WORDS.get(kind, 'a list such as [1, 2]')}, not '{text}'") from None


def _item(text, kind):
    if kind == "bool":
        return {"true": True, "false": False}[text.strip().lower()]
    return {"int": int, "float": float, "str": str}[kind](text)


def launched_file():
    """The name of the file that `ros2 launch` was given, if it is one of ours."""
    for word in sys.argv:
        is_ours = "tt_policy_nodes" in sys.argv or Path(word).resolve().parent == _FOLDER
        if ".launch." in word and ":=" not in word and is_ours:
            return Path(word).name
    return None


def refuse_unknown(command_line, known):
    """For the arguments of `ros2 launch` itself, when it was given one of our files."""
    for name in (word.partition(":=")[0] for word in command_line):
        if name not in (*known, *_OF_LAUNCH):
            _refuse(name, difflib.get_close_matches(name.lower(), known, n=1))


def refuse_misspelt(names, known):
    """A file that includes ours hands down its own arguments too, such as `robots` or `use_rviz`. Those must pass."""
    for name in names:
        near = difflib.get_close_matches(name.lower(), known, 1, _MISSPELT)
        if near and name not in (*known, *_OF_LAUNCH) and near[0] not in name:
            _refuse(name, near)


def _refuse(name, near):
    advice = f"Did you mean '{near[0]}'?" if near else "--show-args lists them, and docs/parameters.md the parameters."
    raise ValueError(f"There is no launch argument '{name}'. {advice}")
