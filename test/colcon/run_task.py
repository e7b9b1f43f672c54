"""The action `~/run_task` over DDS, with rclpy's action client. Only colcon's build has its type, so pytest does not
collect this file by itself. With the install sourced, and outside the checkout:

    pytest -o pythonpath=CHECKOUT/test CHECKOUT/test/colcon/run_task.py
"""

import os
import signal
import sys

import pytest
from action_msgs.msg import GoalStatus
from rclpy.action import ActionClient

from support.paths import ROOT
from support.ros import running_ros
from support.task_bench import TaskBench
from tt_policy_nodes.action import RunTask
from tt_policy_nodes.nodes import tasks

ACTION = "/groot_policy/run_task"
SCRIPT = f"""
import rclpy, rclpy.action
from tt_policy_nodes.action import RunTask

rclpy.init()
node = rclpy.create_node("script")
client = rclpy.action.ActionClient(node, RunTask, "{ACTION}")
client.wait_for_server()
client.send_goal_async(RunTask.Goal(instruction="wave"))
rclpy.spin(node)
"""


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    with running_ros(tmp_path_factory.mktemp("tasks") / "ros") as ros:
        ros.environment["PYTHONPATH"] = os.pathsep.join([str(ROOT / "test"), os.environ["PYTHONPATH"]])
        bench = TaskBench(ros, client_timeout=1.0, max_hold_time=0.5)
        bench.until_state("disabled")
        yield bench
        assert bench.node.stop() == 0 and "Traceback" not in bench.node.output


@pytest.fixture
def client(bench):
    client = ActionClient(bench.ros.peer.node, RunTask, ACTION)
    bench.ros.until(client.server_is_ready)
    yield client
    client.destroy()


class Goal:
    def __init__(self, bench, client, instruction="wave", **fields):
        self._ros, self.feedback = bench.ros, []
        goal = RunTask.Goal(instruction=instruction, **fields)
        self.handle = self._awaited(client.send_goal_async(goal, lambda it: self.feedback.append(it.feedback)))

    def outcome(self):
        reply = self._awaited(self.handle.get_result_async())
        self.result = reply.result
        return reply.status, reply.result.reason

    def _awaited(self, future):
        self._ros.until(future.done)
        return future.result()


def start_client(bench):
    child = bench.ros.start(sys.executable, "-c", SCRIPT)
    bench.until_moving()
    return child


def test_the_types_fields_and_reasons_are_the_nodes():
    parts = (RunTask.Goal, RunTask.Feedback, RunTask.Result)
    assert [tuple(part.get_fields_and_field_types()) for part in parts] == [
        tasks.GOAL_FIELDS,
        tasks.FEEDBACK_FIELDS,
        tasks.RESULT_FIELDS,
    ]
    assert all(getattr(RunTask.Result, reason.name) == reason.value for reason in tasks.Reason)


def test_success_after_a_start_pose(bench, client):
    goal = Goal(bench, client, start_pose="home", time_limit=100.0)
    bench.ros.until(lambda: goal.feedback and goal.feedback[-1].state == "running")
    assert bench.ros.call("/groot_policy/report_success", True)[0]
    assert goal.outcome() == (GoalStatus.STATUS_SUCCEEDED, "success")
    assert goal.feedback[0].state == "approaching" and any(it.data[1] == pytest.approx(0.1) for it in bench.arm)
    assert goal.feedback[-1].elapsed + goal.feedback[-1].remaining == pytest.approx(100)
    bench.until_stopped()


def test_the_time_limit(bench, client):
    goal = Goal(bench, client, time_limit=0.5)
    assert goal.outcome() == (GoalStatus.STATUS_ABORTED, "time_limit") and goal.result.elapsed >= 0.5
    bench.until_stopped()


def test_refusal_replacement_and_cancel(bench, client):
    old = Goal(bench, client)
    bench.until_moving()
    refused = Goal(bench, client, start_pose="away")
    assert refused.outcome() == (GoalStatus.STATUS_ABORTED, "refused") and "'away'" in refused.result.message
    new = Goal(bench, client, "wave again")
    assert old.outcome() == (GoalStatus.STATUS_ABORTED, "replaced")
    bench.ros.until(lambda: len(new.feedback) > 2)
    bench.until_moving()
    new.handle.cancel_goal_async()
    assert new.outcome() == (GoalStatus.STATUS_CANCELED, "cancelled")
    bench.until_stopped()


def test_a_fault(bench, client):
    goal = Goal(bench, client)
    bench.has_camera = False
    assert goal.outcome() == (GoalStatus.STATUS_ABORTED, "fault") and "cameras.front" in goal.result.message
    bench.has_camera = True
    assert "holding" in [it.state for it in goal.feedback]
    bench.until_stopped("stopped")


def test_a_client_that_exits_stops_the_robot_though_another_listens(bench, client):
    start_client(bench).stop(signal.SIGINT)
    bench.until_stopped()
    assert bench.fields("reason", "message") == ["client_lost", "The client has ended."]


def test_a_client_that_is_killed_stops_the_robot_before_dds_notices(bench):
    start_client(bench).stop(signal.SIGKILL)
    bench.until_stopped()
    assert bench.fields("reason", "message") == ["client_lost", "The client does not answer."]
