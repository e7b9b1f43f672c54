"""The task file: how an episode starts, what the policy is told, and when it has succeeded. See docs/sim.md."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from tt_policy_nodes.control.robot import Count, Name, OneOrMore
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.files import parse_yaml, read_at_most
from tt_policy_nodes.schema import Number, Positive, Section, distinct, explain, listed

LONGEST_EPISODE = 3600  # seconds
_MAX_KIBIBYTES = 256


def _bounds(given: Any) -> Any:
    if len(values := listed(given)) not in (1, 2):
        raise ValueError("must be one number, or [least, most]")
    return values[0], values[-1]


def _rising(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("must give its least before its most")
    return bounds


def _items(count: int, form: str) -> BeforeValidator:
    def check(given: Any) -> Any:
        if len(listed(given)) != count:
            raise ValueError(f"must be {form}")
        return given

    return BeforeValidator(check)


Bounds = Annotated[tuple[Number, Number], BeforeValidator(_bounds), AfterValidator(_rising)]
Vector = Annotated[tuple[Number, Number, Number], _items(3, "[x, y, z]")]
NotNegative = Annotated[Number, Field(ge=0)]


class Camera(Section):
    """One that the model has under another name, or one to add to it."""

    name: Name | None = None
    body: Name = "world"  # which carries it. The vectors are in its frame
    position: Vector = (0.0, 0.0, 0.0)
    look_at: Vector | None = None  # if absent, the body is an optical frame: z forward and y down
    up: Vector = (0.0, 0.0, 1.0)
    fovy: Annotated[Positive, Field(ge=5, lt=180)] = 45.0  # degrees

    @model_validator(mode="after")
    def _check_form(self) -> Camera:
        if self.name and self.model_fields_set != {"name"}:
            raise ValueError("gives 'name', which takes the model's camera as it is. Remove the other keys")
        if not self.name and not self.look_at and (self.body == "world" or "up" in self.model_fields_set):
            raise ValueError("needs 'look_at'")
        return self


class Place(Section):
    """In the world's frame. What is left out stays as in the keyframe."""

    x: Bounds | None = None
    y: Bounds | None = None
    z: Bounds | None = None
    yaw: Bounds | None = None  # radians, added to the keyframe's


class Goal(Section):
    instruction: Name | None = None  # if absent, the node's parameter
    near: Annotated[tuple[Name, Name], _items(2, "two sites or bodies"), AfterValidator(distinct)] | None = None
    within: Positive = 0.02  # metres
    min_travel: NotNegative = 0.0  # the two start further apart than this

    @model_validator(mode="after")
    def _check_distance(self) -> Goal:
        if not self.near and (given := sorted(self.model_fields_set & {"within", "min_travel"})):
            raise ValueError(f"gives '{given[0]}', which needs 'near'")
        return self


class Task(Section):
    version: Annotated[Count, Field(le=1)] = 1
    scene: Name | None = None  # an MJCF file that a URDF's robot is put into
    cameras: dict[Name, Camera] = Field(default={})

    keyframe: OneOrMore[Name] | None = None  # if absent, the model's first
    joints: dict[Name, Bounds] = Field(default={})
    bodies: dict[Name, Place] = Field(default={})
    spacing: NotNegative = 0.0  # metres between the bodies' origins

    goals: OneOrMore[Goal] = (Goal(),)
    dwell: NotNegative = 0.5  # seconds for which a goal must hold
    time_limit: Annotated[Positive, Field(le=LONGEST_EPISODE)] = 30.0


def task_path_of(model: Path) -> Path:
    """`scene.task.yaml` belongs to `scene.xml`."""
    return model.parent / f"{model.stem}.task.yaml"


def load_task(path: Path) -> Task:
    try:
        task = Task.model_validate(parse_yaml(read_at_most(path, "task file", _MAX_KIBIBYTES), path))
    except ValidationError as error:
        problem = error.errors()[0]
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"])
        raise ConfigError(f"{path}: {explain(problem, place.lstrip('.') or 'the top level')}") from None
    if task.scene:  # it counts from the task file's folder
        return task.model_copy(update={"scene": str(path.parent / Path(task.scene).expanduser())})
    return task
