import fcntl
import logging
import signal
import subprocess
import sys
import textwrap

import pytest

from support.paths import ROOT
from support.planner_cases import read_case
from support.untrained import write_planner
from tt_policy_nodes.backends.card import access
from tt_policy_nodes.device import DeviceManager
from tt_policy_nodes.errors import ConfigError, DeviceError
from tt_policy_nodes.planner import DiffusionPlanner


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A machine without a card or a GPU, to which a test adds what the driver would."""
    monkeypatch.delenv("TT_METAL_SIMULATOR", raising=False)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    for name in ("DEVICE_FOLDER", "PCI_FOLDER", "LOCK_FOLDER"):
        (tmp_path / name).mkdir()
        monkeypatch.setattr(access, name, tmp_path / name)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planner")
    write_planner(folder)
    return folder


def test_auto_takes_torch_without_a_card_and_says_so(machine, caplog):
    with caplog.at_level(logging.INFO), DeviceManager() as device:
        assert device.backend == "torch" and device.has_values and device.costs() == {}
    assert "torch" in caplog.text and "no card found" in caplog.text


def test_ttnn_without_a_card_points_to_torch(machine):
    with pytest.raises(DeviceError, match=r"No Tenstorrent card.*backend:=torch"):
        DeviceManager("ttnn")


def test_a_card_without_its_driver_is_an_error_and_no_reason_for_torch(machine):
    (access.PCI_FOLDER / "0000:01:00.0").mkdir()
    (access.PCI_FOLDER / "0000:01:00.0/vendor").write_text("0x1e52\n")
    with pytest.raises(DeviceError, match="tt-kmd"):
        DeviceManager("auto")


def test_a_card_that_is_held_points_to_the_combined_launch(machine):
    with (access.DEVICE_FOLDER / "0").open("w") as card:
        fcntl.flock(card, fcntl.LOCK_EX)
        with pytest.raises(DeviceError, match=r"Another process holds card 0.*both\.launch\.py"):
            DeviceManager("auto")
    with pytest.raises(DeviceError, match=r"no card with device_id 1. Found: 0"):
        DeviceManager("auto", device_id=1)
    assert (ROOT / "launch/both.launch.py").exists()


def test_a_card_that_another_program_holds_is_seen_by_the_drivers_mutex(machine):
    (access.DEVICE_FOLDER / "0").touch()
    (access.LOCK_FOLDER / "TT_UMD_LOCK.CHIP_IN_USE_0_PCIe").write_bytes(
        (1 << 31 | 1).to_bytes(4, sys.byteorder) + bytes(52)
    )
    with pytest.raises(DeviceError, match=r"Another process holds card 0 \(its thread 1\)"):
        DeviceManager("ttnn")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"backend": "ttn"}, "Did you mean 'ttnn'"),
        ({"precision": "Fast"}, "Did you mean 'fast'"),
        ({"threads": 0}, "threads"),
    ],
)
def test_bad_settings_are_refused(settings, words):
    with pytest.raises(ConfigError, match=words):
        DeviceManager(**settings)


def test_a_model_runs_only_between_start_and_close(folder):
    scene, _ = read_case("empty")
    with DeviceManager("torch") as device:
        planner = DiffusionPlanner.load(folder, device)
        with pytest.raises(ConfigError, match=r"Call start\(\)"):
            planner.plan(scene)
        device.start()
        assert planner.plan(scene).prediction.any()
    with pytest.raises(DeviceError, match="closed"):
        planner.plan(scene)


def test_a_model_is_replaced_only_on_purpose_and_never_while_frozen(folder):
    scene, _ = read_case("empty")
    with DeviceManager("torch") as device:
        old = DiffusionPlanner.load(folder, device)
        device.start()
        with pytest.raises(ConfigError, match="already holds"):
            DiffusionPlanner.load(folder, device)
        device.freeze("the policy is enabled")
        with pytest.raises(ConfigError, match="the policy is enabled"):
            DiffusionPlanner.load(folder, device, steps=3, replaces=old)
        assert len(old.plan(scene).denoising_steps) == 11
        device.thaw("the policy is enabled")
        new = DiffusionPlanner.load(folder, device, steps=3, replaces=old)
        assert len(new.plan(scene).denoising_steps) == 4
        with pytest.raises(ConfigError, match="replaced"):
            old.plan(scene)


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGTERM], ids=["exit", "SIGINT", "SIGTERM"])
def test_a_program_that_never_closes_the_device_still_releases_it(folder, ending):
    program = f"""
        import signal, sys
        from support.planner_cases import read_case
        from tt_policy_nodes.device import DeviceManager
        from tt_policy_nodes.planner import DiffusionPlanner

        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
        device = DeviceManager("torch")
        device._backend.close = lambda: print("released")
        planner, (scene, _) = DiffusionPlanner.load({str(folder)!r}, device), read_case("empty")
        device.start()
        print("running", flush=True)
        while {ending is not None}:
            planner.plan(scene)
    """
    command = [sys.executable, "-c", f"import sys; sys.path[:0] = ['.', 'test']\n{textwrap.dedent(program)}"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout.readline() == "running\n"
        if ending:
            child.send_signal(ending)
        assert child.stdout.read() == "released\n"
    assert child.returncode == {None: 0, signal.SIGINT: -signal.SIGINT, signal.SIGTERM: 143}[ending]


def test_a_callers_own_torch_work_is_serial_only_while_it_prepares_a_call():
    import torch

    from tt_policy_nodes.device.threads import without_workers

    before = torch.get_num_threads()
    with without_workers():
        assert torch.get_num_threads() == 1
    assert torch.get_num_threads() == before
