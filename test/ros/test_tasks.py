"""ROS's lifecycle, and tasks through the services that every build has, on one live node."""

import sys

import pytest
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.parameter import Parameter

from support.ros import running_ros
from support.task_bench import NODE, TaskBench
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.nodes.tasks import TaskGoal
from tt_policy_nodes.ros.task_client import TaskClient


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    with running_ros(tmp_path_factory.mktemp("tasks") / "ros") as ros:
        bench = TaskBench(ros, initial_state="unconfigured", client_timeout=1.0)
        yield bench
        assert bench.node.stop() == 0 and "Traceback" not in bench.node.output


@pytest.fixture
def client(bench):
    if state(bench) == "unconfigured":
        assert change(bench, label="configure") and change(bench, label="activate")
    bench.until_state("disabled")
    return TaskClient(bench.ros.peer, timeout=120)


def change(bench, **transition):
    request = ChangeState.Request(transition=Transition(**transition))
    return bench.ros.request(ChangeState, f"{NODE}/change_state", request).success


def state(bench):
    return bench.ros.request(GetState, f"{NODE}/get_state", GetState.Request()).current_state.label


def start(bench, **fields):
    request = SetParametersAtomically.Request(
        parameters=[Parameter(name, value=value).to_parameter_msg() for name, value in fields.items()]
    )
    return bench.ros.request(SetParametersAtomically, f"{NODE}/start_task", request).result


def test_a_failed_configure_can_be_mended_and_cleanup_leaves_nothing_behind(bench):
    def publishers():
        return bench.ros.peer.node.count_publishers(f"{NODE}/action_chunk")

    assert state(bench) == "unconfigured" and not publishers()
    assert not change(bench, id=Transition.TRANSITION_ACTIVATE) and not change(bench, label="cleanup")
    content = bench.robot_file.read_text()
    bench.robot_file.write_text(content.replace("elbow: 0.1", "knee: 0.1"))
    assert not change(bench, label="configure") and state(bench) == "unconfigured"
    bench.ros.until(lambda: "start_poses.home.joints.knee" in bench.node.output)
    bench.robot_file.write_text(content)

    assert change(bench, id=Transition.TRANSITION_CONFIGURE) and state(bench) == "inactive"
    assert "not active" in start(bench, instruction="wave").reason
    assert change(bench, label="activate")
    bench.until_state("disabled")
    bench.ros.until(lambda: publishers() == 1)
    assert start(bench, instruction="wave", detached=True).successful
    bench.until_moving()

    assert change(bench, label="deactivate") and change(bench, label="cleanup")
    bench.ros.until(lambda: not publishers() and bench.base[-1].linear.x == 0)
    assert state(bench) == "unconfigured" and bench.fields("reason") == ["disabled"]
    assert "not configured" in start(bench, instruction="wave").reason
    bench.states.clear()


def test_a_task_runs_to_its_end_and_a_wrong_one_is_refused(bench, client):
    *before, last = client.run(TaskGoal("wave", time_limit=0.3))
    assert last.reason == "time_limit" and not any(task.reason for task in before)
    with pytest.raises(ConfigError, match="no start pose 'away'"):
        next(client.run(TaskGoal("wave", start_pose="away")))
    with pytest.raises(ConfigError, match="UTF-8"):
        next(client.run(TaskGoal("W\udcfcrfel")))
    assert "Did you mean 'time_limit'" in start(bench, instruction="wave", timelimit=3).reason
    assert "must be a finite number" in start(bench, instruction="wave", time_limit="3").reason
    with pytest.raises(ConfigError, match=f"These do: {NODE}"):
        TaskClient(bench.ros.peer, "/other", timeout=0)


def test_a_task_ends_when_its_own_client_stops_asking(bench, client):
    replaced = client.run(TaskGoal("wave"))
    next(replaced)
    assert start(bench, instruction="wave again", time_limit=100).successful
    assert next(replaced).reason == "replaced"
    bench.until_moving()
    bench.ros.until(lambda: bench.fields("reason") == ["client_lost"])  # and this watching does not keep it alive
    bench.until_stopped()


def test_ctrl_c_cancels_the_commands_task(bench, client):
    command = bench.ros.start(sys.executable, "-m", "tt_policy_nodes", "task", "wave", "--wait", "120")
    bench.until_moving()
    assert command.stop() == 130 and "cancelled: The task was cancelled." in command.output
    bench.until_stopped()
