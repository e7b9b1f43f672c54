"""NVIDIA's float32 outputs at the real sizes. A checkpoint takes 7 GB of disk, and float32 11 GB of memory."""

import shutil

import numpy as np
import pytest

from support.groot import Case, write_full_seeded
from support.paths import shared
from tt_policy_nodes.device import DeviceManager

CASES = {"n16": ("gr1", "so101"), "n17": ("so101", "droid")}
BFLOAT16_RMS = 0.006


@pytest.fixture(scope="module", params=CASES)
def checkpoint(request, tmp_path_factory):
    shared("oracle")
    folder = write_full_seeded(request.param, tmp_path_factory.mktemp(request.param))
    yield request.param, folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize(
    ("backend", "precision"),
    [
        pytest.param("torch", "float32", marks=pytest.mark.full_size),
        pytest.param("torch", "fast", marks=pytest.mark.full_size),
        pytest.param("cuda", "float32", marks=pytest.mark.gpu),
        pytest.param("cuda", "accurate", marks=pytest.mark.gpu),
    ],
)
def test_a_whole_call_matches(checkpoint, backend, precision, index):
    version, folder = checkpoint
    name = CASES[version][index]
    case, wanted = Case(f"{version}/{name}"), np.load(shared(f"oracle/groot/{version}/full/outputs_{name}.npz"))
    with DeviceManager(backend, precision=precision) as device:
        policy = case.load(folder, device)
        device.start()
        policy.act(case.video, case.state, case.instruction, wanted["noise"])
    error = policy._previous.normalized - wanted["normalized_actions"]
    rms, largest = np.sqrt((error**2).mean()), abs(error).max()
    print(f"\n{version} {name}, {device.description}: {rms:.2g} RMS, {largest:.2g} at most")
    assert largest <= 1e-4 if device.effective_precision == "float32" else rms <= BFLOAT16_RMS
