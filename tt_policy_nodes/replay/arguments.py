"""Parameter files and `--ros-args`, read as rcl reads them for a live node, on a machine that has no rcl."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ruamel.yaml import AliasToken, MappingNode, ScalarNode, SequenceNode

from tt_policy_nodes.errors import ConfigError, choices
from tt_policy_nodes.files import read_at_most, yaml_reader
from tt_policy_nodes.nodes.assembly import KINDS, node_class
from tt_policy_nodes.nodes.host import Node
from tt_policy_nodes.nodes.names import checked_name
from tt_policy_nodes.replay.autoware import DATA_PATH, substituted

_MAX_KIBIBYTES = 1024
_TRUE = ("y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON")
_FALSE = ("n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF")
_RULE = re.compile(r"((?P<node>\w+):(?!=))?(?P<name>[^:]+):=(?P<value>.*)", re.DOTALL)

Section = tuple[str, dict[str, Any]]  # a pattern of full node names, and values
Rule = tuple[str | None, str, str]  # the node that it is limited to, from, to


@dataclass(frozen=True)
class NodeSetup:
    node: type[Node]
    name: str
    namespace: str
    remappings: tuple[tuple[str, str], ...]
    values: dict[str, Any]


def node_setups(
    files: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    ros_arguments: Sequence[str] = (),
    nodes: Sequence[str] = (),
) -> list[NodeSetup]:
    """The nodes that `nodes` names or, without it, those that have a section of their own.

    Beside ROS's own, `ros_arguments` may have `--data-path FOLDER`, for `$(var data_path)` in the planner's values.
    """
    files = [files] if isinstance(files, (str, os.PathLike)) else files
    words = [word for file in files for word in ("--params-file", str(file))]
    sections, rules, data_path = _parse([*words, *ros_arguments])
    classes = {kind: node_class(kind) for kind in KINDS}
    known = {**classes, **{node.NAME: node for node in classes.values()}}
    for name in nodes:
        if name not in known and name != "both":
            raise ConfigError(f"There is no node '{name}'. {choices(name, known)}")
    setups = [_setup(node, sections, rules) for node in classes.values()]
    named = {pattern.rpartition("/")[2] for pattern, _ in sections} - {"*", "**"}
    if nodes:
        chosen = [setup for setup in setups if "both" in nodes or setup.node in [known[name] for name in nodes]]
    else:
        chosen = [setup for setup in setups if setup.name in named]
    if not chosen:
        names = [setup.name for setup in setups]
        raise ConfigError(
            f"The parameter files have no section for {' or '.join(names)}. For `/**` files, add --node policy or "
            f"--node planner.{''.join(f' They have {name}. {choices(name, names)}' for name in sorted(named)[:1])}"
        )
    if len({(setup.namespace, setup.name) for setup in chosen}) < len(chosen):
        raise ConfigError(f"Both nodes would be named {chosen[0].name}. Write -r {chosen[0].node.NAME}:__node:=NAME.")
    return [
        replace(it, values=substituted(it.values, data_path)) if it.node is classes["planner"] else it for it in chosen
    ]


def _setup(node: type[Node], sections: list[Section], rules: list[Rule]) -> NodeSetup:
    name = next((to for only, key, to in rules if only in (None, node.NAME) and key in ("__node", "__name")), node.NAME)
    own = [(key, to) for only, key, to in rules if only in (None, name)]
    # Live, a launch file would put the node where its section expects it.
    places = [
        pattern.rpartition("/")[0] for pattern, _ in sections if pattern.endswith(f"/{name}") and "*" not in pattern
    ]
    namespace = next((to for key, to in own if key == "__ns"), next(iter(places), "")).rstrip("/")
    if namespace and not checked_name(namespace).startswith("/"):
        raise ConfigError(f"The namespace '{namespace}' must start with a slash.")
    # rcl joins the sections of one pattern where the first of them stands.
    patterns = list(dict.fromkeys(pattern for pattern, _ in sections))
    values: dict[str, Any] = {}
    for pattern, given in sorted(sections, key=lambda section: patterns.index(section[0])):
        expression = re.escape(pattern).replace(r"/\*\*", r"(/\w+)*").replace(r"/\*", r"/\w+")
        if re.fullmatch(expression, f"{namespace}/{name}"):
            values.update(given)
    remappings = tuple((checked_name(key), checked_name(to)) for key, to in own if not key.startswith("__"))
    return NodeSetup(node, checked_name(name), namespace or "/", remappings, values)


def _parse(arguments: Sequence[str]) -> tuple[list[Section], list[Rule], str]:
    sections: list[Section] = []
    rules: list[Rule] = []
    data_path = DATA_PATH
    words = iter(word for word in arguments if word not in ("--ros-args", "--"))
    for flag in words:
        if flag not in ("--params-file", "--data-path", "-p", "--param", "-r", "--remap"):
            raise ConfigError(f"Replay does not take '{flag}' after --ros-args. It takes -r, -p and --params-file.")
        value = next(words, "")
        if flag == "--params-file":
            sections += _read_file(Path(value).expanduser())
        elif flag == "--data-path":
            data_path = value
        elif not (rule := _RULE.fullmatch(value)):
            raise ConfigError(f"{flag} takes NAME:=VALUE or NODE:NAME:=VALUE, not '{value}'.")
        elif flag in ("-r", "--remap"):
            rules.append((rule["node"], rule["name"], rule["value"]))
        else:
            given = _value(_document(rule["value"], f"-p {value}"), f"-p {value}")
            sections.append((f"/**/{rule['node']}" if rule["node"] else "/**", {rule["name"]: given}))
    return sections, rules, data_path


def _read_file(path: Path) -> list[Section]:
    content = read_at_most(path, "parameter file", _MAX_KIBIBYTES)
    sections: list[Section] = []
    for keys, value in _leaves(_document(content, str(path)), ()):
        if "ros__parameters" not in keys[1:-1]:
            raise ConfigError(
                f"{path} is no ROS parameter file: {'.'.join(keys) or 'its content'} does not stand under a node's "
                "name and then `ros__parameters:`, with two underscores."
            )
        split = keys.index("ros__parameters", 1)
        name = ".".join(keys[split + 1 :])
        sections.append(
            ("/" + "/".join(key.strip("/") for key in keys[:split]), {name: _value(value, f"{path}: {name}")})
        )
    return sections


def _document(text: str | bytes, origin: str) -> Any:
    """YAML's nodes, not values: rcl has rules of its own for what is true or a number, and lets a key come again."""
    with yaml_reader(text, origin) as yaml:
        yaml.version = (1, 1)
        document = yaml.compose(text)
        has_alias = any(isinstance(token, AliasToken) for token in yaml.scan(text))
    if has_alias:
        raise ConfigError(f"{origin} uses a YAML alias, which ROS does not support.")
    return document


def _leaves(node: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(node, MappingNode):
        for key, value in node.value:
            yield from _leaves(value, (*keys, str(key.value)))
    else:
        yield keys, node


def _value(node: Any, origin: str) -> Any:
    if node is None:
        return ""
    if isinstance(node, SequenceNode):
        return [_value(item, origin) for item in node.value]
    if not isinstance(node, ScalarNode):
        raise ConfigError(f"{origin} must be a value or a list. Put text that has a colon in quotes.")
    if node.style is None:  # not quoted
        if node.value in _TRUE + _FALSE:
            return node.value in _TRUE
        for number in (int, float):
            with suppress(ValueError):
                if "_" not in node.value:
                    return number(node.value)
    return node.value
