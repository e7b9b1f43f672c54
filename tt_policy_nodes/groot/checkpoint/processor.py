"""How N1.6 and N1.7 checkpoints describe their robots: `processor_config.json` and the two files beside it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field

from tt_policy_nodes.errors import CheckpointError, ConfigError
from tt_policy_nodes.files import read_json, validated
from tt_policy_nodes.groot.checkpoint.action_frames import ActionFrames
from tt_policy_nodes.groot.checkpoint.image_settings import ImageSettings
from tt_policy_nodes.groot.checkpoint.releases import RELEASES, Version
from tt_policy_nodes.policy.embodiment import ActionKey, DataConfig, Embodiment, StateKey
from tt_policy_nodes.policy.scales import MeanStd, Range, Scale, SinCos
from tt_policy_nodes.policy.statistics import Statistics
from tt_policy_nodes.policy.steps import as_steps
from tt_policy_nodes.rotations import POSE_ROTATIONS, PoseFormat

_POSES: dict[tuple[str, int], PoseFormat] = {("XYZ_ROT6D", 9): "xyz_rot6d", ("XYZ_ROTVEC", 6): "xyz_rotvec"}
_ANY_CASE = BeforeValidator(lambda name: name.upper().replace("+", "_") if isinstance(name, str) else name)


class ActionConfig(BaseModel):
    rep: Annotated[Literal["ABSOLUTE", "RELATIVE", "DELTA"], _ANY_CASE] = "ABSOLUTE"
    type: Annotated[Literal["EEF", "NON_EEF"], _ANY_CASE] = "NON_EEF"
    format: Annotated[str, _ANY_CASE] = "DEFAULT"
    state_key: str | None = None

    def key(self, name: str, absolute: Statistics, relative: bool, scale: Scale) -> ActionKey:
        width = absolute.width
        pose_format = _POSES.get((self.format, width)) if self.type == "EEF" else None
        low, high = absolute.pair("min", "max", width)
        rotation, reference = pose_format and POSE_ROTATIONS[pose_format], self.state_key or name
        return ActionKey(width, low, high, relative, pose_format, scale=scale, rotation=rotation, reference=reference)


class _Modality(BaseModel):
    delta_indices: Annotated[tuple[int, ...], Field(min_length=1)]
    modality_keys: Annotated[tuple[str, ...], Field(min_length=1)]
    sin_cos_embedding_keys: tuple[str, ...] | None = None
    mean_std_embedding_keys: tuple[str, ...] | None = None
    action_configs: tuple[ActionConfig, ...] | None = None
    exclude_state: bool = False


class _Actions(_Modality):
    delta_indices: ActionFrames


class _Language(BaseModel):
    modality_keys: tuple[str, ...] = ()


class _Modalities(BaseModel):
    video: _Modality
    state: _Modality
    action: _Actions
    language: _Language = _Language()


class _Settings(ImageSettings):
    """The defaults are those of upstream's processors."""

    modality_configs: dict[str, Any]
    use_percentiles: bool = False
    clip_outliers: bool = True
    apply_sincos_state_encoding: bool = False
    use_relative_action: bool = False
    exclude_state: bool = False
    formalize_language: bool = True


class _Slots(BaseModel):
    slots: dict[str, int]


class ProcessorFiles:
    frame_copies = 1

    def __init__(self, folder: Path, version: Version) -> None:
        if not (folder / "processor_config.json").exists() and (folder / "processor").is_dir():
            folder = folder / "processor"
        self._path, self._version, self._release = folder / "processor_config.json", version, RELEASES[version]
        self._settings = validated(_Settings, read_json(self._path).get("processor_kwargs"), self._path)
        if "shortest_image_edge" not in self._settings.model_fields_set:
            self._settings.shortest_image_edge = self._release.shortest_image_edge
        self._settings.check(self._path)
        self._statistics = Statistics(folder / "statistics.json", read_json(folder / "statistics.json"))
        ids = folder / "embodiment_id.json"
        own_slots = validated(_Slots, {"slots": read_json(ids)}, ids).slots if ids.exists() else {}
        self._slots = {**self._release.slots, **own_slots}
        self.images: ImageSettings = self._settings
        self.formalize_language = self._settings.formalize_language
        self.tags = [tag for tag in self._settings.modality_configs if tag in self._statistics.content]
        self.described_tags = list(self._settings.modality_configs)

    def embodiment(self, tag: str, data_config: DataConfig) -> Embodiment:
        if data_config:
            raise ConfigError(f"data_config is for N1.5. This {self._version} checkpoint describes its robots itself.")
        if tag not in self._slots:
            raise CheckpointError(f"{self._path.with_name('embodiment_id.json')} lacks the id of '{tag}'.")
        origin = f"{self._path}, embodiment {tag}"
        modalities = validated(_Modalities, self._settings.modality_configs[tag], origin)
        statistics = self._statistics / tag
        state = {name: self._state_key(name, modalities.state, statistics) for name in modalities.state.modality_keys}
        names = modalities.action.modality_keys
        configs = modalities.action.action_configs or [ActionConfig()] * len(names)
        if len(configs) != len(names):
            raise CheckpointError(f"{origin}: there are {len(configs)} action_configs for {len(names)} action keys.")
        actions, frames = {}, modalities.action.delta_indices
        for name, config in zip(names, configs, strict=True):
            key = actions[name] = self._action_key(name, config, modalities.action, statistics)
            if key.relative and (key.reference not in state or state[key.reference].width != key.width):
                raise CheckpointError(
                    f"{origin}: the relative action {name} needs a state key {key.reference} of width {key.width}."
                )
            if key.relative and config.type == "EEF" and key.pose_format is None:
                raise CheckpointError(
                    f"{origin}: the pose {name} has format {config.format} and width {key.width}. "
                    "Supported are XYZ_ROT6D of 9 and XYZ_ROTVEC of 6."
                )
            if key.rotation and key.reference in state and state[key.reference].width == key.width:
                state[key.reference] = replace(state[key.reference], rotation=key.rotation)
            if config.rep == "DELTA":
                actions[name] = as_steps(key, state, frames, of_tool=config.type == "EEF")
        excludes_state = self._settings.exclude_state or modalities.state.exclude_state
        return Embodiment(
            tag,
            modalities.video.modality_keys,
            modalities.video.delta_indices,
            modalities.state.delta_indices,
            len(frames),
            state,
            actions,
            slot=self._slots[tag],
            ignores_state=excludes_state and self._release.may_exclude_state,
            action_frames=frames,
            language_key=next(iter(modalities.language.modality_keys), ""),
        )

    def recorded_modalities(self, tag: str) -> dict[str, dict[str, Any]]:
        modalities = validated(_Modalities, self._settings.modality_configs[tag], f"{self._path}, embodiment {tag}")
        parts = {"video": modalities.video, "state": modalities.state, "action": modalities.action}
        return {name: part.model_dump(mode="json", exclude={"exclude_state"}) for name, part in parts.items()}

    def _state_key(self, name: str, modality: _Modality, statistics: Statistics) -> StateKey:
        own, scale = statistics / "state" / name, Scale()
        if self._settings.apply_sincos_state_encoding and name in (modality.sin_cos_embedding_keys or ()):
            scale = SinCos()
        elif name in (modality.mean_std_embedding_keys or ()):
            scale = MeanStd(*own.pair("mean", "std", own.width), keeps_flat=True)
        else:
            low, high = own.pair(*_bounds(self._settings.use_percentiles), own.width)
            scale = Range(low, high, np.isclose(high, low), clips=self._settings.clip_outliers)
        return StateKey(own.width, *own.pair("min", "max", own.width), scale=scale)

    def _action_key(self, name: str, config: ActionConfig, modality: _Modality, statistics: Statistics) -> ActionKey:
        absolute, rows = statistics / "action" / name, len(modality.delta_indices)
        relative, width = config.rep == "RELATIVE" and self._settings.use_relative_action, absolute.width
        own, scale = statistics / "relative_action" / name if relative else absolute, Scale()
        if name in (modality.mean_std_embedding_keys or ()):
            scale = MeanStd(*own.pair("mean", "std", width, rows), keeps_flat=True)
        else:
            # Upstream swaps in the relative statistics whole, after it has applied use_percentiles.
            low, high = own.pair(*_bounds(self._settings.use_percentiles and not relative), width, rows)
            scale = Range(low, high, np.isclose(high, low), clips=True)
        return config.key(name, absolute, relative, scale)


def _bounds(percentiles: bool) -> tuple[str, str]:
    return ("q01", "q99") if percentiles else ("min", "max")
