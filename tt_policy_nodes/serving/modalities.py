"""The answer to `get_modality_config`. Clients pass each body's fields to a constructor, so it has no others."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

from tt_policy_nodes.policy.embodiment import Embodiment

_USUAL_LANGUAGE_KEY = "annotation.human.task_description"
_MARKERS = {"__ModalityConfig_class__": True, "__ModalityConfig__": True}  # each client looks for one of them


def language_key(embodiment: Embodiment) -> str:
    return embodiment.language_key or _USUAL_LANGUAGE_KEY


def modality_configs(
    embodiment: Embodiment, recorded: Mapping[str, Mapping[str, Any]], for_n15: bool
) -> dict[str, Any]:
    """`recorded` is what the checkpoint has in NVIDIA's form. N1.5's client reads JSON text, and later ones a map."""

    def body(modality: str, frames: Iterable[int], keys: Iterable[str]) -> Any:
        if for_n15:
            prefix = "" if modality == "language" else f"{modality}."
            return json.dumps({"delta_indices": list(frames), "modality_keys": [prefix + key for key in keys]})
        return {
            "delta_indices": list(frames),
            "modality_keys": list(keys),
            "sin_cos_embedding_keys": None,
            "mean_std_embedding_keys": None,
            "action_configs": _action_configs(embodiment) if modality == "action" else None,
            **recorded.get(modality, {}),
        }

    parts: dict[str, tuple[Iterable[int], Iterable[str]]] = {
        "video": (embodiment.video_history, embodiment.cameras),
        "state": (embodiment.state_history, embodiment.state),
        "action": (embodiment.action_frames or range(embodiment.rows), embodiment.actions),
        "language": ([0], [language_key(embodiment)]),
    }
    return {modality: {**_MARKERS, "as_json": body(modality, *part)} for modality, part in parts.items()}


def _action_configs(embodiment: Embodiment) -> list[dict[str, Any]]:
    return [
        {
            "rep": "RELATIVE" if key.relative else "DELTA" if key.steps else "ABSOLUTE",
            "type": "EEF" if key.pose_format else "NON_EEF",
            "format": (key.pose_format or "default").upper(),
            "state_key": key.reference if key.relative and key.reference != name else None,
        }
        for name, key in embodiment.actions.items()
    ]
