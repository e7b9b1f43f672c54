"""N1.5's data configs. Its checkpoints do not record which keys they were trained on, in what order or in what mode."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Literal, TypeAlias

from pydantic import BaseModel, BeforeValidator, Field

from tt_policy_nodes.errors import ConfigError, choices
from tt_policy_nodes.files import validated
from tt_policy_nodes.groot.checkpoint.action_frames import ActionFrames

_NULL_IS_NONE = BeforeValidator(lambda mode: "none" if mode is None else mode)
_Mode: TypeAlias = Literal["min_max", "q99", "mean_std", "binary", "none"]
StateMode: TypeAlias = Annotated[Literal[_Mode, "sincos", "rot6d", "rot6d_min_max"], _NULL_IS_NONE]
ActionMode: TypeAlias = Annotated[Literal[_Mode, "axis_angle", "rot6d"], _NULL_IS_NONE]


class Keys(BaseModel):
    """A data config. Keys are in the order of training."""

    cameras: Annotated[tuple[str, ...], Field(min_length=1)]
    state: Annotated[dict[str, StateMode], Field(min_length=1)]
    actions: Annotated[dict[str, ActionMode], Field(min_length=1)]
    rows: Annotated[int, Field(ge=1, le=1024)] = 16  # if it is not given, the checkpoint's horizon counts
    action_indices: ActionFrames | None = None
    video_history: Annotated[tuple[int, ...], Field(min_length=1)] = (0,)
    state_history: Annotated[tuple[int, ...], Field(min_length=1)] = (0,)
    language_key: str = ""  # the instruction's name in the dataset, and in a client's request

    def action_frames(self, horizon: int) -> tuple[int, ...]:
        rows = self.rows if "rows" in self.model_fields_set else None
        if self.action_indices and rows not in (None, len(self.action_indices)):
            raise ConfigError(f"data_config has {len(self.action_indices)} action_indices for {rows} rows.")
        return self.action_indices or tuple(range(rows or horizon))


def _keys(
    cameras: str,
    state: str,
    actions: str | None = None,
    state_mode: str = "min_max",
    text: str = "human.action.task_description",
) -> Keys:
    """From names with an optional `:mode`."""

    def modes(names: str, default: str) -> dict[str, str]:
        return {name: mode or default for name, _, mode in (entry.partition(":") for entry in names.split())}

    content = {
        "cameras": cameras.split(),
        "state": modes(state, state_mode),
        "actions": modes(actions or state, "min_max"),
        "language_key": f"annotation.{text}",
    }
    return Keys.model_validate(content)


_TASK = "human.task_description"
_ARMS = "left_arm right_arm left_hand right_hand"
_GENIE = " ".join(
    f"{part}_position"
    for part in ("left_arm_joint", "right_arm_joint", "left_effector", "right_effector", "head", "waist")
)


def _both_sides(names: str) -> str:
    return " ".join(f"{side}_{name}" for side in ("right", "left") for name in names.split())


STOCK = {
    "so100": _keys("webcam", "single_arm gripper", text=_TASK),
    "so100_dualcam": _keys("front wrist", "single_arm gripper", text=_TASK),
    "fourier_gr1_arms_only": _keys("ego_view", _ARMS, state_mode="sincos"),
    "fourier_gr1_arms_waist": _keys("ego_view", f"{_ARMS} waist", state_mode="sincos", text="human.coarse_action"),
    "fourier_gr1_full_upper_body": _keys("front_view", f"{_ARMS} waist neck"),
    "unitree_g1": _keys("rs_view", _ARMS, text=_TASK),
    "unitree_g1_full_body": _keys("rs_view", f"left_leg right_leg waist {_ARMS}", _ARMS, text=_TASK),
    "oxe_droid": _keys(
        "exterior_image_1 exterior_image_2 wrist_image",
        "eef_position eef_rotation:rot6d gripper_position",
        "eef_position_delta:none eef_rotation_delta:axis_angle gripper_position:binary",
        text="language.language_instruction",
    ),
    "agibot_genie1": _keys(
        "top_head hand_left hand_right", _GENIE, f"{_GENIE} robot_velocity", text="language.action_text"
    ),
    "single_panda_gripper": _keys(
        "left_view right_view wrist_view",
        "end_effector_position_relative end_effector_rotation_relative:rot6d_min_max gripper_qpos "
        "base_position base_rotation:rot6d_min_max",
        "end_effector_position end_effector_rotation gripper_close:binary base_motion control_mode:binary",
    ),
    "bimanual_panda_gripper": _keys(
        "right_wrist_view left_wrist_view front_view",
        _both_sides("arm_eef_pos arm_eef_quat:rot6d gripper_qpos"),
        _both_sides("arm_eef_pos:none arm_eef_rot:none gripper_close:binary"),
    ),
    "bimanual_panda_hand": _keys(
        "right_wrist_view left_wrist_view ego_view",
        _both_sides("arm_eef_pos arm_eef_quat:rot6d hand"),
        _both_sides("arm_eef_pos:none arm_eef_rot:none hand"),
    ),
}


def read_data_config(config: str | Mapping[str, object]) -> Keys:
    if isinstance(config, str):
        if config.lower() not in STOCK:
            raise ConfigError(f"Unknown data_config '{config}'. {choices(config, STOCK)}")
        return STOCK[config.lower()]
    for key in config:
        if key not in Keys.model_fields:
            raise ConfigError(f"data_config has the unknown key '{key}'. {choices(key, Keys.model_fields)}")
    return validated(Keys, dict(config), "data_config", ConfigError)
