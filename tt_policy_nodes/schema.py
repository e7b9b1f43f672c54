"""What the schemas of users' YAML files share: keys and choices in any letter case, and none that is unknown."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from tt_policy_nodes.errors import choices, in_known_case


def not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {str(value).lower()}")
    return value


def listed(value: Any) -> Any:
    return value if isinstance(value, (list, tuple)) else [value]


def distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if twice := [name for index, name in enumerate(names) if name in names[:index]]:
        raise ValueError(f"names '{twice[0]}' twice")
    return names


def one_of(*known: str) -> BeforeValidator:
    def check(given: Any) -> Any:
        if (name := in_known_case(given, known)) not in known:
            raise ValueError(f"cannot be '{name}'. {choices(name, known)}")
        return name

    return BeforeValidator(check)


Number = Annotated[float, BeforeValidator(not_a_flag), Field(allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True)
    MAY_BE_EMPTY: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if given is None:
            return {}
        if isinstance(given, dict):
            keys = [in_known_case(key, cls.model_fields) for key in given]
            given = dict(zip(distinct(tuple(keys)), given.values(), strict=True))
            for key, value in given.items():
                if key not in cls.model_fields:
                    raise ValueError(f"has no key '{key}'. {choices(key, cls.model_fields)}")
                if value is None and key not in cls.MAY_BE_EMPTY:  # a forgotten unit or limit must not pass for none
                    raise ValueError(f"leaves '{key}' empty. Fill it in or remove it")
        return given

    def _given(self, *keys: str) -> list[str]:
        return [key for key in keys if getattr(self, key) is not None]


def explain(problem: Mapping[str, Any], place: str) -> str:
    """One of pydantic's problems as a sentence about the key `place`."""
    given = reprlib.repr(problem["input"])
    if problem["type"] == "missing":
        return f"{place} is missing."
    if problem["type"] == "value_error":
        return f"{place} {str(problem['ctx']['error']).rstrip('.')}."
    if problem["type"] in ("model_type", "dict_type"):
        return f"{place} must hold keys and values, not {given}."
    return f"{place} is {given}. {problem['msg'].replace('Input', 'It', 1)}."
