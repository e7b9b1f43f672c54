import pytest
import yaml

from support.paths import ORACLE, shared
from support.untrained import write_groot
from tt_policy_nodes.cli.main import main
from tt_policy_nodes.control.groups import action_groups
from tt_policy_nodes.control.robot_file import load_robot, parse_robot
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.groot.checkpoint.config import read_config
from tt_policy_nodes.groot.inputs.tokenizer import find_tokenizer
from tt_policy_nodes.policy.registry import read_embodiment


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TT_POLICY_CACHE", str(tmp_path / "cache"))


def filled_in(path, embodiment):
    content = yaml.safe_load(path.read_text()) | {"fps": 30}
    for name, camera in content["cameras"].items():
        camera.update(topic=f"/{name}", size=camera["size"] or [640, 480])
    for name, state in content["state"].items():
        joints = [f"{name}_{index}" for index in range(embodiment.state[name].width)]
        assert state.get("pose") is None  # DROID's rotation has a form of its own, which the checkpoint does not tell
        pose = {"topic": f"/{name}", "pose": "xyz_rot6d_droid"}
        state.update(pose if "pose" in state else {"joints": joints, "unit": "radians"})
    return parse_robot(content)


@pytest.mark.parametrize(
    ("version", "tag", "data_config"),
    [
        ("n15", None, None),
        ("n15", "gr1", "fourier_gr1_arms_waist"),
        ("n16", "gr1", None),
        ("n17", "oxe_droid_relative_eef_relative_joint", None),
    ],
)
def test_the_file_is_refused_until_it_is_filled_in_and_then_fits(tmp_path, capsys, version, tag, data_config):
    folder = ORACLE / f"groot/{version}/full"
    options = {"--embodiment": tag, "--data-config": data_config, "--tokenizer": shared("oracle/groot/tokenizer")}
    assert (
        main(["init", str(folder), "--no-robot", *(f"{name}={value}" for name, value in options.items() if value)]) == 0
    )
    listing = capsys.readouterr().out
    assert "cameras: front, wrist" in listing and "state single_arm: 5 value(s), in training -" in listing
    with pytest.raises(ConfigError, match="empty"):
        load_robot(tmp_path / "robot.yaml")
    embodiment = read_embodiment(
        folder, tag or "new_embodiment", data_config or ("so100_dualcam" if version == "n15" else None)
    )
    robot = filled_in(tmp_path / "robot.yaml", embodiment)
    assert [group.name for group in action_groups(robot, embodiment)] == list(embodiment.actions)
    assert (robot.embodiment, robot.data_config) == (embodiment.tag, data_config)
    assert find_tokenizer(None, folder, read_config(folder)).folder == tmp_path / "cache/tokenizer"


def test_an_existing_file_is_kept(tmp_path, capsys):
    write_groot(tmp_path / "groot")
    assert main(["init", "groot", "--no-robot"]) == 0
    (tmp_path / "robot.yaml").write_text("mine")
    assert main(["init", "groot"]) == 2
    assert "robot.yaml exists" in capsys.readouterr().err and (tmp_path / "robot.yaml").read_text() == "mine"
    assert not (tmp_path / "cache").exists()  # a checkpoint's own small tokenizer must not pass for Qwen's later
