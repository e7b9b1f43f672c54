"""Keeps torch's worker threads for the device thread."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController


@contextmanager
def without_workers() -> Iterator[None]:
    """Runs the calling thread's torch operations serially, in a process that has imported torch. Also a decorator.

    Each thread that runs one in parallel gets OpenMP workers of its own. Once there are more of those than cores, they
    all sleep between operations instead of spinning, and waking them makes a plan take twice as long.
    """
    if (torch := sys.modules.get("torch")) is None:
        yield
        return
    torch.get_num_threads()  # a thread's first call sets OpenMP up, and would undo the limit
    earlier = [(library, library.get_num_threads()) for library in _openmp().lib_controllers]
    try:
        for library, _ in earlier:  # threadpoolctl's own `limit` takes ten times as long
            library.set_num_threads(1)
        yield
    finally:
        for library, count in earlier:
            library.set_num_threads(count)


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
