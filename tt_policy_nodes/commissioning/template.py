"""The text of a drafted robot file. Each value has its origin beside it, and each empty key what it needs."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterable, Iterator

from tt_policy_nodes.commissioning.draft import Draft, Keys, Section
from tt_policy_nodes.commissioning.evidence import Evidence
from tt_policy_nodes.policy.embodiment import ActionKey, Embodiment, StateKey
from tt_policy_nodes.terminal import one_line

_WIDTH = 120


def described(key: StateKey) -> str:
    ranges = ", ".join(f"{low:.4g}..{high:.4g}" for low, high in zip(key.low, key.high, strict=True))
    pose = f", a pose as {key.pose_format}" if isinstance(key, ActionKey) and key.pose_format else ""
    steps = ", steps from row to row" if isinstance(key, ActionKey) and key.steps else ""
    trained = f", in training {ranges}" if key.has_range else ""
    return f"{key.width} value(s){pose}{steps}{trained}"


def open_data_config(embodiment: Embodiment, fitting: list[str]) -> Iterator[str]:
    yield "# N1.5 does not record the keys, their order or their normalisation. Give those of training."
    yield f"data_config:  # a stock name (these fit: {', '.join(fitting) or 'none'}), or your own:"
    yield f"#  cameras: {_flow(embodiment.cameras)}"
    for kind, keys in (("state", embodiment.state), ("actions", embodiment.actions)):
        yield f"#  {kind}: {{{', '.join(f'{_flow(name)}: min_max' for name in keys)}}}"


def robot_file(embodiment: Embodiment, data_config: Iterable[str]) -> list[str]:
    """From the checkpoint alone."""
    return draft_lines(Draft(embodiment, Evidence()), data_config)


def draft_lines(draft: Draft, data_config: Iterable[str]) -> list[str]:
    """What is not known is left empty, which the robot file's reader refuses."""
    lines = [
        "# Fill in any empty key. docs/robot.md of tt_policy_nodes explains these and the optional ones.",
        "version: 1",
        f"embodiment: {_flow(draft.embodiment.tag)}",
        *_entries(draft.top, ""),
        *data_config,
        "",
        "cameras:",
    ]
    for name, keys in draft.cameras.items():
        lines += [f"  {_flow(name)}:", *_entries(keys, "    ")]
    lines.append("")
    if draft.embodiment.is_vector:
        lines.append("# These keys cut the checkpoint's vectors in the order written. Each controller needs its own.")
    lines += ["state:", *_sections(draft.state), ""]
    lines += ["# A key without a topic of its own is only published in ~/action_chunk.", "actions:"]
    return [one_line(line) for line in (*lines, *_sections(draft.actions))]


def _sections(sections: dict[str, Section]) -> Iterator[str]:
    for name, section in sections.items():
        yield f"  {_flow(name)}:  # {described(section.trained)}"
        yield from _entries(section.keys, "    ")
        yield from (f"    # {hint}" for hint in section.hints)


def _entries(keys: Keys, indent: str) -> Iterator[str]:
    for name, found in keys.items():
        value = found.value
        if name == "topic" and isinstance(value, tuple) and len(value) == 1:
            value = value[0]
        entry = f"{indent}{name}:" + ("" if value is None else f" {_flow(value)}")
        if len(line := f"{entry}  # {found.why}") <= _WIDTH:
            yield line
        else:
            comment = textwrap.wrap(found.why, _WIDTH - len(indent) - 2, break_long_words=False, break_on_hyphens=False)
            yield from (*(f"{indent}# {part}" for part in comment), entry)


def _flow(value: object) -> str:
    """A name is quoted where YAML would read it as something else."""
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(_flow, value))}]"
    if isinstance(value, str):
        is_plain = value.replace("/", "_").isidentifier() and value.isascii()
        if is_plain and value.lower() not in ("yes", "no", "on", "off", "true", "false", "null"):
            return value
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value, ensure_ascii=False)
