"""Episodes with the real node, MuJoCo's physics and its pictures."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support.bags import read_bag
from support.gantry import ROBOT, TASK, ScriptedCheckpoint, changed, gantry, write_gantry
from tt_policy_nodes.cli.main import main
from tt_policy_nodes.demo.world import MODELS
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.messages.codec import duration, make, nanoseconds
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.messages.images import COMPRESSED_IMAGE, to_rgb
from tt_policy_nodes.resources import data_folder
from tt_policy_nodes.sim import opengl
from tt_policy_nodes.sim.result import EpisodeResult, SimResult
from tt_policy_nodes.sim.scene import Scene
from tt_policy_nodes.sim.simulator import Simulator

EXAMPLE = data_folder("config") / "sim"


def command(folder, *more, **files):
    checkpoint, robot, model = write_gantry(folder, **files)
    words = ["--checkpoint", checkpoint, "--robot", robot, "--model", model, "-o", folder / "out", *more]
    return main(["sim", "--backend", "torch", "--films", "0", *map(str, words)])


def test_the_demos_arm_reaches_its_blocks_and_a_seed_gives_the_same_bag_alone(tmp_path, capsys):
    words = ["--episodes", "2", "--films", "1", "--limit", "success_rate=1", "--json", str(tmp_path / "verdict.json")]
    assert main(["sim", "--backend", "torch", "-o", str(tmp_path / "out"), *words]) == 0
    assert "2 of 2 episodes succeeded: 100 %, with a 95 % interval of 34 to 100 %." in capsys.readouterr().out
    (run,) = json.loads((tmp_path / "verdict.json").read_text())["runs"]
    assert [each["instruction"] for each in run["episodes"]] == ["reach the red block", "reach the green block"]
    assert SimResult.from_json(run).to_json() == run | {"interval": tuple(run["interval"])}
    with Image.open(tmp_path / "out/seed-0/film.gif") as film:
        assert film.n_frames > 15
    page = (tmp_path / "out/report.html").read_text()
    assert (page.count("data:image/gif"), page.count("data:image/png")) == (1, 1)

    scene = Scene(MODELS / "arm", EXAMPLE / "robot.yaml", EXAMPLE / "scene.xml", ros_args=["-p", "backend:=torch"])
    with Simulator(scene, films=0) as simulator:
        simulator.run([1], tmp_path / "again")
    first, second = (tmp_path / name / "seed-1/bag/bag.mcap" for name in ("out", "again"))
    assert first.read_bytes() == second.read_bytes()


def test_a_urdf_with_three_controllers_lifts_a_cube_as_the_users_function_judges(tmp_path, monkeypatch, capsys):
    def pick(state):
        if state["gripper"] < 0.03:
            return {"arm": 0.05, "lift": 0.0, "gripper": 0.0}
        is_above, is_down = abs(state["arm"] - 0.05) < 0.005, state["lift"] < -0.085
        return {"arm": 0.05, "lift": -0.095 if is_above else 0.0, "gripper": 0.0 if is_down else 0.04}

    monkeypatch.setattr(ScriptedCheckpoint, "script", pick)
    (tmp_path / "judge.py").write_text(
        "def lifted(model, data, instruction):\n    return data.body(instruction.split()[-1]).xpos[2] > 0.1\n"
    )
    task = changed(TASK, bodies={"cube": {"x": 0.05}}, time_limit=8)
    words = ["--judge", f"{tmp_path}/judge.py:lifted", "--episodes", 1, "--limit", "holds=0"]
    assert command(tmp_path, *words, "--ros-args", "-p", "join:=stop_and_go", task=task) == 0
    assert "1 of 1 episodes succeeded" in capsys.readouterr().out
    topics = read_bag(tmp_path / "out/seed-0/bag")
    assert {"/gripper/command/_action/goal", "/travel/controller_state", "/lift/controller_state"} <= topics.keys()


def test_only_the_frames_that_are_used_are_drawn_and_that_changes_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr(ScriptedCheckpoint, "video_history", (-4, 0))
    monkeypatch.setattr(ScriptedCheckpoint, "script", lambda state: {"arm": 0.1})
    robot = changed(ROBOT, fps=30, cameras={"side": {"topic": "/side/compressed", "size": [48, 32]}})
    scene = gantry(tmp_path, robot, changed(TASK, cameras={"side": TASK["cameras"]["front"]}))
    bags, drawn = [], []
    for all_frames in (False, True):
        with Simulator(scene, films=0, latency=0.03, all_frames=all_frames) as simulator:
            (episode,) = simulator.run([0], tmp_path / str(all_frames)).episodes
        bags.append(read_bag(Path(episode.folder, "bag")))
        drawn.append(simulator.renderer.frames)
    used, every = bags
    assert drawn[0] - len(used["/front"]) * 2 == drawn[1] - len(every["/front"]) * 2 == 3  # a warm-up, and two views
    assert len(used["/front"]) < len(every["/front"])
    for topic, size in (("/front", (24, 32, 3)), ("/side/compressed", (32, 48, 3))):
        frames = {time: to_rgb(message) for time, message in every[topic]}
        assert used[topic] and all(np.array_equal(to_rgb(message), frames[time]) for time, message in used[topic])
        first = frames[min(frames)]
        assert first.shape == size and first[size[0] // 2, size[1] // 2].argmax() == 0 and first[-1, 0].argmax() == 2
    assert repr(used["/joint_states"]) == repr(every["/joint_states"])
    time, chunk = used["/groot_policy/action_chunk"][0]
    assert time - nanoseconds(chunk.header.stamp) == nanoseconds(chunk.inference_time) == 30_000_000


def test_a_limit_that_is_not_kept_fails_and_users_text_stays_text(tmp_path, capsys):
    task = changed(TASK, goals={"near": ["hand", "cube"]}, time_limit=0.2)
    words = ["--episodes", 2, "--instruction", "<b>lift\x1b", "--junit", tmp_path / "verdict.xml"]
    assert command(tmp_path, *words, "--limit", "success_rate=0.5", task=task) == 1
    assert "FAIL success_rate: 0.00, at least 0.5" in (output := capsys.readouterr().out) and "\x1b" not in output
    assert 'failures="1"' in (tmp_path / "verdict.xml").read_text()
    assert "<b>" not in (page := (tmp_path / "out/report.html").read_text()) and "&lt;b&gt;lift" in page


@pytest.mark.parametrize(
    ("successes", "count", "interval"), [(19, 20, (0.764, 0.991)), (20, 20, (0.839, 1)), (0, 10, (0, 0.278))]
)
def test_the_interval_is_wilsons(successes, count, interval):
    result = SimResult("", [EpisodeResult(seed, "", seed < successes, "", 1.0) for seed in range(count)])
    assert result.interval == pytest.approx(interval, abs=1e-3)


def test_a_node_that_never_moves_says_why(tmp_path, capsys):
    robot = changed(ROBOT, actions={"lift": {"command_topic": "/lift", "min": 0.09, "max": 0.1}})
    assert command(tmp_path, "--latency", 2, robot=robot, task=changed(TASK, joints={"lift": -0.05})) == 2
    assert "sent no command" in (errors := capsys.readouterr().err) and "outside its limits" in errors


@pytest.mark.parametrize(
    ("words", "code", "error"),
    [
        (["--limit", "success_rate=0.9"], None, "needs a judge"),
        (["--limit", "success_rate=90"], "def judge(model, data): return True", "a share from 0 to 1"),
        (["--latency", "100"], None, "from 0 to 5 seconds"),
        (["--ros-args", "-p", "record:=dataset"], None, "Remove the parameter 'record'"),
        (["--speed", "0.5"], None, "--speed needs --live"),
        ([], "def judges(model, data): return True", "Did you mean 'judges'?"),
        ([], "def judge(model, data): return 0.3", "must return True or False"),
        ([], "def judge(model, data):\n    return data.body('cup')", "judge.py, line 2"),
        ([], "import absent_library", "ModuleNotFoundError"),
    ],
)
def test_wrong_options_and_judges_are_refused(tmp_path, capsys, words, code, error):
    (tmp_path / "judge.py").write_text(code or "")
    assert command(tmp_path, *words, *(["--judge", f"{tmp_path}/judge.py:judge"] if code else [])) == 2
    assert error in capsys.readouterr().err


def test_a_model_without_a_task_file_is_told_all_that_it_needs_at_once(tmp_path, capsys):
    checkpoint, robot, model = write_gantry(tmp_path)
    (tmp_path / "gantry.task.yaml").unlink()
    words = ["sim", "--checkpoint", checkpoint, "--robot", robot, "--model", model]

    assert main([*map(str, words)]) == 2

    errors = capsys.readouterr().err
    assert "no camera 'front'" in errors and "gantry.task.yaml" in errors and "two of: world, base, carriage" in errors


def test_a_run_says_first_that_nothing_judges_it_and_that_its_starts_are_alike(tmp_path, capsys):
    assert command(tmp_path, "--episodes", 2, "--time-limit", 0.1) == 0
    opening = capsys.readouterr().out.partition("DONE seed 0")[0]
    assert "Nothing judges" in opening and "starts alike" in opening
    assert not gantry(tmp_path, task=changed(TASK, bodies={"cube": {"x": [0, 0.1]}})).has_one_start


@pytest.mark.parametrize("option", ["--json", "--junit", "--report"])
def test_the_verdict_is_not_written_over_the_tasks_scene(tmp_path, capsys, option):
    assert command(tmp_path, option, scene := tmp_path / "table.xml") == 2
    assert "holds no earlier verdict" in capsys.readouterr().err and scene.read_text().startswith("<mujoco>")


def test_a_machine_that_cannot_draw_is_told_the_packages(monkeypatch):
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    monkeypatch.setattr(opengl, "_LIBRARIES", {"egl": "libabsent.so.1", "osmesa": "libm.so.6"})
    assert opengl.choose_backend() == "osmesa"
    monkeypatch.setenv("MUJOCO_GL", "egl")
    with pytest.raises(ConfigError, match=r"needs libabsent.so.1 .* libegl1, .* libosmesa6"):
        opengl.choose_backend()


def test_the_world_is_served_over_dds_and_can_be_reset(ros):
    domain = ros.environment["ROS_DOMAIN_ID"]
    words = [sys.executable, "-m", "tt_policy_nodes", "sim", "--live", "--domain", domain, "--plain"]
    child = ros.start("sh", "-c", 'trap "" INT; exec "$@"', "sh", *words)  # as a script's background job starts
    urdfs = ros.record("/robot_description", "std_msgs/msg/String", Qos(transient_local=True))
    joints = ros.record("/joint_states", "sensor_msgs/msg/JointState", Qos())
    frames = ros.record("/front/image_raw/compressed", COMPRESSED_IMAGE, Qos())
    instructions = ros.record("/groot_policy/instruction", "std_msgs/msg/String")
    ros.until(lambda: urdfs and joints and frames)
    assert to_rgb(frames[0]).shape == (168, 252, 3) and 'name="shoulder_pan"' in urdfs[0].data

    point = {"positions": [1.5, 0.2, 1.4, 1.5, 0.0], "time_from_start": duration(2e8)}
    trajectory = make("trajectory_msgs/msg/JointTrajectory", joint_names=joints[0].name[:5], points=[point])
    ros.until(
        lambda: joints[-1].position[0] > 1.2, lambda: ros.send("/arm_controller/joint_trajectory", trajectory), 0.3
    )
    ros.until(lambda: instructions, lambda: ros.send("/sim/reset", make("std_msgs/msg/Empty")), 0.5)
    ros.until(lambda: joints[-1].position[0] < 1)
    assert instructions[0].data == "reach the green block"
    assert child.stop() == 0 and f"export ROS_DOMAIN_ID={domain} " in child.output
