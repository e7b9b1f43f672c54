"""Compiling the C files beside this one for this CPU, once, and loading them."""

from __future__ import annotations

import ctypes
import os
import shlex
import subprocess
from collections.abc import Sequence
from ctypes import c_float, c_int, c_long, c_void_p
from pathlib import Path

import xxhash
from threadpoolctl import threadpool_info

from tt_policy_nodes.errors import DeviceError
from tt_policy_nodes.files import cache_folder, written_whole

_CPU_INFO = Path("/proc/cpuinfo")
_FLAGS = ("-O2", "-ffp-contract=fast", "-fno-math-errno", "-fopenmp")


class LinearStruct(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("panels", "bias")),
        *((name, c_long) for name in ("inputs", "outputs", "activation")),
    )


class NormStruct(ctypes.Structure):
    _fields_ = (("gain", c_void_p), ("bias", c_void_p), ("width", c_long), ("epsilon", c_float))


class MixerBlockStruct(ctypes.Structure):
    _fields_ = tuple((name, c_void_p) for name in ("norm1", "norm2", "tokens1", "tokens2", "channels1", "channels2"))


class AxisStruct(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("starts", "weights")),
        *((name, c_long) for name in ("inputs", "outputs", "taps")),
        ("counts", c_void_p),
        ("fraction_bits", c_long),
    )


_SIGNATURES = {
    "linear": (None, [*[c_void_p] * 3, c_long]),
    "add_norm": (None, [*[c_void_p] * 6, c_long]),
    "mixer": (None, [c_void_p, c_long, c_void_p, c_void_p, c_long, c_long]),
    "attention": (c_int, [*[c_void_p] * 5, *[c_long] * 7]),
}


def cpu_features() -> list[str]:
    """The names of this CPU's instructions, as Linux lists them."""
    lines = _CPU_INFO.read_text().splitlines() if _CPU_INFO.exists() else []
    return next((line.split()[2:] for line in lines if line.startswith(("flags", "Features"))), [])


def load_kernels(target: Sequence[str] = ("-march=native",)) -> ctypes.CDLL:
    """The planner's kernels. Raises DeviceError with the reason where they cannot be built."""
    import torch  # noqa: F401  # loads the OpenMP runtime that the kernels share

    # The threads of a second OpenMP runtime would spin on the cores that torch's need.
    runtimes = [each["filepath"] for each in threadpool_info() if each["prefix"] == "libgomp"]
    if not (own := [path for path in runtimes if "torch" in path] or runtimes):
        raise DeviceError("this torch does not use GNU OpenMP")
    library = load_library("kernels.c", [*_FLAGS, *target, own[0]])
    for function, (result, arguments) in _SIGNATURES.items():
        getattr(library, function).restype, getattr(library, function).argtypes = result, arguments
    return library


def load_library(file: str, flags: Sequence[str]) -> ctypes.CDLL:
    """Raises DeviceError with the reason where it cannot be built."""
    source = Path(__file__).with_name(file)
    command = [*shlex.split(os.environ.get("CC", "gcc")), "-shared", "-fPIC", str(source), *flags, "-lm"]
    name = xxhash.xxh3_128_hexdigest(repr([command, cpu_features(), source.read_bytes()]).encode())
    path = cache_folder() / "cpu" / f"{name}.so"
    try:
        if not path.exists():
            with written_whole(path) as partial:
                subprocess.run([*command, "-o", partial], check=True, capture_output=True, text=True, errors="replace")
        return ctypes.CDLL(str(path))
    except subprocess.CalledProcessError as error:
        raise DeviceError(f"{command[0]} failed: {' '.join(error.stderr.split())[:300]}") from error
    except OSError as error:
        raise DeviceError(str(error)) from error
