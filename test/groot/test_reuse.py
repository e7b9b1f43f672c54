"""What is kept from one call to the next, and that it never stands in for something new."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from support.groot import Case
from tt_policy_nodes.backends import torch_backend
from tt_policy_nodes.device import DeviceManager
from tt_policy_nodes.groot.inputs.images import ImagePipeline
from tt_policy_nodes.groot.inputs.prompt import PromptForm
from tt_policy_nodes.groot.inputs.resizing import Resizer


def calls_of(monkeypatch, owner):
    calls, original = [], owner.__call__
    monkeypatch.setattr(owner, "__call__", lambda self, given: calls.append(given) or original(self, given))
    return calls


def test_a_frame_is_resized_once_for_as_long_as_the_history_reaches_it(tiny, device, monkeypatch):
    case = Case("n17/droid")
    policy = case.load(tiny("n17"), device)
    resized, reach = calls_of(monkeypatch, ImagePipeline), -policy.embodiment.video_history[0]
    for now in range(3 * reach):
        times = np.uint8([max(now - reach, 0), now])[:, None, None, None]
        policy.model_images({name: clip[:1] + times for name, clip in case.video.items()})
        assert len(resized) == 2 * (now + 1)
    assert len(policy._resize._kept) <= 4 * (reach + 1)


def test_neither_a_reused_array_nor_a_changed_result_spoils_what_is_kept():
    resize, frame = Resizer(lambda frame: frame[1:], capacity=4), np.zeros((3, 3, 3), np.uint8)
    resize([frame])[0].fill(9)
    frame[2, 2, 2] = 1
    assert [image.sum() for image in resize([frame, np.zeros_like(frame)])] == [1, 0]


def test_cameras_are_resized_side_by_side():
    both = threading.Barrier(2, timeout=60)
    frames = [np.full((2, 2, 3), level, np.uint8) for level in (1, 2)]
    assert_array_equal(Resizer(lambda frame: frame + 0 * both.wait(), capacity=2)(frames), frames)


def test_resizing_goes_on_when_python_has_shut_its_executors_down():
    resize, frames = Resizer(np.flipud, capacity=2), list(np.arange(24, dtype=np.uint8).reshape(2, 2, 2, 3))
    resize._workers.shutdown()
    assert_array_equal(resize(frames), [frame[::-1] for frame in frames])


@pytest.mark.parametrize("name", ["n15/gr1", "n16/gr1", "n17/so101"])
def test_tokens_and_the_prefix_are_kept_until_the_instruction_changes(tiny, device, monkeypatch, name):
    case = Case(name)
    policy = case.load(tiny(case.version), device)
    device.start()
    tokenized, texts = calls_of(monkeypatch, PromptForm), ["pick it up", "pick it up", "put it down", "pick it up"]

    def act(text):
        policy.act(case.video, case.state, text, case.noise)
        return policy._previous.normalized, device.costs()["groot"]["flops"]

    actions, flops = zip(*map(act, texts), strict=True)
    assert tokenized == texts[1:] and flops[1] < flops[0] == flops[3]
    assert_array_equal(actions[1], actions[0])
    assert_array_equal(actions[3], actions[0])
    policy._network._keeps_prefix, policy._network._prefix = False, None
    whole, whole_flops = act(texts[2])
    assert_allclose(actions[2], whole, atol=1e-5)
    assert abs(actions[2] - actions[0]).max() > 1e-3 and flops[1] < whole_flops


@pytest.mark.parametrize("name", ["n15/gr1", "n16/gr1", "n17/so101"])
def test_the_fast_precision_is_as_near_to_the_oracle_as_nvidias_own_bfloat16(tiny, monkeypatch, name):
    monkeypatch.setattr(torch_backend, "cpu_has_bfloat16", lambda: True)  # torch computes it on any CPU, if slowly
    case = Case(name)
    with DeviceManager("torch", precision="fast") as device:
        policy = case.load(tiny(case.version), device)
        device.start()
        error = case.sample(policy) - case["normalized_actions"]
    assert device.effective_precision == "fast" and 1e-4 < np.sqrt((error**2).mean()) <= 0.008
