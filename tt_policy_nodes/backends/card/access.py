"""Finding a card, claiming it, and preparing the process for ttnn, all before ttnn is imported."""

from __future__ import annotations

import atexit
import fcntl
import importlib.util
import os
import shutil
import sys
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tt_policy_nodes.backends.card import mock
from tt_policy_nodes.errors import DeviceError

DEVICE_FOLDER = Path("/dev/tenstorrent")
PCI_FOLDER = Path("/sys/bus/pci/devices")
LOCK_FOLDER = Path("/dev/shm")
_VENDOR = "0x1e52"
_OWNER_BITS = 0x3FFFFFFF  # of a robust futex; the kernel clears them when the owner dies
_SHARE = "Programs share a card through its server, which `tt-policy device` and both.launch.py start."

_open_now = False
_chosen_kind: str | None = None


@dataclass(frozen=True)
class Claim:
    """This process's sole right to a device."""

    device_id: int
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
        _prepare_process(kind)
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


def _prepare_process(kind: str) -> None:
    global _chosen_kind
    package = importlib.util.find_spec("ttnn")
    if package is None or package.origin is None:
        raise DeviceError(
            "ttnn is not installed. Install this package with its `ttnn` extra, on Python 3.10 or 3.12, "
            "or use backend:=torch."
        )
    if _chosen_kind not in (None, kind):
        raise DeviceError(f"ttnn was set up for a {_chosen_kind} in this process. Use another process for a {kind}.")
    if _chosen_kind is None:
        if kind == "mock":
            mock.install(_scratch_folder(), Path(package.origin).parent)
        for name, value in _settings(kind).items():
            os.environ.setdefault(name, value)
        _chosen_kind = kind


def _settings(kind: str) -> dict[str, str]:
    settings = {
        "TT_METAL_LOGS_PATH": str(_scratch_folder()),  # else ./generated appears
        "TT_METAL_LOGGER_LEVEL": "off",  # its errors also arrive as exceptions
        "LOGURU_LEVEL": "ERROR",
        "TT_METAL_INSPECTOR": "0",
        "TT_METAL_INSPECTOR_RPC": "0",  # a debug server
        "OMPI_MCA_btl": "self",  # else the bundled Open MPI listens on every interface
    }
    if kind == "simulator":
        settings["TT_METAL_DISABLE_SFPLOADMACRO"] = "1"  # an instruction that it lacks
    if kind != "card":
        settings["TT_METAL_SHM_TRACKING_DISABLED"] = "1"
    return settings


@cache
def _scratch_folder() -> Path:
    """ttnn reads its settings once, so this lives as long as the process."""
    folder = Path(tempfile.mkdtemp(prefix="tt-policy-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
