"""Capturing and replaying traces, and the stand-in for both on the mock card, where either would crash the process.

Two hazards shape every caller. A replay overwrites whatever lies where its temporaries were, so nothing may be
allocated after the first capture. And a trace freezes addresses and scalars: only buffers' contents may change.
"""

from __future__ import annotations

from collections.abc import Callable

import ttnn


class Trace:
    def __init__(self, device: ttnn.MeshDevice, run: Callable[[], None]) -> None:
        self._device = device
        self._id = ttnn.begin_trace_capture(device, cq_id=0)
        try:
            try:
                run()
            finally:
                ttnn.end_trace_capture(device, self._id, cq_id=0)
        except BaseException:
            self.release()
            raise

    def replay(self) -> None:
        ttnn.execute_trace(self._device, self._id, cq_id=0, blocking=False)

    def release(self) -> None:
        ttnn.release_trace(self._device, self._id)


class MockTrace(Trace):
    """Runs the stage under a capture's rule that every program is compiled already. `check_capture` has the others."""

    def __init__(self, device: ttnn.MeshDevice, run: Callable[[], None]) -> None:
        device.set_program_cache_misses_allowed(False)
        try:
            run()
        finally:
            device.set_program_cache_misses_allowed(True)

    def replay(self) -> None:
        pass

    def release(self) -> None:
        pass
