"""Parameters as data: declared once, checked the same way live and in replay."""

from __future__ import annotations

import difflib
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar, cast

from tt_policy_nodes.backends.choice import BACKENDS, PRECISIONS
from tt_policy_nodes.errors import ConfigError, choices, in_known_case

T = TypeVar("T")

_KINDS = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text"}
_MISSPELT = 0.85  # an unknown name this similar to a known one is a typo, and not another node's parameter


@dataclass(frozen=True)
class Parameter:
    """The type is the default's: bool, int, float, str, or a non-empty tuple of one of them for a list."""

    name: str
    default: Any
    description: str
    low: float | None = None
    high: float | None = None
    choices: tuple[str, ...] = ()
    changeable: bool = False  # while the node runs

    def checked(self, value: Any) -> Any:
        """`value` in this parameter's type: 30 will do for 30.0, and one item for a list of one."""
        if not isinstance(self.default, tuple):
            return self._checked_item(value, type(self.default))
        items = value if isinstance(value, Iterable) and not isinstance(value, (str, Mapping)) else [value]
        return tuple(self._checked_item(item, type(self.default[0])) for item in items)

    def _checked_item(self, value: Any, kind: Any) -> Any:
        if kind is float and type(value) is int:
            value = float(value)
        elif kind is int and type(value) is float and value.is_integer():
            value = int(value)
        if type(value) is not kind or (kind is float and not math.isfinite(value)):
            mend = " Put it in quotes." if kind is str else ""
            raise ConfigError(f"The parameter '{self.name}' must be {_KINDS[kind]}, not {value!r}.{mend}")
        value = in_known_case(value, self.choices)
        if self.choices and value not in self.choices:
            raise ConfigError(f"The parameter '{self.name}' cannot be '{value}'. {choices(value, self.choices)}")
        if self.low is not None and value < self.low:
            raise ConfigError(f"The parameter '{self.name}' must be at least {self.low}, not {value}.")
        if self.high is not None and value > self.high:
            raise ConfigError(f"The parameter '{self.name}' must be at most {self.high}, not {value}.")
        return value


def setting(default: T, description: str, low: float | None = None, high: float | None = None, **more: Any) -> T:
    """Declare a parameter in a `Settings` class. `more` holds `choices`, `changeable`, or a `name` of its own."""
    # As with `dataclasses.field`, the class holds the declaration and an instance the value.
    return cast(T, _Declaration(default=default, description=description, low=low, high=high, **more))


class _Declaration(dict[str, Any]):
    """Arguments of `Parameter`."""


class Settings:
    """A subclass declares a group of parameters, and an instance has their values as typed attributes."""

    PARAMETERS: ClassVar[tuple[Parameter, ...]]
    _names: ClassVar[dict[str, str]]  # of the parameter behind each attribute

    def __init_subclass__(cls, prefix: str = "", changeable: bool = False) -> None:
        declared = {key: it for key, it in vars(cls).items() if isinstance(it, _Declaration)}
        cls._names = {key: prefix + it.pop("name", key) for key, it in declared.items()}
        cls.PARAMETERS = tuple(
            Parameter(cls._names[key], **{"changeable": changeable, **it}) for key, it in declared.items()
        )

    def __init__(self, parameters: Parameters) -> None:
        vars(self).update({key: parameters[name] for key, name in self._names.items()})


class CommonSettings(Settings):
    backend = setting(
        "auto",
        "Where the network runs. auto takes a Tenstorrent card (ttnn), then an NVIDIA GPU (cuda), then the CPU "
        "(torch). mock is ttnn with no card and no values.",
        choices=BACKENDS,
    )
    device_id = setting(0, "Which card or GPU to open.", low=0)
    precision = setting("accurate", "The number formats. float32 is for a GPU or a CPU.", choices=PRECISIONS)
    threads = setting(0, "CPU threads of the torch back end. 0 is all cores; fewer leave a core to ROS.", 0, 1024)
    device_timeout = setting(30.0, "Seconds after which a stage of a model counts as hung. 0 sets no limit.", 0, 1e6)
    stock_operations = setting(False, "On a card, run ttnn's own kernels alone. Slower, should one of ours fail.")
    device_socket = setting("", "The path of the device server's socket. Empty chooses it automatically.")
    seed = setting(-1, "Fixes the sampling noise, so that a run can be repeated. -1 draws a new seed.", low=-1)
    build_only = setting(False, "Load the model, build and cache its kernels, then exit.")
    initial_state = setting(
        "active",
        "The state of ROS's lifecycle to which the node goes by itself. unconfigured loads no model, and inactive "
        "loads it but computes nothing.",
        choices=("active", "inactive", "unconfigured"),
    )


COMMON = CommonSettings.PARAMETERS


class Parameters(Mapping[str, Any]):
    """The checked values of a node's parameters, `COMMON` included. A change makes a new object."""

    def __init__(
        self, declared: Iterable[Parameter], given: Mapping[str, Any] | None = None, foreign: Collection[str] = ()
    ) -> None:
        """`foreign` names the parameters of other nodes that may share a `/**` section with this one."""
        self.declared = {parameter.name: parameter for parameter in (*COMMON, *declared)}
        given = given or {}
        self._given = {name: self.declared[name].checked(given[name]) for name in given if name in self.declared}
        self.ignored = tuple(
            name for name in given if name not in self.declared and name not in foreign and not _belongs_to_ros(name)
        )
        self.ignored_switches = tuple(name for name in self.ignored if given[name] is True)
        for name in self.ignored:
            self._refuse_if_misspelt(name)

    def __getitem__(self, name: str) -> Any:
        return self._given[name] if name in self._given else self.declared[name].default

    def __iter__(self) -> Iterator[str]:
        return iter(self.declared)

    def __len__(self) -> int:
        return len(self.declared)

    def is_given(self, name: str) -> bool:
        """Whether the user set it, even if to the default."""
        return name in self._given

    @property
    def seed(self) -> int | None:
        return None if self["seed"] < 0 else self["seed"]

    def changed(self, changes: Mapping[str, Any]) -> Parameters:
        for name, value in changes.items():
            if name not in self.declared:
                raise ConfigError(f"There is no parameter '{name}'. {choices(name, self.declared)}")
            if not self.declared[name].changeable and self.declared[name].checked(value) != self[name]:
                raise ConfigError(f"The parameter '{name}' is read at start only. Restart the node to change it.")
        return Parameters(self.declared.values(), {**self._given, **changes})

    def _refuse_if_misspelt(self, name: str) -> None:
        # Names are compared part by part, or a long common prefix would make all of a group's names alike.
        parts = name.lower().split(".")
        for known in self.declared:
            known_parts = known.split(".")
            if len(parts) == len(known_parts) and all(
                difflib.SequenceMatcher(None, *pair).ratio() >= _MISSPELT
                for pair in zip(parts, known_parts, strict=True)
            ):
                raise ConfigError(f"There is no parameter '{name}'. Did you mean '{known}'?")


def _belongs_to_ros(name: str) -> bool:
    return name in ("use_sim_time", "start_type_description_service") or name.startswith("qos_overrides.")
