"""What differs between GR00T's releases. A checkpoint's files say which release it is, and nothing of this."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

Version: TypeAlias = Literal["N1.5", "N1.6", "N1.7"]

_EAGLE: dict[str, Any] = {
    "vision_config": {
        "depth": 27,
        "hidden_size": 1152,
        "num_heads": 16,
        "intermediate_size": 4304,
        "patch_size": 14,
        "num_position_embeddings": 256,
    },
    "text_config": {"vocab_size": 151680, "rope_theta": 1e6},
    "image_token_id": 151669,
    "vision_start_token_id": 151670,
    "vision_end_token_id": 151671,
}
_COSMOS: dict[str, Any] = {
    "vision_config": {
        "depth": 24,
        "hidden_size": 1024,
        "num_heads": 16,
        "intermediate_size": 4096,
        "patch_size": 16,
        "num_position_embeddings": 2304,
        "deepstack_visual_indexes": (5, 11, 17),
    },
    "text_config": {"vocab_size": 151936, "rope_theta": 5e6},
    "image_token_id": 151655,
    "vision_start_token_id": 151652,
    "vision_end_token_id": 151653,
}


@dataclass(frozen=True)
class Release:
    """The defaults are what two of the three releases share."""

    slots: Mapping[str, int]  # the action head's embodiment ids, for a tag that the checkpoint gives none
    names: Mapping[str, str] = field(default_factory=dict)  # tags by the other names that NVIDIA's commands take
    qwen3_vl: bool = False  # the backbone is Qwen3-VL, read before its last norm; else Eagle, which is SigLIP and Qwen3
    backbone_prefix: str = "backbone.model"
    merge: int = 2  # patches along each side of an image token
    has_adapter_blocks: bool = True  # self-attention between the backbone and the action head
    has_processor: bool = True  # its files describe the robots and the horizon; else the user names a data config
    joins_state_history: bool = False  # into one token, in place of one for each time
    may_exclude_state: bool = False
    shortest_image_edge: int = 256  # where the processor's file has none
    torchvision_letterboxes: bool = False  # frames resized without albumentations are always padded square
    instruction_first: bool = False  # before the images, in the prompt

    @property
    def backbone(self) -> Mapping[str, Any]:
        """The backbone's sizes, as `BackboneConfig` names them."""
        return _COSMOS if self.qwen3_vl else _EAGLE


_SHARPA = ("", "_human", "_maxinsights", "_mecka")

RELEASES: dict[Version, Release] = {
    "N1.5": Release(
        backbone_prefix="backbone.eagle_model",
        merge=1,
        has_processor=False,
        slots={"oxe_droid": 17, "gr1": 24, "agibot_genie1": 26, "new_embodiment": 31},
    ),
    "N1.6": Release(
        has_adapter_blocks=False,
        shortest_image_edge=512,
        torchvision_letterboxes=True,
        instruction_first=True,
        slots={
            "robocasa_panda_omron": 13,
            "gr1": 20,
            "behavior_r1_pro": 24,
            "oxe_google": 0,
            "oxe_widowx": 1,
            "libero_panda": 2,
            "unitree_g1": 8,
            "oxe_droid": 16,
            "new_embodiment": 10,
        },
    ),
    "N1.7": Release(
        qwen3_vl=True,
        joins_state_history=True,
        may_exclude_state=True,
        names={
            "real_g1": "real_g1_relative_eef_relative_joints",
            "unitree_g1": "unitree_g1_full_body_with_waist_height_nav_cmd",
            "libero_panda": "libero_sim",
            **{f"real_r1_pro_sharpa{end}": f"real_r1_pro_sharpa_relative_eef{end}" for end in _SHARPA},
            **{f"xdof{end}": f"xdof_relative_eef_relative_joint{end}" for end in ("", "_subtask")},
        },
        slots={
            "simpler_env_google": 0,
            "simpler_env_widowx": 1,
            "libero_sim": 2,
            "unitree_g1_sonic": 11,
            **dict.fromkeys(("new_embodiment", "robocasa_gr1_tabletop", "robocasa_panda_omron"), 10),
            "oxe_droid_relative_eef_relative_joint": 24,
            "real_g1_relative_eef_relative_joints": 25,
            "unitree_g1_full_body_with_waist_height_nav_cmd": 25,
            **{f"real_r1_pro_sharpa_relative_eef{end}": 26 for end in _SHARPA},
            **{f"xdof_relative_eef_relative_joint{end}": 27 for end in ("", "_subtask")},
        },
    ),
}
