"""The models that a device can build from plain settings and run on plain arrays, so also for another process."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from tt_policy_nodes.errors import ConfigError, choices

if TYPE_CHECKING:
    import torch

    from tt_policy_nodes.backends.graph import Call, Graph
    from tt_policy_nodes.backends.ops import Ops

Plain: TypeAlias = Mapping[str, Any]  # of numbers, text, None, NumPy arrays, and lists and mappings of those
Run: TypeAlias = "Callable[[Call], dict[str, torch.Tensor]]"

_OURS = {"groot": "tt_policy_nodes.groot.served", "planner": "tt_policy_nodes.planner.served"}


class Network(Protocol):
    """What the manager needs of a model."""

    @property
    def graphs(self) -> Sequence[Graph]:
        """Every graph that a call may use on a back end with static shapes."""


class Kind(Protocol):
    """The device's half of a model, as a module. It keeps nothing of an episode, so any client may call at any time."""

    IS_URGENT: bool  # its calls overtake others at their next stage border

    def read(self, settings: Plain) -> Callable[[Ops], Network]:
        """Open the model's files, and give what builds its network on the device's thread."""

    def facts(self, network: Any) -> Plain:
        """What the caller's half must know of the network."""

    def check(self, settings: Plain, network: Any, request: Plain) -> None:
        """Raise if another process's request has shapes that only the device would stumble over."""

    def infer(self, network: Any, request: Plain, run: Run) -> Plain: ...


@cache
def find_kind(name: str) -> Kind:
    """Other packages add theirs with an entry point in the group `tt_policy_nodes.networks`."""
    if name in _OURS:
        return pkgutil.resolve_name(_OURS[name])
    others = entry_points(group="tt_policy_nodes.networks")
    if name not in others.names:
        raise ConfigError(f"There is no kind of model '{name}'. {choices(name, [*_OURS, *others.names])}")
    return others[name].load()
