"""The processing steps that LeRobot saves with a GR00T checkpoint. One that is not known here is refused by name."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, Field
from safetensors import SafetensorError
from safetensors.numpy import load_file

from tt_policy_nodes.errors import CheckpointError
from tt_policy_nodes.files import read_json, refuse_lfs_pointer, validated
from tt_policy_nodes.groot.checkpoint.image_settings import Edge, ImageSettings
from tt_policy_nodes.policy.folders import LEROBOT_STEPS
from tt_policy_nodes.policy.statistics import Statistics

_IGNORED = ("to_batch_processor", "device_processor")


class Step(BaseModel):
    """Fields carry LeRobot's names and defaults."""

    NAME: ClassVar[str]
    UNUSED: ClassVar[tuple[str, ...]] = ()  # keys that do not bear on inference
    LACKS: ClassVar[tuple[str, ...]] = ()  # fields of the later step that it is read as


class Rename(Step):
    NAME = "rename_observations_processor"

    rename_map: dict[str, str] = {}  # from the dataset's names to the policy's


class Pack(Step):
    NAME = "groot_n1_7_pack_inputs_v1"
    UNUSED: ClassVar[tuple[str, ...]] = (
        "state_horizon",
        "max_state_dim",
        "max_action_dim",
        "state_dropout_prob",
        "use_percentiles",
    )

    action_horizon: Annotated[int, Field(ge=1)] = 40
    valid_action_horizon: Annotated[int, Field(ge=1)] = 40
    video_horizon: Annotated[int, Field(le=16)] | None = None
    language_key: str = "task"
    formalize_language: bool = True
    embodiment_tag: str = "new_embodiment"
    embodiment_mapping: dict[str, int]
    normalize_min_max: bool = True
    clip_outliers: bool = True
    video_modality_keys: list[str] | None = None
    raw_stats: dict[str, Any] | None = None
    modality_config: dict[str, Any] | None = None


class LeRobotImages(ImageSettings):
    IS_LEROBOTS = True


class Encode(Step, LeRobotImages):
    NAME = "groot_n1_7_vlm_encode_v1"
    UNUSED = ("model_name", "device")

    image_target_size: tuple[Edge, Edge]
    shortest_image_edge: Edge | None = None
    crop_fraction: Annotated[float, Field(gt=0.1, le=1)] | None = None


class FlatDecode(Step):
    NAME = "groot_action_unpack_unnormalize_v2"
    UNUSED: ClassVar[tuple[str, ...]] = ("env_action_dim", "libero_gripper_binarize")

    normalize_min_max: bool = True
    clip_normalized_action: bool = False
    libero_gripper_action: bool = False


class GroupedDecode(Step):
    NAME = "groot_n1_7_action_decode_v1"
    UNUSED = ("env_action_dim",)

    raw_stats: dict[str, Any]
    modality_config: dict[str, Any]
    use_percentiles: bool = False
    use_relative_action: bool = False
    action_decode_transform: str | None = None


class N15Pack(Pack):
    NAME = "groot_pack_inputs_v3"
    UNUSED = ("state_horizon", "max_state_dim", "max_action_dim")
    LACKS = (
        "valid_action_horizon",
        "video_horizon",
        "clip_outliers",
        "video_modality_keys",
        "raw_stats",
        "modality_config",
    )

    action_horizon: Annotated[int, Field(ge=1)] = 16
    formalize_language: Literal[False] = False
    clip_outliers: bool = False


class N15Encode(Step):
    NAME = "groot_eagle_encode_v3"


class N15Collate(Step):
    NAME = "groot_eagle_collate_v3"


class N15Decode(FlatDecode):
    NAME = "groot_action_unpack_unnormalize_v1"
    UNUSED = ("env_action_dim",)
    LACKS = ("clip_normalized_action", "libero_gripper_action")


S = TypeVar("S", bound=Step)


class _Entry(BaseModel):
    registry_name: str | None = None
    unregistered: str | None = Field(None, alias="class")
    config: dict[str, Any] = {}
    state_file: str | None = None


class _Entries(BaseModel):
    steps: list[_Entry]


@dataclass(frozen=True)
class Pipeline:
    path: Path
    entries: dict[str, _Entry]

    def __contains__(self, kind: type[Step]) -> bool:
        return kind.NAME in self.entries

    def step(self, kind: type[S]) -> S:
        if kind not in self:
            raise CheckpointError(f"{self.path} lacks the step {kind.NAME}.")
        config, origin = self.entries[kind.NAME].config, f"{self.path}, step {kind.NAME}"
        known = {*kind.model_fields, *kind.UNUSED} - {*kind.LACKS}
        if unknown := [key for key in config if key not in known]:
            raise CheckpointError(
                f"{origin} has the setting {unknown[0]}, which is not LeRobot's. Ignoring it could change the "
                "actions. If it cannot, remove it."
            )
        return validated(kind, config, origin)

    def statistics(self, step: Step) -> Statistics:
        """Those of a step's state file, by feature."""
        name = self.entries[step.NAME].state_file
        if not name or Path(name).name != name:
            raise CheckpointError(f"{self.path}: the state_file of {step.NAME} is {name!r}, not a file in its folder.")
        refuse_lfs_pointer(path := self.path.parent / name)
        try:
            tensors = load_file(path)
        except FileNotFoundError:
            raise CheckpointError(f"{path} is missing.") from None
        except (SafetensorError, OSError, TypeError) as error:
            raise CheckpointError(f"{path} is cut off or damaged ({error}). Copy or download it again.") from None
        features: dict[str, dict[str, Any]] = {}
        for key, values in tensors.items():
            feature, _, statistic = key.rpartition(".")
            features.setdefault(feature, {})[statistic] = values
        return Statistics(path, features)


def read_pipelines(folder: Path) -> tuple[Pipeline, Pipeline]:
    """The steps before the network, and those after it."""
    before, after = (folder / name for name in LEROBOT_STEPS)
    if is_n15(folder):
        return _read(before, Rename, N15Pack, N15Encode, N15Collate), _read(after, N15Decode)
    return _read(before, Rename, Pack, Encode), _read(after, FlatDecode, GroupedDecode)


def is_n15(folder: Path) -> bool:
    """Only the steps tell the release. LeRobot trained N1.5 up to 0.5, and trains N1.7 since."""
    path = folder / LEROBOT_STEPS[0]
    return any(entry.registry_name == N15Pack.NAME for entry in validated(_Entries, read_json(path), path).steps)


def _read(path: Path, *kinds: type[Step]) -> Pipeline:
    entries = {}
    for entry in validated(_Entries, read_json(path), path).steps:
        name = entry.registry_name or entry.unregistered or "with no name"
        if name in entries:
            raise CheckpointError(f"{path} has the step {name} twice, which is not supported.")
        if name in [kind.NAME for kind in kinds]:
            entries[name] = entry
        elif name not in _IGNORED:
            known = ", ".join((*(kind.NAME for kind in kinds), *_IGNORED))
            raise CheckpointError(f"{path} has the step {name}, which is not supported. Supported are {known}.")
    return Pipeline(path, entries)
