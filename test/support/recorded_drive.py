"""A bag of a drive along `straight_road`, with plans that a test rigs. A motion maps seconds to x, y and yaw."""

import math

import numpy as np

from support import autoware as aw
from support.bags import write_bag
from tt_policy_nodes.messages import autoware
from tt_policy_nodes.messages.codec import SECOND, duration, header, make, message_class
from tt_policy_nodes.nodes.planner.topics import AUTOWARE_TOPICS

START = 1_700_000_000 * SECOND
AHEAD = np.arange(1, 81) / 10


def cruising(speed=5.0, x=10.0, y=0.0):
    return lambda seconds: (x + speed * seconds, y, 0.0)


def speed_of(motion, seconds):
    (x0, y0, yaw), (x1, y1, _) = motion(seconds - 1e-3), motion(seconds + 1e-3)
    return ((x1 - x0) * math.cos(yaw) + (y1 - y0) * math.sin(yaw)) / 2e-3


def points(motion, now, ahead=AHEAD):
    point, pose = message_class("autoware_planning_msgs/msg/TrajectoryPoint"), message_class("geometry_msgs/msg/Pose")
    position, turn = message_class("geometry_msgs/msg/Point"), message_class("geometry_msgs/msg/Quaternion")
    made = []
    for seconds in ahead:
        values, speed = aw.at(*motion(now + seconds)), speed_of(motion, now + seconds)
        made.append(
            point(duration(round(seconds * SECOND)), pose(position(*values[:3]), turn(*values[3:])), speed, *[0] * 5)
        )
    return made


def messages(drive=None, plan=None, seconds=14, objects=None, lamps=None, ahead=AHEAD, rate=2):
    """`plan(now)` gives a motion or a list of candidates, once a second. The rest comes `rate` times a second."""
    drive, topics = drive or cruising(), AUTOWARE_TOPICS
    for tick in range(round(seconds * rate) + 1):
        now, time = tick / rate, START + tick * SECOND // rate
        yield topics["~/input/odometry"], time, aw.odometry(time, aw.at(*drive(now)), (speed_of(drive, now), 0.0))
        if objects:
            yield topics["~/input/tracked_objects"], time, aw.objects(time, objects(now))
        if lamps:
            yield topics["~/input/traffic_signals"], time, aw.lights(time, lamps(now))
        if tick % rate == 0:
            motions = plan(now) if plan else drive
            each = [
                {"header": header(time, "map"), "points": points(motion, now, ahead)}
                for motion in (motions if isinstance(motions, list) else [motions])
            ]
            if isinstance(motions, list):
                message = make(autoware.CANDIDATE_TRAJECTORIES, candidate_trajectories=each)
                yield topics["~/output/trajectories"], time, message
            else:
                yield topics["~/output/trajectory"], time, make(autoware.TRAJECTORY, **each[0])


def record(path, *arguments, **settings):
    return write_bag(path, messages(*arguments, **settings))
