"""What a killed process leaves behind in Fast DDS's shared memory, and a restarted node must deal with.

A port or a segment is a file in /dev/shm. While its owner lives, it locks a second file, whose name ends in `_el`.
"""

from __future__ import annotations

import fcntl
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_FOLDER = Path("/dev/shm")
_LEASE = 25.0  # seconds. Peers go on writing to a dead participant for 20


def free_dead_segments() -> None:
    """As `fastdds shm clean` does. Otherwise each kill would cost 32 MiB until the next reboot."""
    for path in _FOLDER.glob("fastrtps_[0-9a-f]*_el"):
        with suppress(OSError), _locked(path):
            path.with_name(path.name.removesuffix("_el")).unlink(missing_ok=True)
            path.unlink()


@contextmanager
def dead_ports_reserved() -> Iterator[None]:
    """Keeps new participants off the ports that peers may still be writing to.

    A peer that finds a new owner at such a port checks on it, and may send nothing to anyone for a third of a second.
    Now and then it even deletes the port, and the new owner receives nothing.
    """
    with ExitStack() as reserved:
        for path in _FOLDER.glob("fastrtps_port*_el"):
            with suppress(OSError), ExitStack() as attempt:
                lock = attempt.enter_context(_locked(path))
                if not lock.read(1):
                    lock.write(b"x")  # the file's time now tells later processes when it was first found dead
                if time.time() - os.fstat(lock.fileno()).st_mtime < _LEASE:
                    reserved.push(attempt.pop_all())
        # No longer than that, since Fast DDS may print an error in each new process that meets a reserved port.
        release = threading.Timer(_LEASE, reserved.close)
        release.daemon = True
        release.start()
        try:
            yield
        finally:
            release.cancel()
            release.join()


@contextmanager
def _locked(path: Path) -> Iterator[BinaryIO]:
    """Raises OSError if the owner lives, or is another user."""
    with path.open("r+b", buffering=0) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield lock
