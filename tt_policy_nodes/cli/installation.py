"""Checks of this Python, ROS and the device. Only that of a GPU needs more than the standard library."""

from __future__ import annotations

import importlib
import os
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from importlib import metadata, util
from pathlib import Path

from tt_policy_nodes.backends.card import access
from tt_policy_nodes.backends.choice import TRAITS, has_card
from tt_policy_nodes.control.findings import Finding

HUGE_PAGES = Path("/sys/kernel/mm/hugepages/hugepages-1048576kB/nr_hugepages")
MOUNTS = Path("/proc/mounts")
DRIVER_FOLDER = Path("/sys/class/tenstorrent")
SYSTEM_SFPI = Path("/opt/tenstorrent/sfpi")
SHARED_MEMORY = Path("/dev/shm")

_PYTHONS = ((3, 10), (3, 11), (3, 12))
_MODULES = (
    "numpy", "torch", "scipy", "cv2", "PIL", "pydantic", "ruamel.yaml", "rosbags", "safetensors", "tokenizers",
    "huggingface_hub", "defusedxml", "pytransform3d", "onnx", "pyproj", "matplotlib", "tqdm", "threadpoolctl",
)  # fmt: skip
_SEGMENTS = 4 * 32 * 2**20  # config/fastdds.xml's, for the node and three cameras
_INSTALL = "See docs/install.md."


def check_python() -> Iterator[Finding]:
    which = f"Python {sys.version_info[0]}.{sys.version_info[1]} ({sys.executable})"
    if sys.version_info[:2] not in _PYTHONS:
        yield Finding("error", f"{which} is not supported. Use 3.10 to 3.12.")
    if missing := [name for name in _MODULES if _folder_of(name) is None]:
        yield Finding(
            "error",
            f"{which} lacks {', '.join(missing)}. Is this the wrong interpreter? Activate the package's virtual "
            f"environment, and give launch files python:=. {_INSTALL}",
        )
    else:
        yield Finding("ok", f"{which} has every library.")
    if version := _version("numpy"):
        if int(version.partition(".")[0]) >= 2:
            yield Finding("error", f"numpy is {version}, and ttnn and ROS need numpy 1. Run: pip install 'numpy<2'")
        else:
            yield Finding("ok", f"numpy is {version}.")


def check_ros(is_needed: bool) -> Iterator[Finding]:
    prefixes = [Path(prefix) for prefix in os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep) if prefix]
    patterns = ("lib/python3*/*-packages/rclpy", "local/lib/python3*/*-packages/rclpy")
    sourced = [
        path for prefix in prefixes if prefix != Path(sys.prefix) for each in patterns for path in prefix.glob(each)
    ]
    ours, theirs = f"python{sys.version_info[0]}.{sys.version_info[1]}", [path.parents[1].name for path in sourced]
    if theirs and ours not in theirs:
        yield Finding(
            "error",
            f"This is the wrong interpreter: the sourced ROS is built for {theirs[0]}, and this is {ours}. "
            f"Make the virtual environment with /usr/bin/{theirs[0]} and --system-site-packages. {_INSTALL}",
        )
        return
    if sourced and _version("ros-jazzy-rclpy"):
        yield Finding("error", f"The ROS wheels are installed beside the ROS in {sourced[0]}. Remove them. {_INSTALL}")
    try:
        middleware = importlib.import_module("rclpy.utilities").get_rmw_implementation_identifier()
    except (ImportError, OSError, RuntimeError) as error:
        reason = str(error).strip().splitlines()[0]
        yield Finding(
            "error" if is_needed or sourced else "warning",
            f"rclpy cannot be used ({reason}). Replay works without it. For live nodes, source ROS's setup.bash, or "
            "install this package's `ros` extra on a machine without ROS.",
        )
        return
    yield Finding("ok", f"rclpy works, with {middleware}.")
    if SHARED_MEMORY.is_dir() and (free := shutil.disk_usage(SHARED_MEMORY).free) < _SEGMENTS:
        yield Finding(
            "warning",
            f"{SHARED_MEMORY} has {free // 2**20} MiB free, too little for large images. "
            "Give a container --ipc=host or --shm-size=1g.",
        )


def check_card(backend: str, device_id: int, precision: str = "accurate") -> Iterator[Finding]:
    if backend == "auto" and (precision == "float32" or not has_card()):
        if not has_card():
            yield Finding("ok", "There is no Tenstorrent card. --backend ttnn checks for one.")
        yield from _gpu(device_id, precision, is_needed=False)
    elif backend == "auto" or TRAITS[backend].processor == "card":
        yield from (_driver(access.card_ids(), device_id), _huge_pages(device_id), *_ttnn())
    elif TRAITS[backend].processor == "gpu":
        yield from _gpu(device_id, precision, is_needed=True)
    else:
        yield Finding("ok", f"The back end is {backend}, which needs no card.")


def _gpu(device_id: int, precision: str, is_needed: bool) -> Iterator[Finding]:
    try:
        from tt_policy_nodes.backends.cuda.gpu import gpu_count, gpu_problem
    except ImportError:  # `check_python` names what is missing
        return
    if not is_needed and not gpu_count():
        yield Finding("ok", "torch sees no GPU, so the models run on torch on the CPU. --backend cuda says why.")
    elif problem := gpu_problem(device_id, precision == "float32"):
        yield Finding("error" if is_needed else "warning", problem)
    elif precision == "float32" or (_folder_of("triton") and _can_build_modules()):
        yield Finding("ok", f"The models run on GPU {device_id}.")
    else:
        yield Finding(
            "warning",
            f"The models run on GPU {device_id}, but slowly without Triton, which comes with torch's usual wheel and "
            "needs a C compiler and Python's headers: apt install gcc python3-dev",
        )


def _can_build_modules() -> bool:
    has_compiler = any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang")))
    return has_compiler and Path(sysconfig.get_path("include"), "Python.h").exists()


def _driver(cards: list[int], device_id: int) -> Finding:
    node = access.DEVICE_FOLDER / str(device_id)
    if not cards and access.card_on_bus():
        return Finding("error", "A card is plugged in, but its driver is missing. Install tt-kmd, and load it.")
    if device_id not in cards:
        found = f"Found: {', '.join(map(str, cards))}." if cards else "Is it plugged in, with the driver tt-kmd loaded?"
        return Finding("error", f"There is no card at {node}. {found}")
    if not os.access(node, os.R_OK | os.W_OK):
        return Finding("error", f"This user may not open {node}. Install the udev rule that comes with tt-kmd.")
    return Finding("ok", f"The driver offers {node}.")


def _huge_pages(device_id: int) -> Finding:
    if _read(DRIVER_FOLDER / f"tenstorrent!{device_id}" / "device/iommu_group/type").startswith("DMA"):
        return Finding("ok", "The IOMMU is on, so no hugepages are needed.")
    mounted = any("hugetlbfs" in line and "pagesize=1024M" in line for line in _read(MOUNTS).splitlines())
    if mounted and int(_read(HUGE_PAGES) or 0) > 0:
        return Finding("ok", "1 GiB hugepages are reserved and mounted.")
    return Finding(
        "error",
        f"No 1 GiB hugepages are {'reserved' if mounted else 'mounted'}. Install tenstorrent-tools, enable its "
        "hugepages service and reboot; give a container -v /dev/hugepages-1G:/dev/hugepages-1G.",
    )


def _ttnn() -> Iterator[Finding]:
    package = _folder_of("ttnn")
    if package is None:
        yield Finding("error", "ttnn is missing. Install this package's `ttnn` extra, on Python 3.10 or 3.12.")
    else:
        yield Finding("ok", f"ttnn is {_version('ttnn') or 'built from source'}.")
    places = [*([package / "runtime/sfpi"] if package else []), SYSTEM_SFPI]
    if found := next((place for place in places if any(place.glob("compiler/bin/*g++"))), None):
        yield Finding("ok", f"SFPI, the kernel compiler, is in {found}.")
    else:
        yield Finding(
            "error",
            f"SFPI, the kernel compiler, is not in {' or '.join(map(str, places))}. "
            "Install the release that this ttnn names: see docs/card.md.",
        )


def _folder_of(module: str) -> Path | None:
    try:
        spec = util.find_spec(module)
    except (ImportError, ValueError):
        return None
    return Path(next(iter(spec.submodule_search_locations or ()), "")) if spec else None


def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
