"""Errors that a user can mend. Commands print their text alone, so it names the cause and the remedy."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from importlib.util import find_spec
from typing import TypeVar

T = TypeVar("T")


class PolicyNodesError(Exception):
    """The base of every error that this package raises on purpose."""


class ConfigError(PolicyNodesError, ValueError):
    """A parameter, an argument or a robot file is wrong."""


class CheckpointError(PolicyNodesError, ValueError):
    """A model's files are missing, damaged or of a kind that is not supported."""


class InputError(PolicyNodesError, ValueError):
    """An observation, a scene, a map or a message cannot be used."""


class DeviceError(PolicyNodesError, RuntimeError):
    """The back end cannot be opened, or a call to it failed."""


class ServerLostError(DeviceError):
    """The device server has ended or does not answer. The client connects again by itself, so a node goes on."""


def choices(wrong: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest right one, and all of them."""
    names = list(known)
    nearest = difflib.get_close_matches(str(wrong).lower(), names, n=1)
    guess = f"Did you mean '{nearest[0]}'? " if nearest else ""
    return f"{guess}Known: {', '.join(names) or 'none'}."


def in_known_case(word: T, known: Iterable[str]) -> T | str:
    """The known name that differs from `word` in letter case alone, or else `word`."""
    return next((name for name in known if isinstance(word, str) and name.lower() == word.lower()), word)


def how_to_install(extra: str) -> str:
    return f'Install this package with its `{extra}` extra: pip install ".[{extra}]" in its folder.'


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Raises unless the extra's modules are installed. `purpose` starts the sentence, as in "Reading a dataset"."""
    if missing := [name for name in modules if find_spec(name) is None]:
        raise ConfigError(f"{purpose} needs {' and '.join(missing)}. {how_to_install(extra)}")


def gist(error: Exception) -> str:
    """A library's message on one line, without the C++ backtrace that ttnn appends."""
    return " ".join(str(error).split("backtrace:")[0].split())
