import json

import numpy as np
import pytest

from tt_policy_nodes.cli.main import main
from tt_policy_nodes.files import model_folder
from tt_policy_nodes.policy import Checkpoint, register, registry
from tt_policy_nodes.policy.embodiment import ActionKey, Embodiment


class Scripted:
    """A kind of policy that commands the state plus `offset`, and keeps what each call was given."""

    def __init__(self, folder):
        self.folder, self.calls = folder, []
        keys = {name: ActionKey(width, np.zeros(width), np.ones(width)) for name, width in (("arm", 5), ("grip", 1))}
        self.embodiment = Embodiment("test", ("front",), (0,), (0,), 6, keys, keys)
        self.offset = lambda call: 0

    def load(self, device):
        self.device = device
        return self

    def reset(self, seed=None):
        self.seed = seed

    def check_instruction(self, instruction):
        pass

    def act(self, video, state, instruction, **options):
        reds = video["front"][..., 0].mean(axis=(1, 2)).tolist()
        call = {"reds": reds, "state": state, "instruction": instruction, "seed": self.seed, **options}
        self.calls.append(call | {"precision": self.device.precision})
        now = np.concatenate([values[-1] for values in state.values()])
        chunk = np.zeros((self.embodiment.rows, 6)) + now + self.offset(self.calls[-1])
        return {name: chunk[:, columns] for name, _, columns in self.embodiment.action_columns()}


@pytest.fixture
def policy(tmp_path, monkeypatch):
    policy = Scripted(tmp_path / "checkpoint")

    class Kind(Checkpoint):
        name, title, tags = "scripted", "Scripted", ("test",)

        def __init__(self, source):
            self.folder = model_folder(source, [])

        def embodiment(self, tag, data_config=None):
            return policy.embodiment

        def load(self, device, **settings):
            return policy.load(device)

    monkeypatch.setattr(registry, "_kinds", dict(registry._kinds))
    register("scripted", Kind)
    policy.folder.mkdir()
    (policy.folder / "config.json").write_text('{"model_type": "scripted"}')
    return policy


@pytest.fixture
def run(tmp_path):
    """Runs the command, and gives its exit status and the dataset's entry in its JSON."""

    def run(checkpoint, dataset, *words):
        path, workers = tmp_path / "out.json", [] if "--workers" in words else ["--workers", "0"]
        status = main(
            ["eval", *map(str, (checkpoint, dataset, "--backend", "torch", "--json", path, *workers, *words))]
        )
        return status, json.loads(path.read_text())["datasets"][0] if path.exists() else None

    return run
