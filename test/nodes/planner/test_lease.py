"""The node and its device: the lease, a lost server, and a device that fails or has no values."""

from types import SimpleNamespace

import numpy as np
import pytest

from support.autoware import Drive
from tt_policy_nodes.device import DeviceManager
from tt_policy_nodes.errors import DeviceError, ServerLostError

OK, WARN, ERROR = 0, 1, 2


def test_a_failing_device_ends_the_node(tmp_path):
    drive = Drive(tmp_path)
    drive.planner.error = DeviceError("The card hangs.")
    with pytest.raises(DeviceError):
        drive.tick()
    assert (drive.status.level, drive.status.text) == (ERROR, "The card hangs.")


def test_a_lost_server_is_reported_and_each_tick_tries_again(tmp_path):
    drive = Drive(tmp_path, {"delay_step": 5})
    drive.tick(2)
    drive.planner.error = drive.device.error = ServerLostError("It does not answer.")
    told = len(drive.world.statuses())
    drive.tick(20)

    assert [status.message for status in drive.world.statuses()[told:]] == ["Device server lost"] * 20
    assert (drive.plans, drive.status.level, drive.status.cause) == (2, ERROR, "It does not answer.")
    assert sum("It does not answer." in line for _, line in drive.world.log) == 1

    drive.planner.error = drive.device.error = None
    drive.tick()
    assert (drive.plans, drive.status.level, bool(drive.device.frozen)) == (3, OK, True)
    first, continued, anew = (scene["sampled_trajectories"] for scene in drive.planner.scenes)
    assert np.array_equal(anew, first) and not np.array_equal(continued, first)


def test_the_lease_lasts_while_there_are_plans(tmp_path):
    drive = Drive(tmp_path)
    drive.tick(odometry=None)
    assert not drive.device.frozen
    drive.tick()
    assert drive.device.frozen == {"the planner is planning"}
    drive.tick(10, odometry=None)
    assert not drive.device.frozen
    drive.tick()
    assert drive.device.frozen
    drive.node.close()
    assert not drive.device.frozen


def test_the_lease_does_not_stand_in_the_way_of_the_planners_own_reload(tmp_path):
    drive, leases = Drive(tmp_path), []
    drive.tick()
    drive.planner.on_load = lambda: leases.append(set(drive.device.frozen))

    assert drive.set({"batch_size": 2, "temperature": [0.0, 1.0]})[0]
    drive.tick()
    assert leases == [set()] and drive.device.frozen


def test_the_planner_goes_on_without_a_lease(tmp_path):
    drive = Drive(tmp_path)
    drive.device.error = DeviceError("A model is loading.")
    drive.tick(3)
    assert (drive.plans, drive.status.level) == (3, OK)
    assert sum("without a lease" in line for _, line in drive.world.log) == 1

    drive.device.error = None
    drive.tick()
    assert drive.device.frozen


def test_a_program_may_load_another_model_on_its_own_device_while_the_planner_plans(tmp_path, small_planner):
    with DeviceManager("torch") as device:
        drive = Drive(tmp_path, {"model.base_model_directory": small_planner}, device=device)
        drive.tick()
        device.load("other", lambda ops: SimpleNamespace(graphs=[]))
        drive.tick()
    assert drive.plans == 2


def test_the_mock_card_gives_timings_and_no_plan(tmp_path):
    drive = Drive(tmp_path, has_values=False)
    drive.tick()
    assert (drive.plans, len(drive.all("debug/inference_time_ms")), drive.status.level) == (0, 1, WARN)
    assert not drive.all("output/trajectory") and not drive.all("output/turn_indicators")
