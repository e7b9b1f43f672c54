"""How a checkpoint that LeRobot trained describes its one robot: `config.json`, the steps and their statistics."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field

from tt_policy_nodes.errors import CheckpointError, ConfigError
from tt_policy_nodes.files import read_json, validated
from tt_policy_nodes.groot.checkpoint.lerobot_steps import (
    Encode,
    FlatDecode,
    GroupedDecode,
    LeRobotImages,
    N15Collate,
    N15Decode,
    N15Encode,
    N15Pack,
    Pack,
    Rename,
    read_pipelines,
)
from tt_policy_nodes.groot.checkpoint.processor import ActionConfig
from tt_policy_nodes.policy.embodiment import ActionKey, DataConfig, Embodiment, StateKey
from tt_policy_nodes.policy.folders import ADAPTER_CONFIG
from tt_policy_nodes.policy.scales import Range, Scale
from tt_policy_nodes.policy.statistics import Statistics
from tt_policy_nodes.policy.steps import as_steps

_STATE, _ACTION, _IMAGES, _LONE_IMAGE = "observation.state", "action", "observation.images", "observation.image"
_N15_ASSETS = "lerobot/eagle2hg-processor-groot-n1p5"  # which has the size and the filter of N1.5's images
_REST = "rest"  # the key of state columns that no group has


class _Feature(BaseModel):
    shape: Annotated[tuple[Annotated[int, Field(ge=1, le=1 << 16)], ...], Field(min_length=1)]


class _Config(BaseModel):
    input_features: dict[str, _Feature]
    output_features: dict[str, _Feature]
    chunk_size: Annotated[int, Field(ge=1)] = 40
    use_peft: bool = False
    tokenizer_assets_repo: str | None = None
    action_decode_transform: str | None = None


class _Groups(BaseModel):
    modality_keys: Annotated[tuple[str, ...], Field(min_length=1)]
    action_configs: tuple[ActionConfig, ...] | None = None


class _Modalities(BaseModel):
    state: _Groups
    action: _Groups


class _Dataset(BaseModel):
    repo_id: str | list[str] | None = None
    root: Path | None = None


class _Training(BaseModel):
    dataset: _Dataset = _Dataset()


class LeRobotFiles:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "config.json"
        self._before, self._after = read_pipelines(folder)
        self._config = validated(_Config, read_json(self._path), self._path)
        if self._config.use_peft or (folder / ADAPTER_CONFIG).exists():
            raise CheckpointError(
                f"{folder} is an adapter that LeRobot trained with use_peft, which is not supported. "
                "Merge it into its base model there, and save the whole policy."
            )
        self._is_n15 = N15Pack in self._before
        self._pack = pack = self._before.step(N15Pack if self._is_n15 else Pack)
        self._renamed = self._before.step(Rename).rename_map if Rename in self._before else {}
        self._decode = self._read_decoding()
        self._rows = min(self._config.chunk_size, pack.valid_action_horizon, pack.action_horizon)
        self.images = self._read_images()
        self.frame_copies = max(pack.video_horizon or 1, 1)  # training had one frame, and repeated it
        self.formalize_language = pack.formalize_language
        self.tags = self.described_tags = [pack.embodiment_tag]

        path = folder / "train_config.json"
        dataset = validated(_Training, read_json(path) if path.exists() else {}, path).dataset
        self.training_set = dataset.repo_id if isinstance(dataset.repo_id, str) else None
        self.training_folder = dataset.root

    def embodiment(self, tag: str, data_config: DataConfig) -> Embodiment:
        if data_config:
            raise ConfigError("data_config is for NVIDIA's N1.5. This checkpoint of LeRobot's describes its robot.")
        features = self._features()
        if _STATE not in features or _ACTION not in self._config.output_features:
            raise CheckpointError(f"{self._path} needs {_STATE} in input_features and {_ACTION} in output_features.")
        state_width, action_width = features[_STATE][1].shape[0], self._config.output_features[_ACTION].shape[0]
        if isinstance(self._decode, FlatDecode):
            state, actions = self._flat_keys(self._decode, state_width, action_width)
        else:
            state, actions = self._grouped_keys(self._decode, state_width, action_width)
        sizes = self._cameras(features)
        return Embodiment(
            tag,
            tuple(sizes),
            (0,),
            (0,),
            self._rows,
            state,
            actions,
            slot=self._pack.embodiment_mapping.get(tag, 0),
            camera_sizes=sizes,
            language_key=self._pack.language_key,
            is_vector=True,
            is_flat=isinstance(self._decode, FlatDecode),
        )

    def worded(self, instruction: str) -> str:
        """As training had it. LeRobot gives N1.5 the text of a Python list."""
        text = str(instruction) or "Perform the task."
        return str([text]) if self._is_n15 else text

    def _read_images(self) -> LeRobotImages:
        if self._is_n15:
            for kind in (N15Encode, N15Collate):  # which must be there, and have no settings
                self._before.step(kind)
            if (assets := self._config.tokenizer_assets_repo) not in (None, _N15_ASSETS):
                raise CheckpointError(f"{self._path}: tokenizer_assets_repo is {assets}. Supported is {_N15_ASSETS}.")
            return LeRobotImages()
        images = self._before.step(Encode)
        if images.crop_fraction is None and images.image_crop_size is None:
            images.crop_fraction = 1.0
        images.check(self._before.path)
        return images

    def _read_decoding(self) -> FlatDecode | GroupedDecode:
        if self._is_n15:
            return self._after.step(N15Decode)
        if (FlatDecode in self._after) == (GroupedDecode in self._after):
            raise CheckpointError(f"{self._after.path} needs one of {FlatDecode.NAME} and {GroupedDecode.NAME}.")
        decode = self._after.step(FlatDecode) if FlatDecode in self._after else self._after.step(GroupedDecode)
        own = "libero_gripper_action" if isinstance(decode, FlatDecode) else "action_decode_transform"
        transform = (self._config.action_decode_transform or "none").lower()
        if transform == "auto":
            transform = "libero" if self._pack.embodiment_tag == "libero_sim" else "none"
        for path, name, is_set in (
            (self._after.path, own, getattr(decode, own)),
            (self._path, "action_decode_transform", transform != "none"),
        ):
            if is_set:
                raise CheckpointError(f"{path} sets {name}, which turns LIBERO's gripper round and is not supported.")
        return decode

    def _features(self) -> dict[str, tuple[str, _Feature]]:
        """Each input by the policy's name for it, with the dataset's."""
        features, renamed = self._config.input_features, self._renamed
        # A policy that was trained on from another keeps that one's names in its config.
        if not any(name in renamed and name not in renamed.values() for name in features):
            sources = {target: source for source, target in renamed.items()}
            return {name: (sources.get(name, name), feature) for name, feature in features.items()}
        by_target = {renamed.get(name, name): (name, feature) for name, feature in features.items()}
        if len(by_target) < len(features):
            raise CheckpointError(f"{self._before.path}: rename_map gives two inputs one name.")
        return by_target

    def _cameras(self, features: dict[str, tuple[str, _Feature]]) -> dict[str, tuple[int, int]]:
        """Their widths and heights by the dataset's names, chosen and ordered by the policy's as LeRobot does."""
        known = sorted(name for name in features if name.startswith(_IMAGES))
        listed = []
        for key in self._pack.video_modality_keys or ():
            names = [f"{_IMAGES}.{key}", *[f"{_IMAGES}.image2"] * (key == "wrist_image")]  # the name in LIBERO's data
            listed += [name for name in names if name in known][:1]
        sizes = {}
        for name in listed or known or features.keys() & {_LONE_IMAGE}:
            source, feature = features[name]
            if len(feature.shape) != 3 or 3 not in feature.shape[::2]:
                raise CheckpointError(f"{self._path}: {name} has shape {list(feature.shape)}, not [3, height, width].")
            camera = source.removeprefix(f"{_IMAGES}.").removeprefix("observation.")
            # LeRobot leaves the channels last where a dataset calls that axis `rgb`.
            height, width = feature.shape[1:] if feature.shape[0] == 3 else feature.shape[:2]
            sizes[camera] = width, height
        if not sizes:
            raise CheckpointError(f"{self._path} has no camera in input_features.")
        return sizes

    def _flat_keys(
        self, decode: FlatDecode, state_width: int, action_width: int
    ) -> tuple[dict[str, StateKey], dict[str, ActionKey]]:
        low, high = (self._before.statistics(self._pack) / _STATE).pair("min", "max", state_width)
        state = StateKey(state_width, low, high, scale=self._state_scale(low, high))
        low, high = (self._after.statistics(decode) / _ACTION).pair("min", "max", action_width)
        scale = Range(low, high, low == high, decode.clip_normalized_action) if decode.normalize_min_max else Scale()
        return {"state": state}, {"action": ActionKey(action_width, low, high, scale=scale, reference="state")}

    def _grouped_keys(
        self, decode: GroupedDecode, state_width: int, action_width: int
    ) -> tuple[dict[str, StateKey], dict[str, ActionKey]]:
        state, origin = self._state_groups(state_width), f"{self._after.path}, modality_config"
        groups, actions = validated(_Modalities, decode.modality_config, origin).action, {}
        configs = groups.action_configs or [ActionConfig()] * len(groups.modality_keys)
        if len(configs) != len(groups.modality_keys):
            raise CheckpointError(f"{origin} has {len(configs)} action_configs for {len(groups.modality_keys)} keys.")
        for name, config in zip(groups.modality_keys, configs, strict=True):
            key = actions[name] = self._action_group(name, config, decode)
            if key.relative and (key.reference not in state or state[key.reference].width != key.width):
                raise CheckpointError(
                    f"{origin}: the relative action {name} needs a state key {key.reference} of width {key.width}."
                )
            # LeRobot's training refuses the first, and subtracts the state in spite of the second.
            if key.relative and (config.type == "EEF" or not decode.use_relative_action):
                cause = "of type EEF" if config.type == "EEF" else "use_relative_action is false"
                raise CheckpointError(f"{origin}: {name} is RELATIVE and {cause}, which is not supported.")
            if config.rep == "DELTA":
                actions[name] = as_steps(key, state, range(self._rows), of_tool=config.type == "EEF")
        if (width := sum(key.width for key in actions.values())) != action_width:
            raise CheckpointError(f"{origin}: its actions have {width} columns, and {self._path.name} {action_width}.")
        return state, actions

    def _state_groups(self, width: int) -> dict[str, StateKey]:
        """They are scaled by the state file, which may hold percentiles. The true range is in `raw_stats`."""
        origin = f"{self._before.path}, modality_config"
        names = validated(_Modalities, self._pack.modality_config, origin).state.modality_keys
        raw = Statistics(self._before.path, self._pack.raw_stats, ("raw_stats",)) / "state"
        grouped = sum((raw / name).width for name in names)
        if grouped > width or (grouped < width and _REST in names) or len(set(names)) < len(names):
            raise CheckpointError(f"{origin}: the state's groups do not fit the {width} columns of {self._path.name}.")
        low, high = (self._before.statistics(self._pack) / _STATE).pair("min", "max", grouped)
        keys, start = {}, 0
        for name in names:
            own = raw / name
            columns = slice(start, start := start + own.width)
            scale = self._state_scale(low[columns], high[columns])
            keys[name] = StateKey(own.width, *own.pair("min", "max", own.width), scale=scale)
        if rest := width - grouped:  # LeRobot makes the groups from the action's names, and scales the others by 0 to 1
            low, high = np.zeros(rest), np.ones(rest)
            keys[_REST] = StateKey(rest, low, high, scale=self._state_scale(low, high), has_range=False)
        return keys

    def _state_scale(self, low: np.ndarray, high: np.ndarray) -> Scale:
        return Range(low, high, low == high, self._pack.clip_outliers) if self._pack.normalize_min_max else Scale()

    def _action_group(self, name: str, config: ActionConfig, decode: GroupedDecode) -> ActionKey:
        statistics = Statistics(self._after.path, decode.raw_stats, ("raw_stats",))
        absolute, relative = statistics / "action" / name, config.rep == "RELATIVE"
        own = statistics / "relative_action" / name if relative else absolute
        bounds = ("q01", "q99") if decode.use_percentiles and not relative else ("min", "max")
        low, high = own.pair(*bounds, absolute.width, self._rows)
        return config.key(name, absolute, relative, Range(low, high, low == high, clips=True))
