import os
import subprocess
import sys

import pytest

from support.paths import ROOT
from tt_policy_nodes.errors import CheckpointError
from tt_policy_nodes.groot.checkpoint.config import VERSIONS
from tt_policy_nodes.policy import load_policy, open_checkpoint, registry

PLUGIN = """
from tt_policy_nodes.policy import Checkpoint
from tt_policy_nodes.policy.embodiment import Embodiment

class Still(Checkpoint):
    name, title, tags = "still", "Still", ("lamp",)
    def __init__(self, source): self.folder = source
    def embodiment(self, tag, data_config=None): return Embodiment("lamp", ("eye",), (0,), (0,), 1, {}, {})
    def load(self, device, **settings): raise NotImplementedError
"""


def install(folder, target):
    """A distribution with one entry point, and a checkpoint of its kind."""
    (info := folder / "still-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: still\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[tt_policy_nodes.policies]\nstill = {target}\n")
    (folder / "still.py").write_text(PLUGIN)
    (folder / "config.json").write_text('{"model_type": "still"}')


def test_an_entry_point_reaches_another_process_which_imports_neither_groot_nor_torch(tmp_path):
    install(tmp_path, "still:Still")
    words = [sys.executable, "-X", "importtime", "-m", "tt_policy_nodes", "init", ".", "--no-robot"]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    child = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
    assert child.stdout.startswith("Still in .\n") and "embodiment: lamp" in (tmp_path / "robot.yaml").read_text()
    imported = {line.rpartition("|")[2].strip() for line in child.stderr.splitlines()}
    assert "tt_policy_nodes.policy.registry" in imported
    assert not [name for name in imported if name.startswith(("torch", "tt_policy_nodes.groot"))]


@pytest.mark.parametrize("target", ["no_such_module:Still", "json:Still"])
def test_a_kind_that_cannot_be_imported_is_named(tmp_path, monkeypatch, target):
    install(tmp_path, target)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(CheckpointError, match=f"config.json needs {target}, which cannot be imported"):
        open_checkpoint(tmp_path)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (None, "config.json is missing"),
        ('{"model_type": "Gr', "config.json is not valid JSON"),
        ('{"model_type": "pi0"}', "model_type is 'pi0', not one of gr00t_n1_5, Gr00tN1d6, Gr00tN1d7"),
        ('{"model_type": []}', r"model_type is \[\], not one of"),
        ("{}", "model_type is None, not one of"),
        ('{"model_type": "Gr00tN1d7"}', "config.json lacks action_horizon"),
    ],
)
def test_a_folder_of_no_known_kind_is_refused(tmp_path, config, message):
    if config:
        (tmp_path / "config.json").write_text(config)
    with pytest.raises(CheckpointError, match=message):
        load_policy(tmp_path, None)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(CheckpointError, match="nothing does not exist"):
        open_checkpoint(tmp_path / "nothing")


def test_every_release_of_groot_is_registered():
    assert list(registry._kinds) == [*VERSIONS, "groot"]  # the last is LeRobot's
