"""Finding a card, claiming it, preparing the process for ttnn, and starting its driver."""

from __future__ import annotations

import atexit
import fcntl
import importlib.util
import logging
import os
import shutil
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tt_policy_nodes.backends.card import mock
from tt_policy_nodes.errors import DeviceError, gist

DEVICE_FOLDER = Path("/dev/tenstorrent")
PCI_FOLDER = Path("/sys/bus/pci/devices")
LOCK_FOLDER = Path("/dev/shm")
DRIVER_FOLDER = Path("/sys/class/tenstorrent")
HANG_SECONDS = 60  # for which ttnn waits for a card that makes no progress; compiling does not count
_VENDOR = "0x1e52"
_ONE_BLACKHOLE = "tt_metal/fabric/mesh_graph_descriptors/p150_mesh_graph_descriptor.textproto"
_LAST_P150_CORE = "10,9"
_OWNER_BITS = 0x3FFFFFFF  # of a robust futex; the kernel clears them when the owner dies
_SHARE = "Programs share a card through its server, which `tt-policy device` and both.launch.py start."

_open_now = False
_chosen: str | None = None  # ttnn reads its settings once, so a process keeps to one device
_driver_runs = False

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Claim:
    """This process's sole right to a device."""

    device_id: int  # N of /dev/tenstorrent/N. ttnn sees this card alone, as its device 0.
    kind: str  # "card", "simulator" or "mock"
    held: ExitStack

    def release(self) -> None:
        global _open_now
        _open_now = False
        self.held.close()


def card_ids() -> list[int]:
    return sorted(int(path.name) for path in DEVICE_FOLDER.glob("*") if path.name.isdigit())


def card_on_bus() -> bool:
    """Whether a card is plugged in, with or without its driver."""
    for path in PCI_FOLDER.glob("*/vendor"):
        with suppress(OSError):
            if path.read_text().strip() == _VENDOR:
                return True
    return False


def card_fact(device_id: int, name: str) -> str:
    """What the driver says of a card in sysfs, or nothing."""
    try:
        return (DRIVER_FOLDER / f"tenstorrent!{device_id}" / name).read_text().strip()
    except OSError:
        return ""


def log_file() -> Path | None:
    """Where ttnn writes its log, once the process is prepared."""
    path = os.environ.get("TT_LOGGER_FILE") or os.environ.get("TT_METAL_LOGGER_FILE")
    return Path(path) if path else None


def with_log(message: str) -> str:
    return f"{message} (ttnn's log: {path})" if (path := log_file()) else message


def start_driver(device_id: int, mock: bool) -> None:
    """Call this on the main thread, before another opens the device.

    The driver locks a mutex as it starts and unlocks it at exit, on the main thread. If that is not the thread that
    locked it, the process aborts. ttnn's ways to stop the driver earlier are unsafe while any tensor is alive.
    """
    global _driver_runs
    claimed = claim(device_id, mock)
    try:
        if claimed.kind == "card" and not _driver_runs and threading.current_thread() is not threading.main_thread():
            log.warning("Make the first DeviceManager on the main thread, or the card's driver will abort at exit.")
        import ttnn

        ttnn.GetNumAvailableDevices()
        _driver_runs = True
    except RuntimeError as error:
        raise DeviceError(with_log(f"ttnn could not start {claimed.kind} {device_id}: {gist(error)}")) from error
    finally:
        claimed.release()


def why_unavailable(device_id: int) -> str | None:
    """Why this card could not be claimed now. It opens nothing in ttnn."""
    try:
        with ExitStack() as held:
            _lock_card(device_id, held)
    except DeviceError as error:
        return str(error)
    return None


def claim(device_id: int, mock: bool) -> Claim:
    global _open_now
    kind = "mock" if mock else "simulator" if os.environ.get("TT_METAL_SIMULATOR") else "card"
    if _open_now:
        raise DeviceError("This process already has a device open. Load both models into one DeviceManager.")
    with ExitStack() as held:
        if kind == "card":
            _lock_card(device_id, held)
        elif device_id != 0:
            raise DeviceError(f"The {kind} has only device 0, not {device_id}.")
        _prepare_process(kind, device_id)
        _open_now = True
        return Claim(device_id, kind, held.pop_all())


def _lock_card(device_id: int, held: ExitStack) -> None:
    """The driver makes a second process wait for ever without a word, so find out first."""
    cards = card_ids()
    if not cards and card_on_bus():
        raise DeviceError(
            f"A Tenstorrent card is plugged in, but {DEVICE_FOLDER} is empty. "
            "Install its driver, tt-kmd, or use backend:=torch."
        )
    if not cards:
        raise DeviceError(f"No Tenstorrent card was found in {DEVICE_FOLDER}. Use backend:=torch to run without one.")
    if device_id not in cards:
        raise DeviceError(f"There is no card with device_id {device_id}. Found: {', '.join(map(str, cards))}.")
    node = DEVICE_FOLDER / str(device_id)
    try:
        fcntl.flock(held.enter_context(node.open("rb", buffering=0)), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise DeviceError(f"Another process holds card {device_id}. {_SHARE}") from None
    except OSError as error:
        raise DeviceError(f"{node} cannot be opened: {error.strerror}.") from error
    # Other programs take no lock of ours, but the driver library keeps a mutex in shared memory.
    with suppress(OSError):
        word = (LOCK_FOLDER / f"TT_UMD_LOCK.CHIP_IN_USE_{device_id}_PCIe").read_bytes()[:4]
        owner = int.from_bytes(word, sys.byteorder) & _OWNER_BITS
        if owner and not Path(f"/proc/self/task/{owner}").exists():
            raise DeviceError(f"Another process holds card {device_id} (its thread {owner}). {_SHARE}")


def _prepare_process(kind: str, device_id: int) -> None:
    global _chosen
    package = importlib.util.find_spec("ttnn")
    if package is None or package.origin is None:
        raise DeviceError(
            "ttnn is not installed. Install this package with its `ttnn` extra, on Python 3.10 or 3.12, "
            "or use backend:=torch."
        )
    wanted = f"card {device_id}" if kind == "card" else f"a {kind}"
    if _chosen not in (None, wanted):
        raise DeviceError(f"ttnn was set up for {_chosen} in this process. Use another process for {wanted}.")
    if _chosen is None:
        folder = Path(package.origin).parent
        if kind == "mock":
            mock.install(_scratch_folder(), folder)
        elif kind == "card":
            os.environ.update(_hiding_other_cards(device_id))
        for name, value in _settings(kind, device_id, folder).items():
            os.environ.setdefault(name, value)
        _chosen = wanted


def _hiding_other_cards(device_id: int) -> dict[str, str]:
    """The driver opens every card that it sees, and numbers them from 0 in the order of their PCI addresses."""
    links = {card: DRIVER_FOLDER / f"tenstorrent!{card}" / "device" for card in card_ids()}
    if len(links) == 1:
        return {}
    if not links[device_id].exists():
        raise DeviceError(
            f"There are several cards, and {links[device_id]} does not tell which is card {device_id}. "
            "Mount /sys, or give a container only that card."
        )
    address, addresses = links[device_id].resolve().name, sorted(link.resolve().name for link in links.values())
    if allowed := os.environ.get("TT_VISIBLE_DEVICES"):
        words = allowed.replace(",", " ").split()
        if not any(int(word) == addresses.index(address) if word.isdigit() else word in address for word in words):
            raise DeviceError(
                f"TT_VISIBLE_DEVICES={allowed} hides card {device_id}, which is at {address}. "
                "Unset it, and choose the card with device_id."
            )
    return {"TT_VISIBLE_DEVICES": address}


def _settings(kind: str, device_id: int, package: Path) -> dict[str, str]:
    """Defaults, which the user's environment overrides."""
    settings = {
        "TT_METAL_LOGS_PATH": str(_scratch_folder()),  # else ./generated appears
        "LOGURU_LEVEL": "ERROR",
        "TT_METAL_INSPECTOR": "0",
        "TT_METAL_INSPECTOR_RPC": "0",  # a debug server
        "OMPI_MCA_btl": "self",  # else the bundled Open MPI listens on every interface
        # The simulator lacks this instruction, and a card is to run the code that was checked there.
        "TT_METAL_DISABLE_SFPLOADMACRO": "1",
    }
    if kind == "simulator":  # it has more cores than a P150, which would make for other programs
        settings["TT_METAL_CORE_GRID_OVERRIDE_TODEPRECATE"] = _LAST_P150_CORE
    if kind != "card":
        # Their errors also arrive as exceptions, and their warnings are about hardware that is not there.
        return settings | {"TT_METAL_LOGGER_LEVEL": "off", "TT_METAL_SHM_TRACKING_DISABLED": "1"}
    settings["TT_METAL_OPERATION_TIMEOUT_SECONDS"] = str(HANG_SECONDS)
    settings["TT_METAL_LOGGER_FILE"] = str(log_file() or _new_log(device_id))
    if card_fact(device_id, "tt_card_type").startswith("p300"):  # ttnn knows no board that is half of one
        settings["TT_MESH_GRAPH_DESC_PATH"] = str(package / _ONE_BLACKHOLE)
    return settings


def _new_log(device_id: int) -> Path:
    """ttnn empties the file, and a server may start again right after a fault, so the last log is kept too."""
    from tt_policy_nodes.files import cache_folder  # which needs libraries that the doctor may find missing

    path = cache_folder() / "logs" / f"card{device_id}.log"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            path.replace(path.with_suffix(".previous.log"))
        path.touch()
    except OSError:  # ttnn would abort
        return _scratch_folder() / path.name
    return path


@cache
def _scratch_folder() -> Path:
    """ttnn reads its settings once, so this lives as long as the process."""
    folder = Path(tempfile.mkdtemp(prefix="tt-policy-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
