"""GR00T checkpoints filled with seeded weights, and the oracle's cases."""

import json
import shutil
from dataclasses import replace

import numpy as np
import torch
from safetensors.torch import save_file

from support.paths import ORACLE, SHARED, oracle
from support.seeded_weights import seeded_tensor, seeded_weights
from support.untrained import write_byte_tokenizer
from tt_policy_nodes.groot import GrootPolicy

CASES = ["n15/gr1", "n15/so101", "n16/gr1", "n16/so101", "n17/so101", "n17/droid"]
QWEN = SHARED / "oracle/groot/tokenizer"


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def copy_descriptions(source, folder):
    """Without Qwen's tokenizer at hand the checkpoint gets one of its own, and cases are run from their token ids."""
    shutil.copytree(source, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    if QWEN.exists():
        for name in ("vocab.json", "merges.txt"):
            (folder / name).symlink_to(QWEN / name)
    else:
        write_byte_tokenizer(folder)
        edit_json(folder / "backbone_config.json", lambda config: config.update(im_start_token_id=151644))


def seeded_tensors(version, perturbed=False):
    """The seeded values are exact in bfloat16, which hides the rounding of weights. Perturbed ones are not."""
    tensors = {}
    for name, entry in json.loads((ORACLE / f"groot/{version}/manifest.json").read_text()).items():
        if not name.endswith("lm_head.weight"):
            values = torch.from_numpy(seeded_tensor(name, entry["shape"], entry["mean"], entry["std"], 0))
            noise = seeded_tensor(name, entry["shape"], 0.0, entry["std"] / 100, 1) if perturbed else None
            tensors[name] = values.bfloat16() if noise is None else values + torch.from_numpy(noise)
    return tensors


def write_tiny(version, folder, perturbed=False):
    copy_descriptions(ORACLE / f"groot/{version}/checkpoint", folder)
    save_file(seeded_tensors(version, perturbed), folder / "model.safetensors")
    return folder


def write_full_size(version, folder):
    """Every tensor at its real shape and all zero, in a sparse file. It serves where no values are computed."""
    copy_descriptions(ORACLE / f"groot/{version}/full", folder)
    header, end = {}, 0
    for name, entry in json.loads((folder / "manifest.json").read_text()).items():
        start, end = end, end + 2 * int(np.prod(entry["shape"]))
        header[name] = {"dtype": "BF16", "shape": entry["shape"], "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + end)
    return folder


def write_full_seeded(version, folder):
    """Up to 7 GB, with the weights that NVIDIA's full-size outputs were made with."""
    copy_descriptions(ORACLE / f"groot/{version}/full", folder)
    seeded = seeded_weights(folder / "manifest.json", 0)
    save_file({name: torch.from_numpy(values).bfloat16() for name, values in seeded}, folder / "model.safetensors")
    return folder


class Case:
    def __init__(self, name):
        self.version, own = name.split("/")
        self.arrays = dict(np.load(oracle(f"groot/{self.version}/case_{own}.npz")))
        self.video, self.state, self.actions = (self._under(prefix) for prefix in ("video.", "state.", "action."))
        self.instruction, self.noise = str(self["instruction"]), self["noise"]

    def __getitem__(self, name):
        return self.arrays[name]

    def _under(self, prefix):
        return {name.removeprefix(prefix): values for name, values in self.arrays.items() if name.startswith(prefix)}

    def load(self, folder, device, **settings):
        sizes = {name: (clip.shape[2], clip.shape[1]) for name, clip in self.video.items()}
        if "data_config" in self.arrays:
            settings.setdefault("data_config", str(self["data_config"]))
        return GrootPolicy.load(folder, device, embodiment=str(self["embodiment"]), camera_sizes=sizes, **settings)

    def call(self, policy, start=None, freedom=None):
        """The network's call on the oracle's own token ids, pixels and state."""
        network, start = policy._network, self.noise if start is None else start
        prompt = network.prompt_inputs(self["input_ids"].tolist())
        freedom = np.ones(len(start)) if freedom is None else freedom
        return network.call(prompt, list(self["resized_images"]), self["normalized_state"], start, freedom)

    def sample(self, policy, **arguments):
        return run(policy, self.call(policy, **arguments))["actions"][: len(self.noise)].numpy()


def run(policy, call, **changes):
    return policy._device.run("groot", policy._network, replace(call, **changes))
