"""The plain arm and car in a process of their own, which can be killed: `python -m support.plant [SPEED-UP]`."""

import signal
import sys
from contextlib import suppress

import yaml

from support.plain_arm import SimulatedArm, robot_file
from support.plain_car import SimulatedCar
from tt_policy_nodes.demo.world import NAMESPACE

SIZE = (64, 48)
ARM, BASE = f"{NAMESPACE}/arm_controller/joint_trajectory", f"{NAMESPACE}/cmd_vel"
POLICY, PLANNER = f"{NAMESPACE}/groot_policy", f"{NAMESPACE}/diffusion_planner_node"
IN_NAMESPACE = ("-r", f"__ns:={NAMESPACE}")


def write_robot(path, **changes):
    """The arm takes positions, and the gripper's column drives a base, so that there is a velocity output too."""
    robot = robot_file(SIZE) | changes
    robot["actions"]["gripper"] = {"twist": ["linear_x"], "twist_topic": "cmd_vel", "min": -1.0, "max": 1.0}
    robot["actions"]["gripper"] |= {"scale": 200.0, "offset": -20.0}  # 0.1 to 0.6 m/s: only a stop is zero
    path.write_text(yaml.safe_dump(robot))
    return path


def main(speed_up=1.0):
    from tt_policy_nodes.ros.peer import joined

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start with it ignored
    with suppress(KeyboardInterrupt), joined("plant", ["--ros-args", *IN_NAMESPACE]) as peer:
        timer = peer.timer
        peer.timer = lambda period, callback: timer(period / speed_up, callback)
        SimulatedArm(peer, SIZE)
        SimulatedCar(peer)
        peer.spin_until(lambda: False, float("inf"))


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
