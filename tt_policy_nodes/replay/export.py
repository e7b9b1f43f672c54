"""A bag's episodes as rows of a LeRobot dataset. They are drawn as a recording node draws them."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tt_policy_nodes.bags.reader import Bag
from tt_policy_nodes.control.groups import Group, action_groups, by_route
from tt_policy_nodes.control.robot import Robot
from tt_policy_nodes.datasets.contents import Contents
from tt_policy_nodes.datasets.folder import DatasetError
from tt_policy_nodes.errors import ConfigError, InputError
from tt_policy_nodes.messages.codec import Message, nanoseconds
from tt_policy_nodes.messages.endpoints import Endpoint, Qos
from tt_policy_nodes.nodes.diagnostics import Level
from tt_policy_nodes.nodes.lockstep import LockstepHost
from tt_policy_nodes.nodes.parameters import Parameters
from tt_policy_nodes.nodes.policy import controllers, takeover
from tt_policy_nodes.nodes.policy.chunks import ACTION_CHUNK
from tt_policy_nodes.nodes.policy.command_log import CommandLog
from tt_policy_nodes.nodes.policy.command_topics import listen
from tt_policy_nodes.nodes.policy.description import RobotDescription
from tt_policy_nodes.nodes.policy.inputs import RobotInputs
from tt_policy_nodes.nodes.policy.recording_episodes import Episodes
from tt_policy_nodes.nodes.policy.recording_rows import RowSampler
from tt_policy_nodes.nodes.policy.recording_sink import Sink, Writer
from tt_policy_nodes.nodes.policy.trajectory_link import TrajectoryLink
from tt_policy_nodes.policy.embodiment import ActionKey, Embodiment, StateKey
from tt_policy_nodes.replay.arguments import NodeSetup
from tt_policy_nodes.replay.playback import Unheard, clock_at, play
from tt_policy_nodes.rotations import POSE_FORMATS

_TEXT = "std_msgs/msg/String"
_DRIVEN = ("running", "takeover")  # the node's states in which an episode begins
_ENABLED = (*_DRIVEN, "holding")
_TICK = 0.01  # seconds
_NO_LIMIT = 1e9  # for a training range that is not known: each rotation then keeps the form that it has

log = logging.getLogger(__name__)


def embodiment_of(robot: Robot) -> Embodiment:
    """The robot file's keys in the order written, for want of a checkpoint."""

    def bounds(place: str, width: int) -> tuple[int, np.ndarray, np.ndarray]:
        if not width:
            raise ConfigError(f"The robot file does not tell how wide {place} is. Give --checkpoint, or leave it out.")
        return width, np.full(width, -_NO_LIMIT), np.full(width, _NO_LIMIT)

    state, actions = {}, {}
    for key, entry in robot.state.items():
        width = POSE_FORMATS[entry.pose].width if entry.pose else len(entry.joints or entry.columns or ())
        state[key] = StateKey(*bounds(f"state.{key}", width))
    for key, action in robot.actions.items():
        width = POSE_FORMATS[action.pose].width if action.pose else len(action.joints or action.twist or ())
        actions[key] = ActionKey(*bounds(f"actions.{key}", width or (state[key].width if key in state else 0)))
    if not (state and actions):
        raise ConfigError("The robot file needs keys under both 'state' and 'actions', or else give --checkpoint.")
    return Embodiment(robot.embodiment, tuple(robot.cameras), (0,), (0,), 1, state, actions)


class BagExport:
    """One bag. `run` adds its episodes to a dataset."""

    def __init__(
        self, bag: Bag, robot: Robot, embodiment: Embodiment, setup: NodeSetup, instruction: str, is_whole: bool
    ) -> None:
        """`instruction` overrules the bag's. `is_whole` ignores when the policy was enabled."""
        self._bag, self._world = bag, Unheard(clock_at(bag, 0))
        self._world.offered = {name: [Endpoint(it.type, it.qos)] for name, it in bag.topics.items() if it.count}
        parameters = Parameters(setup.node.PARAMETERS)
        self._host = host = LockstepHost(self._world, setup.name, parameters, setup.namespace, setup.remappings)
        groups = action_groups(robot, embodiment)
        description = RobotDescription(host, robot, groups)
        continuous = partial(getattr, description, "continuous_joints")
        self._inputs = RobotInputs(host, robot, embodiment, groups, continuous_joints=continuous)
        self._commands = CommandLog(robot, groups, self._inputs)
        self._sampler = RowSampler(robot, embodiment, self._inputs, self._commands, continuous)
        self._links: list[tuple[TrajectoryLink, Sequence[Group]]] = []
        self._planned = [it for it in groups if not it.action.route or it.action.gripper_action]  # only in chunks
        self._state, self._is_taken = "", False
        self._instruction = instruction or str(setup.values.get("instruction", ""))
        self._takes_instructions = not instruction
        self._is_whole = is_whole or not self._was_enabled()
        self._listen_to_node()
        heard = [self._listen_to_route(*route, shared) for route, shared in by_route(robot, groups).items()]
        self._require_sources([it for it in groups if not any(it.name in names for names in heard)])

    @property
    def contents(self) -> Contents:
        return self._sampler.contents

    def run(self, writer: Writer, start: int, stop: int, progress: Callable[[int], None]) -> Sink:
        """Raises InputError if there is no episode. The sink has the counts."""
        sink = Sink(writer)
        episodes = Episodes(self._sampler, sink, begins_early=self._is_whole)
        self._host.timer(_TICK, lambda: self._tick(episodes, sink))
        self._host.on_clock_jump(lambda: self._on_clock_jump(episodes))
        note = play(self._bag, self._world, start, stop, progress)
        self._tick(episodes, sink)
        problem = episodes.problem
        episodes.end(self._world.time)
        self._tell(sink)
        dropped = [it for it in self._host.subscriptions if it.dropped]
        notes = [f"{it.dropped} messages on {it.topic} were dropped: {it.last_error}" for it in dropped]
        for text in filter(None, [note, *notes]):
            log.warning("Warning: %s", text)
        if not sink.episodes:
            causes = self._inputs.problems(self._world.time) or [problem or self._why_idle()]
            raise InputError(f"{self._bag.path} gives no episode. {' '.join(causes)} It has:\n{self._bag.listing()}")
        return sink

    def _has(self, topic: str, *types: str) -> str | None:
        """The type of a topic that has messages, if it is one of these."""
        found = self._bag.topics.get(self._host.resolve(topic))
        return found.type if found and found.count and found.type in types else None

    def _was_enabled(self) -> bool:
        records = self._bag.records([self._host.resolve("~/state")]) if self._has("~/state", _TEXT) else ()
        return any(record.message.decode().data in _DRIVEN for record in records)

    def _listen_to_node(self) -> None:
        host = self._host
        if self._has("~/state", _TEXT):
            host.subscribe("~/state", _TEXT, Qos(transient_local=True), self._on_state)
        else:
            host.subscribe(takeover.NAME, takeover.TYPE, Qos(transient_local=True), lambda it: self._take(it.data))
            if elsewhere := [name for name in self._bag.topics if name.endswith(f"/{host.name}/state")]:
                namespace = elsewhere[0].removesuffix(f"/{host.name}/state") or "/"
                log.warning(
                    "Warning: %s is not read. For that node, add --ros-args -r __ns:=%s", elsewhere[0], namespace
                )
        if self._has("~/action_chunk", ACTION_CHUNK):  # which tells an instruction that came as a parameter, too
            host.subscribe("~/action_chunk", ACTION_CHUNK, Qos(), self._on_chunk)
        else:
            host.subscribe("~/instruction", _TEXT, Qos(), lambda message: self._instruct(message.data))

    def _listen_to_route(self, route: str, topic: str, groups: Sequence[Group]) -> list[str]:
        """Gives the groups whose commands the bag has."""
        names = [group.name for group in groups]
        if route == "trajectory_topic":
            link = TrajectoryLink(self._host, topic, groups)
            if link.state:
                link.state.look_for_publisher()
            if link.is_watched:
                self._links.append((link, groups))
                return names
        types = {
            "trajectory_topic": [controllers.TRAJECTORY],
            "twist_topic": [controllers.TWIST, controllers.TWIST_STAMPED],
            "gripper_action": [],
        }.get(route, [controllers.stream_type(route, groups)])
        if type_name := self._has(topic, *types):
            listen(self._host, self._commands, topic, type_name, groups)
        return names if type_name else []

    def _require_sources(self, unheard: Sequence[Group]) -> None:
        has_chunks = self._has("~/action_chunk", ACTION_CHUNK)
        if not (self._instruction.strip() or has_chunks or self._has("~/instruction", _TEXT)):
            raise InputError(f"{self._bag.path} has no instruction. Give --instruction.")
        for group in unheard:
            if any(group is it for it in self._planned) and has_chunks and not self._is_whole:
                continue
            where = f" on {self._host.resolve(group.action.route[1])}" if group.action.route else ""
            lacks = f"{self._bag.path} has no command of actions.{group.name}{where}"
            if not self._commands.is_measured(group):
                raise InputError(f"{lacks}, and no state key measures it. It has:\n{self._bag.listing()}")
            log.warning("Warning: %s. What was measured one row later stands for it.", lacks)

    def _why_idle(self) -> str:
        return "The policy was not enabled in that time." if self._instruction.strip() else "It has no instruction."

    def _on_state(self, message: Message) -> None:
        if self._state == "running" and message.data != "running":
            self._commands.stop(self._planned, self._world.time)
        self._state = message.data
        self._take(message.data == "takeover")

    def _take(self, is_taken: bool) -> None:
        self._is_taken = is_taken
        self._commands.mark_takeover(self._world.time, is_taken)

    def _instruct(self, text: str) -> None:
        self._instruction = text if self._takes_instructions else self._instruction

    def _on_chunk(self, message: Message) -> None:
        self._instruct(message.instruction)
        given = {each.name: each.values for each in message.groups}
        for group in self._planned if self._state == "running" else ():
            values, width, step = given.get(group.name, np.zeros(0)), len(group.columns), nanoseconds(message.step)
            if not values.size or values.size % width or step <= 0 or not np.isfinite(values).all():
                raise InputError(f"The chunk has no rows of {width} numbers for actions.{group.name}.")
            rows = values.reshape(-1, width)
            times = nanoseconds(message.header.stamp) + step * np.arange(len(rows))
            self._commands.play_rows(group, self._world.time, times, rows)

    def _on_clock_jump(self, episodes: Episodes) -> None:
        episodes.end(None)
        self._inputs.clear()
        self._commands.forget_time(self._world.time, self._is_taken)
        for link, _ in self._links:
            link.forget_time()

    def _tick(self, episodes: Episodes, sink: Sink) -> None:
        now = self._world.time
        for link, groups in self._links:
            link.poll(may_shift_clock=False)
            self._commands.note_reports(link, groups, now)
        if self._state not in ("running", "holding"):
            self._commands.note_guiding(now)
        is_on = (self._is_whole or self._state in _ENABLED) and self._instruction.strip()
        episodes.update(now, self._instruction if is_on else "", self._is_whole or self._state in _DRIVEN)
        self._tell(sink)

    def _tell(self, sink: Sink) -> None:
        while sink.news:
            level, text = sink.news.popleft()
            if level == Level.ERROR:
                raise DatasetError(text)
            log.log(logging.INFO if level == Level.OK else logging.WARNING, "%s", text)
