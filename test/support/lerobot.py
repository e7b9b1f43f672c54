"""Checkpoints as LeRobot saves them, and its outputs for them."""

import shutil
from functools import cache

import numpy as np
from safetensors.torch import save_file

from support.groot import QWEN, copy_descriptions, edit_json, seeded_tensors
from support.paths import ORACLE

FLAT, GROUPED, N15 = "hub_abs", "hub_rel", "n15"
INSTRUCTION = "Pick up the cube."
_EAGLE = "backbone.eagle_model.language_model"
_TIED = {  # of each pair, LeRobot stores the second
    "n15": (f"{_EAGLE}.model.embed_tokens.weight", f"{_EAGLE}.lm_head.weight"),
    "n17": ("backbone.model.model.language_model.embed_tokens.weight", "backbone.model.lm_head.weight"),
}


@cache
def _tensors(version):
    table, head = _TIED[version]
    return {
        f"_groot_model.{head if name == table else name}": it.float() for name, it in seeded_tensors(version).items()
    }


def write_lerobot(name, folder, weights=True):
    version = "n15" if name == N15 else "n17"
    copy_descriptions(ORACLE / f"groot/{version}/checkpoint", folder)
    (folder / "config.json").rename(folder / "base_config.json")
    for nvidias in ("processor_config.json", "statistics.json", "embodiment_id.json", "experiment_cfg/metadata.json"):
        (folder / nvidias).unlink(missing_ok=True)
    shutil.copytree(ORACLE / "lerobot" / name, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.npz"))
    if weights:
        save_file(_tensors(version), folder / "model.safetensors")
    return folder


def edit_step(folder, word, **settings):
    """Of the steps whose names have this word."""

    def change(pipeline):
        for step in pipeline["steps"]:
            if word in step["registry_name"]:
                step["config"].update(settings)

    for path in folder.glob("policy_*.json"):
        edit_json(path, change)


class Case:
    def __init__(self, name):
        self.arrays = arrays = dict(np.load(ORACLE / "lerobot" / name / "case.npz"))
        self.video = {camera: arrays[camera][None] for camera in ("front", "wrist")}
        self.vector, self.noise, self.action = arrays["state"][None], arrays["noise"], arrays["action"]

    def state(self, embodiment):
        ends = np.cumsum([key.width for key in embodiment.state.values()])
        return dict(zip(embodiment.state, np.split(self.vector, ends[:-1], axis=1), strict=True))

    def use_own_tokens(self, policy):
        """Where Qwen's tokenizer is not at hand."""
        if not QWEN.exists():
            policy._token_ids = lambda instruction: tuple(self.arrays["input_ids"].tolist())

    def assert_matches(self, embodiment, actions):
        ranges = np.hstack([key.high - key.low for key in embodiment.actions.values()])
        joined = np.hstack([actions[name] for name in embodiment.actions])
        assert joined.shape == self.action.shape
        assert (abs(joined - self.action) <= 1e-4 * ranges).all()
