"""Where episodes begin and end. A dataset's rows are evenly spaced, so whatever leaves a gap ends the episode."""

from __future__ import annotations

from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.nodes.diagnostics import Level
from tt_policy_nodes.nodes.policy.recording_rows import RowSampler
from tt_policy_nodes.nodes.policy.recording_sink import Sink

_LONGEST = 600 * SECOND  # much later, a float32 timestamp would miss its frame by more than LeRobot allows


class Episodes:
    def __init__(self, sampler: RowSampler, sink: Sink, begins_early: bool = False) -> None:
        """With `begins_early`, the first episode may begin with a frame from before its task was given."""
        self._sampler, self._sink = sampler, sink
        self.task = ""  # of the open episode
        self.rows = 0
        self.problem = ""  # why the last row could not be made
        self._earliest: int | None = 0 if begins_early else None  # for row 0
        self._first: int | None = None  # the time of row 0

    def update(self, now: int, task: str, may_begin: bool = True) -> None:
        """Take the rows that are due. Another task ends the episode, and an empty one begins no new one."""
        if task != self.task:
            self.end(now)
            self.task = task if may_begin else ""
        if self.task:
            self._take_rows(now)

    def end(self, now: int | None) -> None:
        """`now` is None if the clock has jumped."""
        if self.task and now is not None:
            self._take_rows(now, is_last=True)
        if self.task:
            self._close(None)
        self.task = self.problem = ""

    def _take_rows(self, now: int, is_last: bool = False) -> None:
        self._earliest = now if self._earliest is None else self._earliest
        if self._first is None and self._sink.fullness < 0.5:
            self._first = self._sampler.begin(self._earliest)
        while self._first is not None:
            time = self._first + round(self.rows * self._sampler.step)
            if time - self._first >= _LONGEST:
                self._sink.end()
                self._first, self.rows = time, 0
            try:
                if self._sink.fullness >= 1:
                    raise InputError("Encoding does not keep up. Free a CPU, or use smaller frames or h264.")
                sample = self._sampler.sample(time, now, is_last)
            except InputError as error:
                self.problem = str(error)
                if self.rows:
                    self._sink.news.append((Level.WARN, f"The episode ends early. {error}"))
                self._close(time + 1)
                return
            if sample is None:
                return
            self._sink.add(sample, self.task)
            self.rows, self.problem = self.rows + 1, ""

    def _close(self, earliest: int | None) -> None:
        if self.rows:
            self._sink.end()
        self.rows, self._first, self._earliest = 0, None, earliest
