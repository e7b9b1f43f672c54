"""In these datasets every joint rises by 1 in each row, and the action leads the state by 2."""

import shutil
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

from support.cluster import own_ray_files
from support.datasets import JOINTS, TASKS, level_of, state_of, write_dataset
from support.lerobot import FLAT, write_lerobot
from support.paths import shared
from tt_policy_nodes.demo.arm_world import ArmWorld
from tt_policy_nodes.demo.episode import run_episode
from tt_policy_nodes.evaluation.plan import Plan, Settings
from tt_policy_nodes.evaluation.result import Evaluation
from tt_policy_nodes.policy import open_checkpoint
from tt_policy_nodes.policy.embodiment import ActionKey

LENGTHS = 12, 9, 7
ROWS = np.arange(6)[:, None]
PERFECT = ROWS + 2


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("set"), lengths=LENGTHS, dtype="image", size=(16, 16))


def test_errors_are_nvidias_by_key_joint_and_row(policy, dataset, run):
    policy.offset = lambda call: PERFECT + ROWS * [1, 0, 0, 0, 0, -3]
    status, result = run(policy.folder, dataset, "--stride", 4, "--steps", 10, "--no-baselines")
    assert (status, len(policy.calls), list(result["errors"])) == (0, 3 + 3 + 2, ["model", "still"])
    played = [np.arange(length) % 4 for length in (10, 9, 7)]  # the row of its chunk, for each of an episode's
    mse, mae = (np.mean([(rows**power).mean() for rows in played]) for power in (2, 1))
    model = result["errors"]["model"]
    assert (model["mse"], model["mae"], model["largest"]) == pytest.approx((10 * mse / 6, 4 * mae / 6, 9))
    assert (model["keys"]["grip"]["mse"], model["keys"]["arm"]["mae"]) == pytest.approx((9 * mse, mae / 5))
    joints = {name: it["mae"] for name, it in model["keys"]["arm"]["joints"].items()}
    assert joints == pytest.approx(dict(zip(JOINTS, [mae, 0, 0, 0, 0], strict=False)))
    assert [(row["frame"], row["mae"]) for row in model["keys"]["grip"]["rows"]] == [(n, 3 * n) for n in range(6)]
    assert [row["mae"] for row in result["errors"]["still"]["rows"]] == [2, 3, 4, 5, 6, 7]
    assert [(it["rows"], it["errors"]["still"]["mae"]) for it in result["episodes"]] == [
        (len(rows), pytest.approx(rows.mean() + 2)) for rows in played
    ]
    assert Evaluation.from_json(result).to_json() == result
    assert run(policy.folder, dataset, "--keys", "grip", "--stride", 4, "--steps", 10)[1]["errors"]["model"][
        "mse"
    ] == pytest.approx(9 * mse)


def test_each_baseline_changes_one_input_and_keeps_the_noise(policy, dataset, run, capsys):
    policy.offset = lambda call: PERFECT + 1 + 2 * (call["reds"] == [0])
    errors = run(policy.folder, dataset, "--episodes", 1)[1]["errors"]
    for row, (own, black, other) in ((0, policy.calls[:3]), (6, policy.calls[3:])):
        assert [it["reds"] for it in (own, black, other)] == [[level_of(1, row)], [0], [level_of(1, row)]]
        assert [it["instruction"] for it in (own, black, other)] == [TASKS[1], TASKS[1], TASKS[0]]
        assert own["seed"] == black["seed"] == other["seed"]
    assert [errors[name]["mse"] for name in ("model", "black_frames", "other_instruction")] == [1, 9, 1]
    text = capsys.readouterr().out
    assert "9 times the model's MSE, and worse in 1 of 1" in text
    assert "hardly uses its instruction" in text and "hardly uses its cameras" not in text


def test_the_other_instruction_is_never_the_same_words(policy, run, tmp_path):
    tasks = "Pick up the cube.", "valid", "pick up the cube"
    folder = write_dataset(tmp_path / "set", lengths=[2], dtype="image", tasks=tasks)
    assert "has one instruction" in run(policy.folder, folder)[1]["notes"][-1]
    run(policy.folder, folder, "--other-instruction", "dance")
    assert [call["instruction"] for call in policy.calls[2::3]] == ["open the window", "dance"]


def test_the_noise_depends_on_the_seed_and_the_place_alone(policy, dataset, run):
    def seeds(*words):
        policy.calls.clear()
        run(policy.folder, dataset, "--no-baselines", "--fresh", *words)
        return [call["seed"] for call in policy.calls]

    first = seeds()
    assert len(set(first)) == 6
    assert seeds("--episodes", "2,1-1") == first[2:]
    assert not set(seeds("--seed", 1)) & set(first)


def test_a_history_repeats_the_first_row_and_shows_no_future(policy, dataset, run):
    policy.embodiment = replace(policy.embodiment, video_history=(-5, 0), state_history=(-1, 0))
    run(policy.folder, dataset, "--episodes", 0, "--stride", 3, "--no-baselines")
    for call, row in zip(policy.calls, (0, 3, 6, 9), strict=True):
        assert call["reds"] == [level_of(0, max(row - 5, 0)), level_of(0, row)]
        np.testing.assert_array_equal(call["state"]["arm"], state_of(0, 12)[[max(row - 1, 0), row], :5])


def test_rows_are_compared_at_the_frames_at_which_they_are_due(policy, dataset, run):
    frames = (-1, 1, 2, 4, 6, 8)
    policy.embodiment = replace(policy.embodiment, action_frames=frames)
    policy.offset = lambda call: np.array(frames)[:, None] + 2
    model = run(policy.folder, dataset, "--no-baselines")[1]["errors"]["model"]
    assert [(row["frame"], row["largest"]) for row in model["rows"]] == [(frame, 0) for frame in frames]


def test_staying_still_is_no_step_and_without_a_state_the_last_command(policy, run, tmp_path):
    folder = write_dataset(tmp_path / "set", lengths=[12], dtype="image", names=["motor"] * 6)
    arm, grip = policy.embodiment.actions.values()
    policy.embodiment = replace(policy.embodiment, actions={"arm": replace(arm, steps=True), "hand": grip})
    result = run(policy.folder, folder, "--stride", 1)[1]
    still = result["errors"]["still"]["keys"]
    assert (still["arm"]["joints"]["arm[0]"]["mae"], still["hand"]["mae"]) == pytest.approx((7.5, 11 / 12))
    assert all(call["add_steps"] is False for call in policy.calls)
    assert any("'hand', so staying still repeats" in note for note in result["notes"])


def test_a_second_precision_gets_the_same_inputs_and_noise(policy, dataset, run):
    policy.offset = lambda call: PERFECT + call["seed"] % 7 + (call["precision"] == "fast") * np.eye(6)[5] / 4
    status, result = run(policy.folder, dataset, "--against", "fast", "--limit", "arm.largest_difference=0")
    assert [call["precision"] for call in policy.calls] == ["accurate"] * 18 + ["fast"] * 6
    difference = result["errors"]["difference"]
    assert (status, difference["largest"], difference["mae"]) == (0, 0.25, pytest.approx(0.25 / 6))
    assert result["errors"]["against"]["mae"] == pytest.approx(result["errors"]["model"]["mae"] + 0.25 / 6)
    assert "cannot differ" in run(policy.folder, dataset, "--against", "float32")[1]["notes"][-1]


def test_a_limit_decides_the_exit_status_and_a_second_run_calls_no_model(policy, dataset, run, tmp_path, capsys):
    policy.offset = lambda call: PERFECT + 2
    assert run(policy.folder, dataset, "--limit", "mse=4", "--limit", "Grip.MAE=2", "--limit", "vs_still=1")[0] == 0
    policy.calls.clear()
    (tmp_path / "limits.yaml").write_text("mse: 3.9\nvs_black_frames: 0.9\nmae: 0\n")
    words = "--limits", tmp_path / "limits.yaml", "--limit", "mae=none", "--junit", tmp_path / "junit.xml"
    status, result = run(policy.folder, dataset, *words)
    assert (status, result["passed"], policy.calls) == (1, False, [])
    assert "FAIL mse is 4, and the limit is 3.9" in capsys.readouterr().out
    assert len(ElementTree.parse(tmp_path / "junit.xml").findall(".//failure")) == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--episodes", "1-99999999999"], "has no episode 3. It has 3, from 0 to 2"),
        (["--stride", 7], "from 1 to 6"),
        (["--steps", 0], "at least 1"),
        (["--keys", "gripp"], "Did you mean 'grip'"),
        (["--camera", "front=top"], "has no camera 'top'"),
        (["--limit", "msr=1"], "Did you mean 'mse'"),
        (["--limit", "mse=nan"], "must be a number"),
        (["--limit", "mean_difference=1"], "--against"),
        (["--limit", "vs_black_frames=1", "--no-baselines"], "needs that baseline"),
        (["--against", "torch"], "as the first run is"),
        (["--against", "ttnn:float32"], "cannot compute in float32"),
        (["--against", "mock"], "computes no values"),
    ],
)
def test_a_mistake_is_refused_before_any_call_and_withdraws_an_earlier_pass(
    policy, dataset, run, tmp_path, capsys, words, message
):
    (tmp_path / "out.json").write_text('{"datasets": [{"passed": true}]}')
    status, result = run(policy.folder, dataset, *words)
    assert (status, result["passed"], policy.calls) == (2, False, [])
    assert message in capsys.readouterr().err


def test_only_an_earlier_verdict_is_replaced(policy, dataset, run, tmp_path, capsys):
    words = policy.folder, dataset, "--episodes", 0, "--junit", tmp_path / "out.xml", "--report"
    (tmp_path / "out.xml").touch()
    (statistics := policy.folder / "statistics.json").write_text("{}")
    assert run(*words[:-1])[0] == 0
    status, result = run(*words, statistics)
    assert (status, result["passed"], statistics.read_text()) == (2, False, "{}")
    assert f"{statistics} holds no earlier verdict" in capsys.readouterr().err
    assert "<failure" in (tmp_path / "out.xml").read_text()


def test_the_fine_tuned_embodiment_is_the_default_and_a_data_config_may_be_a_file(
    policy, dataset, run, tmp_path, monkeypatch
):
    kind, asked = type(open_checkpoint(policy.folder)), []
    monkeypatch.setattr(kind, "tags", ("gr1", "new_embodiment"))
    monkeypatch.setattr(kind, "embodiment", lambda self, *given: asked.append(given) or policy.embodiment)
    (file := tmp_path / "keys.yaml").write_text("cameras: [front]")
    assert run(policy.folder, dataset, "--episodes", 0, "--data-config", file)[0] == 0
    assert asked[0] == asked[-1] == ("new_embodiment", {"cameras": ["front"]})


def test_a_flat_vector_of_steps_is_noted_as_too_easy_a_baseline(policy, dataset):
    state, action = (
        ActionKey(6, np.full(6, -90), np.full(6, 90)),
        ActionKey(6, -np.ones(6), np.ones(6), reference="state"),
    )
    policy.embodiment = replace(policy.embodiment, state={"state": state}, actions={"action": action}, is_vector=True)
    assert any("too easy" in note for note in Plan(Settings(str(policy.folder), str(dataset))).notes())


def test_a_damaged_episode_fails_alone_and_is_named(policy, dataset, run, tmp_path, capsys):
    folder = shutil.copytree(dataset, tmp_path / "set")
    (damaged := folder / "data/chunk-000/file-001.parquet").write_text("damaged")
    status, result = run(policy.folder, folder, "--against", "fast")
    assert (status, [each["episode"] for each in result["episodes"]]) == (1, [0, 1])
    assert [str(damaged) in problem for problem in result["problems"]] == [True]
    damaged.unlink()
    assert run(policy.folder, folder, "--episodes", 2)[0] == 2
    assert f"{damaged} is missing" in capsys.readouterr().err
    policy.offset = lambda call: np.nan
    assert "not finite" in run(policy.folder, folder, "--fresh")[1]["problems"][0]


def test_an_interrupted_run_keeps_what_is_done_and_the_next_goes_on(policy, dataset, run):
    def interrupt(call):
        if len(policy.calls) == 3:
            raise KeyboardInterrupt
        return 0

    policy.offset = interrupt
    status, result = run(policy.folder, dataset, "--no-baselines")
    assert (status, len(result["episodes"]), result["problems"]) == (
        130,
        1,
        ["The run ended with 2 of 3 episodes left."],
    )
    assert run(policy.folder, dataset, "--no-baselines")[0] == 0
    assert len(policy.calls) == 3 + 4


def test_progress_is_told_within_an_episode(policy, dataset, run, monkeypatch, caplog):
    monkeypatch.setattr("tt_policy_nodes.fleet.progress._LOG_PERIOD", 0)
    run(policy.folder, dataset, "--episodes", 0, 1)
    assert "2 episode(s) take 12 calls of the model." in caplog.messages
    assert "1 of 2 episodes done, and 75% of the work." in caplog.messages


def test_the_report_has_its_plots_and_a_datasets_text_stays_text(policy, run, tmp_path, capsys):
    name = "<script>$\\frac{$\x1b[2J\nPASS"
    folder = write_dataset(tmp_path / "set", lengths=[7], dtype="image", names=[name, *JOINTS[1:]])
    policy.embodiment = replace(
        policy.embodiment,
        actions={"first": policy.embodiment.actions["grip"], "rest": policy.embodiment.actions["arm"]},
    )
    run(policy.folder, folder, "--keys", "first", "--report", tmp_path / "report.html")
    page, text = (tmp_path / "report.html").read_text(), capsys.readouterr().out
    assert (page.count("data:image/png"), page.count("data:image/jpeg")) == (3, 1)
    assert "&lt;script&gt;" in page and "<script>" not in page
    assert "\x1b" not in text and "\nPASS" not in text


def test_lerobots_checkpoint_runs_on_lerobots_dataset(run, tmp_path):
    dataset = shared("data/lerobot/written_by_lerobot_0.6.1")
    status, result = run(write_lerobot(FLAT, tmp_path / "flat"), dataset, "--episodes", 1, "--steps", 16)
    assert (status, result["notes"], list(result["errors"]["model"]["keys"]["action"]["joints"])) == (0, [], JOINTS)
    positions = 40 * np.sin(np.arange(18)[:, None] / 17 + 1 + np.arange(6))
    assert result["errors"]["still"]["mse"] == pytest.approx(np.square(positions[2:] - positions[0]).mean(), rel=1e-5)
    assert len({errors["mse"] for errors in result["errors"].values()}) == 4


def test_the_demos_model_beats_every_baseline_on_a_run_that_the_node_recorded(run, tmp_path):
    world = run_episode(ArmWorld, 0, parameters={"record": str(tmp_path / "runs")})
    other = world.instruction.replace(world.task.colour, "green" if world.task.colour == "red" else "red")
    limits = [f"--limit=vs_{name}=0.5" for name in ("still", "black_frames", "other_instruction")]
    status, result = run(ArmWorld.MODEL, tmp_path / "runs", "--other-instruction", other, *limits)
    assert (status, result["notes"], [check["passed"] for check in result["checks"]]) == (0, [], [True] * 3)


@pytest.mark.cluster
def test_workers_on_ray_give_the_numbers_of_one_process(run, tmp_path):
    folder = write_dataset(tmp_path / "set", lengths=LENGTHS)
    words = ArmWorld.MODEL, folder, "--threads", 1, "--fresh", "--against", "fast"
    with own_ray_files():
        assert run(*words, "--workers", 2) == run(*words)
