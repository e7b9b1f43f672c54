"""Where plans and their surroundings come from: which topics of a bag, which model, and which vehicle."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tt_policy_nodes.bags.reader import Bag
from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages import autoware
from tt_policy_nodes.nodes.names import resolve_name
from tt_policy_nodes.nodes.planner.parameters import MODEL
from tt_policy_nodes.nodes.planner.topics import AUTOWARE_TOPICS
from tt_policy_nodes.replay.arguments import NodeSetup

MODEL_FILES = tuple(each.name for each in MODEL if each.name.endswith(("_path", "_filename", "_directory")))
_INPUTS = {
    "odometry": "nav_msgs/msg/Odometry",
    "tracked_objects": autoware.TRACKED_OBJECTS,
    "traffic_signals": autoware.TRAFFIC_LIGHT_GROUP_ARRAY,
    "vector_map": autoware.LANELET_MAP_BIN,
}
_OUTPUTS = {"trajectories": autoware.CANDIDATE_TRAJECTORIES, "trajectory": autoware.TRAJECTORY}


def names_a_model(values: Mapping[str, Any]) -> bool:
    return any(values.get(name) for name in MODEL_FILES)


def input_topics(bag: Bag, setup: NodeSetup) -> dict[str, str]:
    """By the inputs' short names. Only the odometry must be there."""
    topics = {
        name: topic
        for name, type_name in _INPUTS.items()
        if (topic := _find(bag, setup, {f"~/input/{name}": type_name}, f"--ros-args -r '~/input/{name}:=TOPIC'"))
    }
    if "odometry" not in topics:
        raise InputError(f"The bag has no odometry to hold plans against.\nIt has:\n{bag.listing()}")
    return topics


def plans_topic(bag: Bag, setup: NodeSetup, chosen: str | None = None) -> str:
    """The candidates if they are there, since Autoware drives by them."""
    if chosen is None:
        topic = _find(bag, setup, {f"~/output/{name}": type_name for name, type_name in _OUTPUTS.items()}, "--topic")
    else:
        topic = next((name for name in _having(bag, *_OUTPUTS.values()) if name.strip("/") == chosen.strip("/")), None)
    if topic is None:
        remedy = f" on {chosen}." if chosen else ". To make them, name a model with --params-file."
        raise InputError(f"The bag has no Trajectory or CandidateTrajectories{remedy}\nIt has:\n{bag.listing()}")
    return topic


def _find(bag: Bag, setup: NodeSetup, types: Mapping[str, str], remedy: str) -> str | None:
    """A remapped name, else the node's own, Autoware's, the node's in any namespace, or the only one of its type."""
    own = {name: resolve_name(name, setup.name, setup.namespace) for name in types}
    for name, type_name in types.items():
        if (topic := resolve_name(name, setup.name, setup.namespace, setup.remappings)) != own[name]:
            if topic not in _having(bag, type_name):
                raise InputError(f"{name} is remapped to {topic}, where the bag has no {type_name}:\n{bag.listing()}")
            return topic
    for name, type_name in types.items():
        present = _having(bag, type_name)
        elsewhere = [topic for topic in present if topic.endswith(name.replace("~", f"/{setup.name}"))]
        for topic in (own[name], AUTOWARE_TOPICS[name], *(elsewhere if len(elsewhere) == 1 else ())):
            if topic in present:
                return topic
    for type_name in types.values():
        if len(present := _having(bag, type_name)) > 1:
            raise InputError(f"The bag has {type_name} on {' and '.join(present)}. Choose one with {remedy}.")
        if present:
            return present[0]
    return None


def _having(bag: Bag, *types: str) -> list[str]:
    return sorted(name for name, topic in bag.topics.items() if topic.type in types and topic.count)
