"""Tuning glibc's allocator, for the whole process. With another C library this does nothing."""

from __future__ import annotations

import ctypes
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # of malloc.h


def return_freed_memory() -> None:
    """For loading: the holes that temporaries leave between the weights would waste a fifth of their size."""
    _set({_MMAP_THRESHOLD: 1 << 20})


def reuse_freed_memory() -> None:
    """For inference: memory that goes back to the system costs a page fault for each 4 kB at the next call."""
    _set({_MMAP_THRESHOLD: 32 << 20, _TRIM_THRESHOLD: 256 << 20, _TOP_PAD: 64 << 20})


def _set(options: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        for option, value in options.items():
            ctypes.CDLL(None).mallopt(option, value)
