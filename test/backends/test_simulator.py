"""Whole networks on Tenstorrent's simulator, with real kernels and real traces. Each test prints its errors."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from support.card import on_simulator
from support.groot import Case, run, write_tiny
from support.paths import oracle
from support.planner_cases import ego_distance, read_case, write_seeded
from tt_policy_nodes.bench.workloads import made_up_scene
from tt_policy_nodes.demo.arm_world import ArmWorld
from tt_policy_nodes.demo.car_world import CarWorld
from tt_policy_nodes.demo.episode import run_episode
from tt_policy_nodes.device import DeviceManager
from tt_policy_nodes.groot import GrootPolicy
from tt_policy_nodes.planner import Bucket, DiffusionPlanner, Guidance

EMPTY, TYPICAL = Bucket(0, 12, 3, 0, 0, 0), Bucket(20, 60, 6, 2, 24, 0)
PLAN_METRES, STOCK_PLAN_METRES, FAST_PLAN_METRES = 0.12, 0.25, 0.6
ACTION_LIMITS = {"accurate": (0.03, 0.12), "fast": (0.06, 0.2)}  # RMS and largest, in normalised units


def check_actions(title, policy, got, wanted, precision="accurate"):
    error, robot = got - wanted, policy.embodiment
    parts = {"all": error, **{name: error[: robot.rows, columns] for name, _, columns in robot.action_columns()}}
    measured = {name: (np.sqrt((part**2).mean()), abs(part).max()) for name, part in parts.items()}
    print(
        f"\n{title}:", ", ".join(f"{name} {rms:.3f} RMS, {most:.3f} at most" for name, (rms, most) in measured.items())
    )
    assert (np.array(list(measured.values())) <= ACTION_LIMITS[precision]).all()


def check_plan(title, plan, prediction, limit=PLAN_METRES):
    print(f"\n{title}: the ego is within {ego_distance(plan, prediction):.3f} m", flush=True)
    assert ego_distance(plan, prediction) <= limit


def with_a_plan_at_each_border(device, sample, plan):
    """Both go through the device's own queue. Each border waits until a plan has been asked for."""
    backend_run, plans = device._backend.run, []

    def interrupted(call):
        stages = backend_run(call)
        while True:
            try:
                next(stages)
            except StopIteration as end:
                return end.value
            if call.graph.name.startswith("GR00T"):
                plans.append(pool.submit(plan))
                while not device._scheduler._urgent:
                    time.sleep(0.01)
            yield

    device._backend.run = interrupted
    with ThreadPoolExecutor() as pool:
        return sample(), [future.result() for future in plans]


@on_simulator
def test_both_models_share_one_device(tmp_path):
    case, folder = Case("n17/so101"), write_tiny("n17", tmp_path / "groot")
    mirrored = {name: clip[:, :, ::-1] for name, clip in case.video.items()}
    second = mirrored, {name: values / 2 for name, values in case.state.items()}, "wipe the table", -case.noise

    def act_on_second(policy):
        policy.act(*second)
        return policy._previous.normalized

    with DeviceManager("torch") as device:
        reference = case.load(folder, device)
        device.start()
        second_on_torch = act_on_second(reference)

    with DeviceManager("ttnn") as device:
        policy = case.load(folder, device)
        planner = DiffusionPlanner.load(write_seeded(tmp_path / "planner"), device, [EMPTY, TYPICAL], guidance=False)
        device.start()
        (empty, empty_oracle), (typical, typical_oracle) = read_case("empty"), read_case("typical")
        plan, actions = planner.plan(empty), case.sample(policy)
        check_plan("case_empty", plan, empty_oracle["prediction"])
        check_actions("N1.7 so101", policy, actions, case["normalized_actions"])
        state_features = run(policy, case.call(policy), stages=[], outputs=["fixed_rows"])["fixed_rows"][40:41]
        assert_allclose(state_features, case["state_features"], atol=0.02 * abs(case["state_features"]).max())
        typical_plan = planner.plan(typical)
        check_plan("case_typical", typical_plan, typical_oracle["prediction"])
        assert_allclose(typical_plan.turn_indicator_logit, typical_oracle["turn_indicator_logit"], atol=0.02)
        check_actions("N1.7, other inputs", policy, act_on_second(policy), second_on_torch)

        overtaken, plans = with_a_plan_at_each_border(device, lambda: case.sample(policy), lambda: planner.plan(empty))
        assert len(plans) == len(policy._network.graphs[0].stages) - 1
        assert_array_equal(overtaken, actions)
        for again in plans:
            assert_array_equal(again.prediction, plan.prediction)
            assert_array_equal(again.turn_indicator_logit, plan.turn_indicator_logit)


@on_simulator
@pytest.mark.parametrize("precision", ACTION_LIMITS)
@pytest.mark.parametrize("name", ["n15/gr1", "n16/gr1", "n17/so101"])
def test_each_release_matches_the_oracle(tmp_path, name, precision):
    case = Case(name)
    with DeviceManager("ttnn", precision=precision) as device:
        policy = case.load(write_tiny(case.version, tmp_path), device)
        device.start()
        check_actions(f"{name}, {precision}", policy, case.sample(policy), case["normalized_actions"], precision)


@on_simulator
def test_groot_matches_torch_on_weights_that_bfloat16_must_round(tmp_path):
    case, folder, results = Case("n17/so101"), write_tiny("n17", tmp_path, perturbed=True), []
    start, freedom = case.noise.copy(), np.ones(40)
    start[:8], freedom[:8] = case["rtc_previous"][8:16], [0, 0, 0, 0.6, 0.8, 0.9, 0.95, 0.99]
    for backend in ("ttnn", "torch"):
        with DeviceManager(backend) as device:
            policy = case.load(folder, device)
            device.start()
            results.append(case.sample(policy, start=start, freedom=freedom))
    check_actions("N1.7 so101, perturbed weights, real-time chunking", policy, *results)
    assert_array_equal(results[0][:3], start[:3])


@on_simulator
def test_a_guided_plan_matches_torch_on_weights_that_bfloat16_must_round(tmp_path):
    (scene, _), folder, plans = read_case("empty"), write_seeded(tmp_path, perturbed=True), []
    moved = {**scene, "goal_pose": scene["goal_pose"] + np.float32([5, 1, 0, 0])}
    for backend in ("ttnn", "torch"):
        with DeviceManager(backend) as device:
            planner = DiffusionPlanner.load(folder, device, [EMPTY])
            device.start()
            guidance = Guidance(start_distance=30, start_max_scale=1.2, stop_distance=10, centerline_from=2)
            plans.append([planner.plan(moved), planner.plan(scene, guidance)])
    for title, got, wanted in zip(("perturbed weights", "perturbed weights, guided"), *plans, strict=True):
        check_plan(title, got, wanted.prediction)
        assert got.guided_by == wanted.guided_by
    assert plans[0][1].guided_by == {"start", "stop", "centerline"}


@on_simulator
def test_five_scenes_match_torch_on_weights_that_bfloat16_must_round(tmp_path):
    folder, plans = write_seeded(tmp_path, perturbed=True), []
    scenes = {f"case_{name}": read_case(name)[0] for name in ("empty", "typical", "noise_gaps")}
    scenes["the oracle's map"] = {**scenes["case_empty"], **np.load(oracle("planner/map_tensors.npz"))}
    for backend in ("ttnn", "torch"):
        with DeviceManager(backend) as device:
            planner = DiffusionPlanner.load(folder, device, [Bucket(45, 60, 8, 4, 24, 2)], guidance=False)
            device.start()
            scenes["made up"] = made_up_scene(planner.config, TYPICAL)
            plans.append([planner.plan(scene) for scene in scenes.values()])
    for title, got, wanted in zip(scenes, *plans, strict=True):
        check_plan(f"{title}, perturbed weights", got, wanted.prediction)


@on_simulator
@pytest.mark.parametrize("path", ["fast", "stock"])
def test_the_other_paths_of_the_planner_match_the_oracle(tmp_path, path):
    scene, wanted = read_case("empty")
    settings = {"precision": "fast"} if path == "fast" else {"stock_operations": True}
    with DeviceManager("ttnn", **settings) as device:
        planner = DiffusionPlanner.load(write_seeded(tmp_path), device, [EMPTY], guidance=False)
        device.start()
        check_plan(
            f"case_empty, {path}",
            planner.plan(scene),
            wanted["prediction"],
            FAST_PLAN_METRES if path == "fast" else STOCK_PLAN_METRES,
        )


def calls_in_an_episode(monkeypatch, world, owner, method):
    """The arguments of an early, a middle and a late one."""
    calls, original = [], getattr(owner, method)
    with monkeypatch.context() as patch:
        patch.setattr(
            owner, method, lambda self, *given, **named: calls.append(given) or original(self, *given, **named)
        )
        run_episode(world, 0)
    return [calls[len(calls) * sixths // 6] for sixths in (1, 3, 5)]


@on_simulator
@pytest.mark.parametrize("precision", ACTION_LIMITS)
def test_the_trained_toy_models_match_torch(monkeypatch, precision):
    observations = calls_in_an_episode(monkeypatch, ArmWorld, GrootPolicy, "act")
    scenes = [call[0] for call in calls_in_an_episode(monkeypatch, CarWorld, DiffusionPlanner, "plan_batch")]
    chunks, plans = [], []
    for backend in ("ttnn", "torch"):
        with DeviceManager(backend, precision=precision) as device:
            policy = GrootPolicy.load(ArmWorld.MODEL, device, "new_embodiment", {"front": (252, 168)}, seed=0)
            planner = DiffusionPlanner.load(CarWorld.MODEL, device, guidance=False)
            device.start()
            chunks.append([(policy.act(*each[:3]), policy._previous.normalized) for each in observations])
            plans.append([planner.plan(scene) for scene in scenes])
    for (actions, got), (wanted_actions, wanted) in zip(*chunks, strict=True):
        degrees = abs(actions["single_arm"] - wanted_actions["single_arm"]).max()
        check_actions(f"toy arm, {precision}, within {degrees:.2f} degrees", policy, got, wanted, precision)
    for got, wanted in zip(*plans, strict=True):
        check_plan(
            f"toy car, {precision}", got, wanted.prediction, FAST_PLAN_METRES if precision == "fast" else PLAN_METRES
        )
