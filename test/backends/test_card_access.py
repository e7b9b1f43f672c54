"""Opening a real card, as far as files in place of the driver's, and the mock card behind them, can show it."""

import json
import os
import subprocess
import sys

import pytest

from support.card import require_ttnn
from support.paths import ROOT
from tt_policy_nodes.backends.card import access
from tt_policy_nodes.errors import DeviceError

# The driver's numbers are not in the order of the addresses.
CARDS = {7: ("0000:01:00.0", "p150a"), 5: ("0000:02:00.0", "p300c"), 2: ("0000:03:00.0", "p150a")}
ON_THE_HOST = """
import importlib.util, os, pathlib, sys
from tt_policy_nodes.backends.card import access, mock
from tt_policy_nodes.device import DeviceManager
from tt_policy_nodes.errors import DeviceError

folder = pathlib.Path(sys.argv[1])
access.DEVICE_FOLDER, access.DRIVER_FOLDER, access.LOCK_FOLDER = folder / "dev", folder / "class", folder
mock.install(folder, pathlib.Path(importlib.util.find_spec("ttnn").origin).parent)
os.environ["TT_METAL_MOCK_CLUSTER_DESC_PATH"] = str(folder / "host.yaml")
with DeviceManager("ttnn", 5) as device:
    import ttnn
    print(device.description, "of", ttnn.GetNumAvailableDevices())
    try:
        device.load("other", lambda ops: ttnn.add(*(ops.allocate_persistent((n, 32), ttnn.float32) for n in (64, 96))))
    except DeviceError as error:
        print(error)
try:
    DeviceManager("ttnn", 2)
except DeviceError as error:
    print(error)
"""


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    ours = {name: value for name, value in os.environ.items() if not name.startswith("TT_")}
    monkeypatch.setattr(os, "environ", {**ours, "TT_POLICY_CACHE": str(tmp_path / "kept")})
    for name, value in {"DEVICE_FOLDER": tmp_path / "dev", "DRIVER_FOLDER": tmp_path / "class"}.items():
        value.mkdir()
        monkeypatch.setattr(access, name, value)
    monkeypatch.setattr(access, "LOCK_FOLDER", tmp_path)
    monkeypatch.setattr(access, "_chosen", None)
    require_ttnn()

    def plug_in(*numbers):
        for number in numbers:
            (address, board), entry = CARDS[number], tmp_path / f"class/tenstorrent!{number}"
            (tmp_path / f"dev/{number}").touch()
            (tmp_path / address).mkdir()
            entry.mkdir()
            (entry / "device").symlink_to(tmp_path / address)
            (entry / "tt_card_type").write_text(f"{board}\n")

    return plug_in


def test_one_chip_of_a_p300_opens_alone_among_three_cards_and_the_process_ends_well(plug_in, tmp_path):
    plug_in(7, 5, 2)
    masks = {"noc_translation": True, "eth_harvesting_mask": 0x120, "pcie_harvesting_mask": 2}
    host = {
        "arch": dict.fromkeys(range(3), "blackhole"),
        "chips": {},
        "chips_with_mmio": [{chip: number} for chip, number in enumerate(CARDS)],
        "chip_pci_bdfs": {chip: address for chip, (address, _) in enumerate(CARDS.values())},
        "ethernet_connections": [],
        "harvesting": {chip: {**masks, "harvest_mask": mask} for chip, mask in enumerate((0xC0, 0, 0xC0))},
        "boards": [
            [{"board_id": (product << 36) + chip}, {"board_type": board}, {"chips": [chip]}]
            for chip, (product, board) in enumerate([(0x41, "p150"), (0x46, "p300"), (0x41, "p150")])
        ],
    }
    (tmp_path / "host.yaml").write_text(json.dumps(host))
    shim = tmp_path / "shim.so"
    subprocess.run(["g++", "-shared", "-fPIC", ROOT / "test/support/driver_thread.cpp", "-o", shim, "-ldl"], check=True)

    environment = {**os.environ, "LD_PRELOAD": str(shim), "TT_METAL_SHM_TRACKING_DISABLED": "1"}
    command = [sys.executable, "-c", ON_THE_HOST, tmp_path]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)

    assert (result.returncode, result.stderr) == (0, "The driver stops on the thread that started it.\n")
    opened, failure, refusal = result.stdout.splitlines()
    assert "on card 5 (blackhole, 13x10 cores)" in opened and opened.endswith("of 1")
    log = tmp_path / "kept/logs/card5.log"
    assert f"ttnn's log: {log}" in failure and "Invalid subtile broadcast" in log.read_text()
    assert "was set up for card 5 in this process" in refusal


def test_a_lone_card_needs_no_address_and_runs_the_simulators_code_under_a_limit(plug_in, tmp_path):
    plug_in(2)
    (access.DRIVER_FOLDER / "tenstorrent!2/device").unlink()
    (log := tmp_path / "kept/logs/card2.log").parent.mkdir(parents=True)
    log.write_text("the last fault")

    access.claim(2, mock=False).release()

    assert not {"TT_VISIBLE_DEVICES", "TT_MESH_GRAPH_DESC_PATH", "TT_METAL_LOGGER_LEVEL"} & os.environ.keys()
    assert os.environ["TT_METAL_DISABLE_SFPLOADMACRO"] == "1"
    assert os.environ["TT_METAL_OPERATION_TIMEOUT_SECONDS"] == "60"
    assert access.log_file() == log and log.with_suffix(".previous.log").read_text() == "the last fault"


@pytest.mark.parametrize("allowed", ["2", "0, 2", "03:00.0", "0000:01:00.0,0000:03:00.0"])
def test_a_users_list_of_cards_is_narrowed_to_ours_and_never_widened(plug_in, allowed):
    plug_in(7, 5, 2)
    os.environ["TT_VISIBLE_DEVICES"] = allowed
    with pytest.raises(DeviceError, match=r"hides card 5, which is at 0000:02:00\.0"):
        access.claim(5, mock=False)
    access.claim(2, mock=False).release()
    assert os.environ["TT_VISIBLE_DEVICES"] == "0000:03:00.0"


def test_a_card_that_cannot_be_told_from_the_others_is_refused(plug_in):
    plug_in(7, 2)
    (access.DRIVER_FOLDER / "tenstorrent!2/device").unlink()
    with pytest.raises(DeviceError, match="does not tell which is card 2"):
        access.claim(2, mock=False)


def test_a_cache_that_cannot_be_written_does_not_keep_ttnn_from_its_log(plug_in, tmp_path):
    plug_in(2)
    (tmp_path / "kept").touch()
    access.claim(2, mock=False).release()
    assert os.access(access.log_file().parent, os.W_OK)
