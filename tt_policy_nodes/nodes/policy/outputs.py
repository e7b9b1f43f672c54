"""An output for each controller of the robot file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.control.timeline import Timeline
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.policy.grippers import GripperOutput
from tt_policy_nodes.nodes.policy.inputs import RobotInputs
from tt_policy_nodes.nodes.policy.routes import Output
from tt_policy_nodes.nodes.policy.streams import StreamOutput
from tt_policy_nodes.nodes.policy.trajectories import TrajectoryOutput


class RobotOutputs:
    def __init__(
        self,
        host: Host,
        routes: Mapping[tuple[str, str], Sequence[Group]],
        timeline: Timeline,
        inputs: RobotInputs,
        travel: Mapping[str, np.ndarray],
    ) -> None:
        """`travel` is the range of each group's training data, in ROS units."""
        self._all: list[Output] = []
        for (route, topic), groups in routes.items():
            if route == "trajectory_topic":
                self._all.append(TrajectoryOutput(host, topic, groups, timeline, inputs))
            elif route == "gripper_action":
                self._all.append(GripperOutput(host, groups[0], timeline, inputs, float(travel[groups[0].name][0])))
            else:
                self._all.append(StreamOutput(host, (route, topic), groups, timeline, inputs))
        self.trajectories = [output for output in self._all if isinstance(output, TrajectoryOutput)]
        self.of_group = {group.name: output for output in self._all for group in output.groups}

    def __iter__(self) -> Iterator[Output]:
        return iter(self._all)

    @property
    def are_settled(self) -> bool:
        return all(output.is_settled for output in self._all)

    @property
    def lead(self) -> int:
        """How long after its sending a new motion may begin. All groups keep in step, so the slowest decides."""
        return max((output.link.lead for output in self.trajectories), default=0)

    @property
    def scaling(self) -> float:
        """Likewise, the speed scaling."""
        return min((output.link.playback.scaling for output in self.trajectories), default=1.0)
