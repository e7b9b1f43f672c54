"""How N1.5 checkpoints describe their robots: `experiment_cfg/metadata.json`, read through a data config."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from tt_policy_nodes.errors import CheckpointError, ConfigError, choices
from tt_policy_nodes.files import read_json, validated
from tt_policy_nodes.groot.checkpoint.data_configs import STOCK, Keys, read_data_config
from tt_policy_nodes.groot.checkpoint.image_settings import ImageSettings
from tt_policy_nodes.groot.checkpoint.releases import RELEASES
from tt_policy_nodes.policy.embodiment import ActionKey, DataConfig, Embodiment, StateKey
from tt_policy_nodes.policy.scales import Binary, MeanStd, Range, Rotated, Scale, SinCos
from tt_policy_nodes.policy.statistics import Statistics
from tt_policy_nodes.policy.steps import as_steps
from tt_policy_nodes.rotations import rotation_width

_SLOTS = RELEASES["N1.5"].slots
_ROTATION_MODES = {"rot6d": "rotation_6d", "rot6d_min_max": "rotation_6d", "axis_angle": "axis_angle"}
_PLAIN_MODES = {"binary": Binary(), "sincos": SinCos(), "none": Scale()}


class _Camera(BaseModel):
    resolution: tuple[int, int]


class _Values(BaseModel):
    rotation_type: str | None = None
    absolute: bool = True


class Modalities(BaseModel):
    video: dict[str, _Camera]
    state: dict[str, _Values]
    action: dict[str, _Values]

    def lacks(self, keys: Keys) -> str | None:
        """The first key of a data config that the training data did not have."""
        for kind, wanted, known in (
            ("camera", keys.cameras, self.video),
            ("state key", keys.state, self.state),
            ("action key", keys.actions, self.action),
        ):
            for name in wanted:
                if name not in known:
                    return f"{kind} '{name}'. {choices(name, known)}"
        return None


class MetadataFile:
    images = ImageSettings()
    frame_copies, formalize_language = 1, False

    def __init__(self, folder: Path, horizon: int = 16) -> None:
        self._horizon = horizon
        path = folder / "experiment_cfg/metadata.json"
        self._file = Statistics(path, read_json(path))
        self.tags = self.described_tags = [tag for tag in self._file.content if tag in _SLOTS]

    def modalities(self, tag: str) -> Modalities:
        return validated(Modalities, (self._file / tag / "modalities").content, f"{self._file.path}, embodiment {tag}")

    def all_keys(self, tag: str) -> DataConfig:
        """A data config with everything that the training data had, to show it. It is not that of training."""
        known = self.modalities(tag)
        return {
            "cameras": list(known.video),
            "state": dict.fromkeys(known.state),
            "actions": dict.fromkeys(known.action),
        }

    def fitting_data_configs(self, tag: str) -> list[str]:
        modalities = self.modalities(tag)
        return [name for name, keys in STOCK.items() if modalities.lacks(keys) is None]

    def embodiment(self, tag: str, data_config: DataConfig) -> Embodiment:
        if not data_config:
            raise ConfigError(
                "An N1.5 checkpoint does not record its data config. Give data_config: "
                "the name used in training, or its "
                f"keys spelled out. Stock ones that fit '{tag}': {', '.join(self.fitting_data_configs(tag)) or 'none'}."
            )
        keys, modalities = read_data_config(data_config), self.modalities(tag)
        if problem := modalities.lacks(keys):
            raise ConfigError(f"The data config does not fit {self._file.path}: '{tag}' has no {problem}")
        statistics = self._file / tag / "statistics"
        state, actions, frames = {}, {}, keys.action_frames(self._horizon)
        for name, state_mode in keys.state.items():
            own = statistics / "state" / name
            form = modalities.state[name].rotation_type
            scale, rotation = _scale(state_mode, own, form, is_state=True), _rotation(form, own.width)
            state[name] = StateKey(own.width, *own.pair("min", "max", own.width), scale=scale, rotation=rotation)
        positions = {name: key for name, key in state.items() if modalities.state[name].absolute}
        for name, action_mode in keys.actions.items():
            own = statistics / "action" / name
            form = modalities.action[name].rotation_type
            scale, rotation = _scale(action_mode, own, form, is_state=False), _rotation(form, own.width)
            key = ActionKey(own.width, *own.pair("min", "max", own.width), scale=scale, rotation=rotation)
            if not modalities.action[name].absolute and action_mode != "binary":  # 0 or 1 is no step
                key = as_steps(replace(key, reference=name), positions, frames, of_tool=form is not None)
            actions[name] = key
        sizes = {name: modalities.video[name].resolution for name in keys.cameras}
        return Embodiment(
            tag,
            keys.cameras,
            keys.video_history,
            keys.state_history,
            len(frames),
            state,
            actions,
            slot=_SLOTS[tag],
            camera_sizes=sizes,
            action_frames=frames,
            language_key=keys.language_key,
        )


def _rotation(rotation_type: str | None, width: int) -> str | None:
    return rotation_type if rotation_width(rotation_type) == width else None


def _scale(mode: str, statistics: Statistics, rotation_type: str | None, is_state: bool) -> Scale:
    width = statistics.width
    if mode in _ROTATION_MODES:
        if rotation_type is None or rotation_width(rotation_type) != width:
            raise CheckpointError(
                f"{statistics.path}: the mode {mode} needs a rotation, but {statistics.keys[-1]} has "
                f"rotation_type {rotation_type} and width {width}."
            )
        if rotation_type != _ROTATION_MODES[mode]:
            return Rotated(rotation_type, _ROTATION_MODES[mode])  # upstream's min_max of this runs from -1 to 1
        mode = "min_max" if mode == "rot6d_min_max" else "none"
    if mode in _PLAIN_MODES:
        return _PLAIN_MODES[mode]
    if mode == "mean_std":
        return MeanStd(*statistics.pair("mean", "std", width), keeps_flat=False)
    percentiles = mode == "q99"
    low, high = statistics.pair("q01", "q99", width) if percentiles else statistics.pair("min", "max", width)
    return Range(low, high, low == high, clips=percentiles and is_state, keeps_flat=percentiles)
