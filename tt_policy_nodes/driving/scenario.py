"""The scenario file. docs/scoring.md explains each key. Units are metres, seconds, m/s and degrees."""

from __future__ import annotations

import os
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from tt_policy_nodes.errors import ConfigError, choices
from tt_policy_nodes.files import parse_yaml, read_at_most
from tt_policy_nodes.schema import Number, Positive, Section, explain, listed, not_a_flag, one_of
from tt_policy_nodes.scoring.limits import typed_limits
from tt_policy_nodes.scoring.measures import CLOSED_LOOP
from tt_policy_nodes.scoring.shapes import LABELS

VERSION = 1
SHIPPED = Path(__file__).parent / "scenarios"
TOWN = "town"  # as a map
COLOURS = ("red", "amber", "green")  # TrafficLightElement's, from 1 on
LONGEST_LATENCY = 1  # seconds; a plan must last until the next one comes
_MAX_KIBIBYTES = 256
_LONGEST = 3600  # seconds


def _in_order(rows: tuple[Any, ...]) -> tuple[Any, ...]:
    for earlier, later in pairwise(rows):
        if later.time <= earlier.time:
            raise ValueError(f"has time {later.time:g} after {earlier.time:g}. The times must rise")
    return rows


_Item = TypeVar("_Item")
_Several = Annotated[tuple[_Item, ...], BeforeValidator(lambda given: () if given is None else listed(given))]
_Id = Annotated[int, BeforeValidator(not_a_flag), Field(ge=-(2**63), lt=2**63)]
_Lanelets = Annotated[_Several[_Id], Field(min_length=1)]
_Seconds = Annotated[Number, Field(ge=0, le=_LONGEST)]
_Speed = Annotated[Number, Field(ge=0, le=100)]
_Metres = Annotated[Number, Field(ge=-1e5, le=1e5)]
_Coordinate = Annotated[Number, Field(ge=-1e8, le=1e8)]
_Size = Annotated[Positive, Field(le=100)]


class Place(Section):
    """On a route, or in the map."""

    along: _Metres | None = None
    left: _Metres | None = None
    x: _Coordinate | None = None
    y: _Coordinate | None = None
    turned: Number = 0.0  # to the left, from the route's direction

    @model_validator(mode="after")
    def _check_form(self) -> Place:
        if self._given("along", "left", "x", "y") not in (["along"], ["along", "left"], ["x", "y"]):
            raise ValueError("needs either 'along', with 'left' if you like, or 'x' and 'y'")
        return self


class Start(Place):
    speed: _Speed = 0.0


class Move(Section):
    time: _Seconds
    speed: _Speed | None = None
    left: _Metres | None = None

    @model_validator(mode="after")
    def _check_content(self) -> Move:
        if not self._given("speed", "left"):
            raise ValueError("needs 'speed' or 'left'")
        return self


class Actor(Start):
    name: str = ""
    label: Annotated[str, one_of(*LABELS)] = "car"
    shape: Annotated[str, one_of("box", "cylinder", "polygon")] = "box"
    length: _Size | None = None  # a cylinder's diameter
    width: _Size | None = None
    route: _Lanelets | None = None  # if absent, the vehicle's
    begins_within: Positive | None = None  # the script waits until the vehicle's front is so near
    script: Annotated[_Several[Move], AfterValidator(_in_order)] = ()

    @model_validator(mode="after")
    def _check_size(self) -> Actor:
        if self.shape == "cylinder" and self.width is not None:
            raise ValueError("is a cylinder, which has only a 'length', its diameter. Remove 'width'")
        return self


class Phase(Section):
    time: _Seconds
    colour: Annotated[str, one_of(*COLOURS)]


class Signal(Section):
    group: _Id | None = None  # if absent, the first on the route
    begins_within: Positive | None = None
    phases: Annotated[_Several[Phase], Field(min_length=1), AfterValidator(_in_order)]


class Scenario(Section):
    MAY_BE_EMPTY = ("objects", "lights", "limits", "description")

    version: Annotated[int, Field(ge=VERSION, le=VERSION)] = VERSION
    name: str = ""  # if absent, the file's
    description: str | None = None
    map: Annotated[str, Field(min_length=1)] | None = None  # if absent, the parameter map_path
    route: _Lanelets
    measured_from: Annotated[str, one_of("start", "stop_line")] = "start"  # of the route
    start: Start
    goal: Place
    finish: Annotated[str, one_of("reach", "stop", "reach_or_wait")] = "reach"
    time_limit: Annotated[_Seconds, Field(gt=0)] = 60.0
    latency: Annotated[_Seconds, Field(le=LONGEST_LATENCY)] = 0.05
    objects: Annotated[_Several[Actor], Field(max_length=1000)] = ()
    lights: _Several[Signal] = ()
    limits: Any = None


def shipped() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.yaml"))


def find_scenarios(source: str | os.PathLike[str]) -> list[Path]:
    """A file, those in a folder, or the shipped one of a name."""
    path = Path(source).expanduser()
    if str(source) in shipped() and not path.is_file():
        return [SHIPPED / f"{source}.yaml"]
    if not path.exists():
        raise ConfigError(
            f"The scenario {source} is no file, and none is shipped by that name. {choices(source, shipped())}"
        )
    if not path.is_dir():
        return [path]
    if not (
        files := sorted(it for it in path.iterdir() if it.suffix.lower() in (".yaml", ".yml") and it.name[0] != ".")
    ):
        raise ConfigError(f"The folder {path} has no scenario: none of its files ends in .yaml.")
    return files


def load_scenario(source: str | os.PathLike[str]) -> Scenario:
    """From a file, or by a shipped one's name. A map's path counts from the file's folder."""
    path = Path(source).expanduser()
    if not path.is_dir() or str(source) in shipped():
        (path,) = find_scenarios(source)
    scenario = parse_scenario(parse_yaml(read_at_most(path, "scenario", _MAX_KIBIBYTES), path), str(path))
    changes = {"name": scenario.name or path.stem}
    if scenario.map:
        is_town = scenario.map.lower() == TOWN
        changes["map"] = TOWN if is_town else str((path.parent / Path(scenario.map).expanduser()).absolute())
    return scenario.model_copy(update=changes)


def parse_scenario(content: Any, origin: str = "The scenario") -> Scenario:
    if not isinstance(content, dict):
        raise ConfigError(f"{origin} must hold the keys map, route, start and goal.")
    try:
        scenario = Scenario.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"])
        raise ConfigError(f"{origin}: {explain(problem, place.lstrip('.') or 'the top level')}") from None
    limits = {} if scenario.limits is None else scenario.limits
    return scenario.model_copy(update={"limits": typed_limits(limits, CLOSED_LOOP, f"{origin}: limits")})
