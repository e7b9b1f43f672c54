"""The sizes of a GR00T network, from `config.json` and what is built in about its backbone."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, Field

from tt_policy_nodes.errors import CheckpointError
from tt_policy_nodes.files import read_json, validated
from tt_policy_nodes.groot.checkpoint.lerobot_steps import is_n15
from tt_policy_nodes.groot.checkpoint.releases import RELEASES, Release, Version
from tt_policy_nodes.policy.folders import Folders, find_folders

Size: TypeAlias = Annotated[int, Field(ge=1, le=1 << 20)]
Depth: TypeAlias = Annotated[int, Field(ge=1, le=256)]
Rows: TypeAlias = Annotated[int, Field(ge=1, le=1024)]
Steps: TypeAlias = Annotated[int, Field(ge=1, le=64)]

_N15_HORIZON = 16  # of the base model

VERSIONS: dict[str, Version] = {"gr00t_n1_5": "N1.5", "Gr00tN1d6": "N1.6", "Gr00tN1d7": "N1.7"}

# LeRobot records no size of the network. They are those of NVIDIA's base model, unless this file has another's.
BASE_CONFIG = "base_config.json"
_DIT = {"num_attention_heads": 32, "attention_head_dim": 48, "interleave_self_attention": True}
_ADAPTER = {"num_layers": 4, "num_attention_heads": 32, "attention_head_dim": 64}
_N15_BASE: dict[str, Any] = {
    "model_type": "gr00t_n1_5",
    "backbone_cfg": {"select_layer": 12},
    "action_head_cfg": {
        "action_horizon": _N15_HORIZON,
        "max_state_dim": 64,
        "action_dim": 32,
        "diffusion_model_cfg": {**_DIT, "num_layers": 16},
        "vl_self_attention_cfg": _ADAPTER,
    },
}
_N17_BASE: dict[str, Any] = {
    "model_type": "Gr00tN1d7",
    "select_layer": 16,
    "action_horizon": 40,
    "max_state_dim": 132,
    "max_action_dim": 132,
    "diffusion_model_cfg": {**_DIT, "num_layers": 32},
    "vl_self_attention_cfg": _ADAPTER,
}

# Named one by one, since a fine-tune's repository may also hold every checkpoint of its training run.
_DESCRIPTIONS = [
    *("config.json", "backbone_config.json", "processor_config.json", "statistics.json", "embodiment_id.json"),
    *("processor/*.json", "experiment_cfg/metadata.json", "tokenizer.json", "vocab.json", "merges.txt"),
    *("policy_*processor*", "train_config.json", BASE_CONFIG),
]
_WEIGHTS = ["model*.safetensors", "model.safetensors.index.json"]


def checkpoint_folders(source: str | os.PathLike[str], weights: bool) -> Folders:
    return find_folders(source, _DESCRIPTIONS + _WEIGHTS if weights else _DESCRIPTIONS)


def checkpoint_folder(source: str | os.PathLike[str], weights: bool) -> Path:
    return checkpoint_folders(source, weights).own


class TransformerConfig(BaseModel):
    num_layers: Annotated[int, Field(ge=0, le=256)]
    num_attention_heads: Size
    attention_head_dim: Size
    positional_embeddings: None = None
    activation_fn: Literal["gelu-approximate"] = "gelu-approximate"
    attention_bias: Literal[True] = True

    @property
    def width(self) -> int:
        return self.num_attention_heads * self.attention_head_dim


class DitConfig(TransformerConfig):
    num_layers: Depth
    norm_type: Literal["ada_norm"] = "ada_norm"
    interleave_self_attention: Literal[True]
    norm_elementwise_affine: Literal[False] = False
    norm_eps: float = 1e-5


class HeadConfig(BaseModel):
    """Fields carry the names of `config.json`."""

    action_horizon: Rows
    max_state_dim: Size
    max_action_dim: Size
    backbone_embedding_dim: Size = 2048
    hidden_size: Size = 1024
    input_embedding_dim: Size = 1536
    max_num_embodiments: Size = 32
    max_seq_len: Size = 1024
    num_inference_timesteps: Steps = 4
    num_timestep_buckets: Size = 1000
    num_target_vision_tokens: Size = 32
    add_pos_embed: bool = True
    use_vlln: bool = True
    diffusion_model_cfg: DitConfig
    vl_self_attention_cfg: TransformerConfig | None = None
    use_alternate_vl_dit: bool = True
    attend_text_every_n_blocks: Size = 2
    state_history_length: Depth = 1


class _Horizon(BaseModel):
    action_horizon: Rows | None = None


class _Sampler(BaseModel):
    num_inference_timesteps: Steps | None = None


class BackboneChoice(BaseModel):
    select_layer: Depth
    project_to_dim: None = None


class VisionConfig(BaseModel):
    depth: Depth
    hidden_size: Size
    num_heads: Size
    intermediate_size: Size
    patch_size: Size
    num_position_embeddings: Size
    deepstack_visual_indexes: tuple[int, ...] = ()


class TextConfig(BaseModel):
    hidden_size: Size = 2048
    num_attention_heads: Size = 16
    num_key_value_heads: Size = 8
    head_dim: Size = 128
    intermediate_size: Size = 6144
    vocab_size: Size
    rope_theta: Annotated[float, Field(gt=1)]
    rms_norm_eps: float = 1e-6


class BackboneConfig(BaseModel):
    """The schema of Qwen3-VL's `config.json`. Eagle's names are translated."""

    vision_config: VisionConfig
    text_config: TextConfig
    image_token_id: int
    vision_start_token_id: int
    vision_end_token_id: int
    im_start_token_id: int = 151644
    im_end_token_id: int = 151645


_EAGLE_NAMES = {
    "num_hidden_layers": "depth",
    "num_attention_heads": "num_heads",
    "num_patches": "num_position_embeddings",
}


@dataclass(frozen=True)
class GrootConfig:
    version: Version
    select_layer: int  # language layers that are kept
    head: HeadConfig
    backbone: BackboneConfig
    is_lerobots: bool = False

    @property
    def release(self) -> Release:
        return RELEASES[self.version]

    @property
    def uses_qwen_tokenizer(self) -> bool:
        """A backbone with a tokenizer of its own says so by naming the token that starts a turn."""
        return "im_start_token_id" not in self.backbone.model_fields_set


def token_grid(config: GrootConfig, size: tuple[int, int]) -> tuple[int, int]:
    """The rows and columns of tokens for a model image of this height and width."""
    edge = config.backbone.vision_config.patch_size * config.release.merge
    return size[0] // edge, size[1] // edge


def read_config(folder: Path, base: Path | None = None) -> GrootConfig:
    """`base` is the folder of an adapter's base model."""
    folders = Folders(folder, base)
    path = folders.holding("config.json") / "config.json"
    content = read_json(path)
    if is_lerobots := content.get("type") == "groot" and "model_type" not in content:
        content, path = _base_config(content, path)
    version = VERSIONS.get(str(content.get("model_type")))
    if version is None:
        raise CheckpointError(f"{path}: model_type is {content.get('model_type')!r}, not one of {', '.join(VERSIONS)}.")
    release = RELEASES[version]
    if release.has_processor:
        head, choice = validated(HeadConfig, content, path), validated(BackboneChoice, content, path)
    else:  # the older layout, in sections
        own = _section(content, "action_head_cfg", path)
        own |= {"max_action_dim": own.get("action_dim"), "use_alternate_vl_dit": False}
        head = validated(HeadConfig, own, path)
        head.action_horizon = _trained_horizon(head.action_horizon, content, path)
        choice = validated(BackboneChoice, _section(content, "backbone_cfg", path), path)
    if not release.has_adapter_blocks or not (release.has_processor or head.use_vlln):
        head.vl_self_attention_cfg = None  # N1.5's use_vlln also switches the blocks
    backbone = _read_backbone(folders.holding("backbone_config.json") / "backbone_config.json", release.backbone)
    widths = {
        "input_embedding_dim": (head.input_embedding_dim, head.diffusion_model_cfg.width, "diffusion_model_cfg"),
        "backbone_embedding_dim": (head.backbone_embedding_dim, backbone.text_config.hidden_size, "the backbone"),
    }
    for name, (given, wanted, owner) in widths.items():
        if given != wanted:
            raise CheckpointError(f"{path}: {name} is {given}, but {owner} is {wanted} wide.")
    return GrootConfig(version, choice.select_layer, head, backbone, is_lerobots)


def _base_config(own: Mapping[str, Any], path: Path) -> tuple[dict[str, Any], Path]:
    """The `config.json` of a LeRobot checkpoint's base model, and the file to blame for it."""
    base, released = path.with_name(BASE_CONFIG), _N15_BASE if is_n15(path.parent) else _N17_BASE
    content = released | (read_json(base) if base.exists() else {})
    if content["model_type"] != released["model_type"]:
        version = VERSIONS[released["model_type"]]
        raise CheckpointError(f"{base}: model_type is {content['model_type']!r}, and LeRobot's steps are {version}'s.")
    if (steps := validated(_Sampler, own, path).num_inference_timesteps) is not None:
        content["num_inference_timesteps"] = steps
    return content, base if base.exists() else path


def _trained_horizon(of_head: int, content: Mapping[str, Any], path: Path) -> int:
    """N1.5 records it twice. Where the two differ, fine-tuning has changed the one that is not the base model's."""
    of_model = validated(_Horizon, content, path).action_horizon or of_head
    if of_head != of_model and _N15_HORIZON not in (of_head, of_model):
        raise CheckpointError(
            f"{path}: action_horizon is {of_model}, and under action_head_cfg {of_head}. Set both to that of training."
        )
    return of_model if of_head == _N15_HORIZON else of_head


def _section(content: Mapping[str, Any], name: str, path: Path) -> dict[str, Any]:
    section = content.get(name)
    if not isinstance(section, dict):
        raise CheckpointError(f"{path} lacks the object {name}.")
    return section


def _read_backbone(path: Path, built_in: Mapping[str, Any]) -> BackboneConfig:
    """Released checkpoints do not describe their backbone. One of another size adds this file."""
    own = {"vision_config": {}, "text_config": {}, **(read_json(path) if path.exists() else {})}
    vision = {_EAGLE_NAMES.get(name, name): value for name, value in _section(own, "vision_config", path).items()}
    merged = {
        **built_in,
        **own,
        "vision_config": built_in["vision_config"] | vision,
        "text_config": built_in["text_config"] | _section(own, "text_config", path),
    }
    if "image_token_index" in own:
        merged["image_token_id"] = own["image_token_index"]
    return validated(BackboneConfig, merged, path)
