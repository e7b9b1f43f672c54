"""The user's limits, from a file, a scenario or the command line. None stands for no limit."""

from __future__ import annotations

import difflib
import math
import os
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.files import parse_yaml, read_at_most
from tt_policy_nodes.scoring.measures import DISPLACEMENTS, STARTS, Quantity

Limits = dict[str, float | None]

_MAX_KIBIBYTES = 256


def read_limits(file: str | os.PathLike[str], known: Mapping[str, Quantity]) -> Limits:
    path = Path(file).expanduser()
    return typed_limits(parse_yaml(read_at_most(path, "limit file", _MAX_KIBIBYTES), path), known, str(path))


def checked_limits(given: Mapping[str, float | None] | None, known: Mapping[str, Quantity]) -> Limits:
    """As a program gives them."""
    return typed_limits({name: "none" if it is None else it for name, it in (given or {}).items()}, known, "limits")


def typed_limits(given: object, known: Mapping[str, Quantity], origin: str) -> Limits:
    """As a user typed them. One that is left empty may be forgotten, so it does not pass for none."""
    if not isinstance(given, Mapping):
        raise ConfigError(f"{origin} must hold names and limits, such as `{next(iter(known))}: 0.5`.")
    limits: Limits = {}
    for key, value in _entries(given):
        name = key.lower()
        if name not in known:
            raise ConfigError(f"{origin}: there is no measure '{key}'. {_advice(name, known)}")
        if name in limits:
            raise ConfigError(f"{origin}: '{name}' is given twice.")
        limits[name] = _limit(value, name, known[name], origin)
    return limits


def _entries(given: Mapping[object, object]) -> Iterator[tuple[str, object]]:
    """`moving:` and `standing:` may be sections."""
    for key, value in given.items():
        name = str(key).strip()
        if f"{name.lower()}." in STARTS and (value is None or isinstance(value, Mapping)):
            yield from ((f"{name}.{inner}", limit) for inner, limit in (value or {}).items())
        else:
            yield name, value


def _limit(value: object, name: str, quantity: Quantity, origin: str) -> float | None:
    if isinstance(value, str) and value.strip().lower() == "none":
        return None
    number = math.nan
    if isinstance(value, (int, float, str)) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            number = float(value)
    if number == math.inf and not quantity.at_least:
        return None
    lowest, highest = -math.inf if name == "lane_margin" else 0, 1 if "miss_rate" in name else math.inf
    if not (math.isfinite(number) and lowest <= number <= highest):
        wanted = "a share from 0 to 1" if highest == 1 else "a number" if lowest else "a number that is not negative"
        unit = f", in {quantity.unit} without the unit" if quantity.unit else ""
        shown = "empty" if value is None else reprlib.repr(value)
        raise ConfigError(f"{origin}: {name} is {shown}. It must be {wanted}{unit}, or none for no limit.")
    return number


def _advice(name: str, known: Mapping[str, Quantity]) -> str:
    guess = "".join(f"Did you mean '{nearest}'? " for nearest in difflib.get_close_matches(name, known, n=1))
    listed = [each for each in known if each not in DISPLACEMENTS]
    more = ", and errors such as ade_3s, fde_across_8s_p95 or moving.miss_rate_5s" if len(listed) < len(known) else ""
    return f"{guess}Known: {', '.join(listed)}{more}."
