"""The node's runs as episodes of a LeRobot dataset. docs/recording.md says what a row holds."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from tt_policy_nodes.control.robot import Robot
from tt_policy_nodes.datasets.contents import Contents
from tt_policy_nodes.datasets.writer_process import WriterProcess
from tt_policy_nodes.errors import require_extra
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.nodes.diagnostics import Level
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.lockstep import LockstepHost
from tt_policy_nodes.nodes.policy.inputs import RobotInputs
from tt_policy_nodes.nodes.policy.motion_log import MotionLog
from tt_policy_nodes.nodes.policy.parameters import PolicySettings
from tt_policy_nodes.nodes.policy.recording_episodes import Episodes
from tt_policy_nodes.nodes.policy.recording_rows import RowSampler
from tt_policy_nodes.nodes.policy.recording_sink import Sink, ThreadedSink
from tt_policy_nodes.policy.embodiment import Embodiment


class Recorder:
    """Without the parameter `record` it does nothing. Only its constructor raises."""

    def __init__(
        self,
        host: Host,
        robot: Robot,
        embodiment: Embodiment,
        inputs: RobotInputs,
        log: MotionLog,
        continuous_joints: Callable[[], Collection[str]],
    ) -> None:
        self._host, self._log = host, log
        self._settings = settings = PolicySettings(host.parameters)
        self._episodes: Episodes | None = None
        self._sink: Sink | None = None
        self._trouble: tuple[Level, str] | None = None  # until the next episode is saved
        self._told: int | None = None
        if settings.record and (settings.dry_run or settings.open_loop):
            host.log.info("Nothing is recorded, since the robot does not follow the policy (dry_run or open_loop).")
        elif settings.record and not host.parameters["build_only"]:
            sampler = RowSampler(robot, embodiment, inputs, log, continuous_joints)
            self._sink = _open_sink(host, settings, sampler.contents)
            self._episodes = Episodes(sampler, self._sink)
            host.on_clock_jump(lambda: self.end_episode(None))

    def tick(self, now: int, task: str) -> None:
        """`task` is empty while the policy is not enabled. An episode begins when the policy or a person sets off."""
        with self._contained():
            if self._episodes:
                self._log.note_motion(now)
                self._episodes.update(now, task, may_begin=self._log.is_driven)
            self._report(now)

    def end_episode(self, now: int | None) -> None:
        with self._contained():
            if self._episodes:
                self._episodes.end(now)

    def close(self) -> None:
        self.end_episode(self._host.now())
        if self._sink:
            self._sink.close()
            self._report(self._host.now())
        self._episodes = self._sink = None

    @contextmanager
    def _contained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # no fault of a recording may stop the robot's node
            self._episodes = None
            if self._sink:
                self._sink.end()
                self._sink.news.append((Level.ERROR, f"Recording has stopped. {type(error).__name__}: {error}"))

    def _report(self, now: int) -> None:
        if (sink := self._sink) is None:
            return
        is_due = bool(sink.news) or self._told is None or not 0 <= now - self._told < SECOND
        while sink.news:
            level, text = sink.news.popleft()
            log = self._host.log
            {Level.OK: log.info, Level.WARN: log.warning}.get(level, log.error)(text)
            if level != Level.OK or self._episodes:
                self._trouble = None if level == Level.OK else (level, text)
        if is_due:
            self._told = now
            rows = self._episodes.rows if self._episodes else 0
            values = {"folder": self._settings.record, "open_rows": rows, "episodes": sink.episodes, "rows": sink.rows}
            values |= {"lost_episodes": sink.lost, "queue_percent": 100 * sink.fullness}
            self._host.diagnose("recording", *self._status(rows), values)

    def _status(self, rows: int) -> tuple[Level, str]:
        if self._trouble:
            return self._trouble
        if self._episodes and self._episodes.problem:
            return Level.WARN, f"Not recording. {self._episodes.problem}"
        return Level.OK, "Recording." if rows else "Waiting for the next run."


def _open_sink(host: Host, settings: PolicySettings, contents: Contents) -> Sink:
    require_extra("datasets", "Recording", "av", "pyarrow")
    arguments = settings.record, contents, settings.record_format, settings.record_codec
    if not isinstance(host, LockstepHost):
        return ThreadedSink(WriterProcess(*arguments), contents)

    from tt_policy_nodes.datasets.writer import DatasetWriter

    return Sink(DatasetWriter(*arguments))  # that clock waits for the encoder, so every run gives the same dataset
