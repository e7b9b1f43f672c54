"""A person at the controls of a `closed_loop.Loop`."""

import numpy as np

from tt_policy_nodes.messages.codec import SECOND, duration, make

TAKEOVER = "/groot_policy/takeover"


def press(world, value):
    world.send(TAKEOVER, make("std_msgs/msg/Bool", data=value))


def drive(loop, goal, seconds, wait=True):
    """Command the arm to `goal` on its controller's own topic: by one trajectory, or by a stream at 50 Hz."""

    def send(message):
        loop.world.on_message(loop.topic, message)
        loop.world.send(loop.topic, message)

    if loop.route == "stream":
        for place in np.linspace(loop.positions, goal, round(50 * seconds) + 1)[1:]:
            send(make("std_msgs/msg/Float64MultiArray", data=place))
            loop.run(0.02)
        return
    point = {"positions": goal, "velocities": [0.0, 0.0], "time_from_start": duration(round(seconds * SECOND))}
    send(make("trajectory_msgs/msg/JointTrajectory", joint_names=loop.joints, points=[point]))
    loop.run(seconds if wait else 0)
