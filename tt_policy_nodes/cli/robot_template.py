"""The text of the robot file that `tt-policy init` writes."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator

from tt_policy_nodes.policy.embodiment import ActionKey, Embodiment, StateKey


def described(key: StateKey) -> str:
    ranges = ", ".join(f"{low:.4g}..{high:.4g}" for low, high in zip(key.low, key.high, strict=True))
    pose = f", a pose as {key.pose_format}" if isinstance(key, ActionKey) and key.pose_format else ""
    return f"{key.width} value(s){pose}, in training {ranges}"


def _name(text: str) -> str:
    """Quoted where YAML would read it as something else."""
    plain = text.isidentifier() and text.lower() not in ("yes", "no", "on", "off", "true", "false", "null")
    return text if plain else json.dumps(text)


def open_data_config(embodiment: Embodiment, fitting: list[str]) -> Iterator[str]:
    yield "# N1.5 does not record the keys, their order or their normalisation. Give those of training."
    yield f"data_config:  # a stock name (these fit: {', '.join(fitting) or 'none'}), or your own:"
    yield f"#  cameras: [{', '.join(map(_name, embodiment.cameras))}]"
    for kind, keys in (("state", embodiment.state), ("actions", embodiment.actions)):
        yield f"#  {kind}: {{{', '.join(f'{_name(name)}: min_max' for name in keys)}}}"


def robot_file(embodiment: Embodiment, data_config: Iterable[str]) -> list[str]:
    """What cannot be known is left empty, which the robot file's reader refuses: a guess could move a machine."""
    lines = [
        "# Fill in every empty key. docs/robot.md of tt_policy_nodes explains these and the optional ones.",
        "version: 1",
        f"embodiment: {_name(embodiment.tag)}",
        "fps:  # of the training data, which the checkpoint does not record",
        *data_config,
        "",
        "cameras:",
    ]
    for name in embodiment.cameras:
        size = f" {list(embodiment.camera_sizes[name])}" if name in embodiment.camera_sizes else ""
        lines += [f"  {_name(name)}:", "    topic:  # Image or CompressedImage", f"    size:{size}  # [width, height]"]
    lines += ["", "state:"]
    poses = {key.reference: key.pose_format for key in embodiment.actions.values() if key.pose_format}
    for name, key in embodiment.state.items():
        lines.append(f"  {_name(name)}:  # {described(key)}")
        if name in poses:
            lines += ["    topic:  # PoseStamped", f"    pose: {poses[name]}  # DROID's data needs xyz_rot6d_droid"]
        else:
            lines += [
                "    topic: /joint_states",
                f"    joints:  # {key.width} name(s), in the order of the training data",
                "    unit:  # of the training data: radians or degrees; or give scale and offset instead",
            ]
    lines += ["", "# A key without a topic of its own is only published in ~/action_chunk.", "actions:"]
    for name, action in embodiment.actions.items():
        lines.append(f"  {_name(name)}:  # {described(action)}")
        if action.pose_format:
            lines.append("    # pose_topic:")
        else:
            lines.append("    # trajectory_topic:  # or command_topic, twist_topic, gripper_action")
    return lines
