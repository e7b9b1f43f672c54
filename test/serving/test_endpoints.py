import hashlib
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import closing

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support.devices import torch_device
from support.groot import edit_json
from support.policy_client import (
    LANGUAGE,
    Client,
    RefusedError,
    as_npy,
    as_raw,
    flat,
    loaded,
    nested,
    packed,
    serving,
    unpacked,
)
from tt_policy_nodes.cli.main import main
from tt_policy_nodes.device import connect
from tt_policy_nodes.errors import DeviceError, ServerLostError
from tt_policy_nodes.policy import load_policy
from tt_policy_nodes.serving.server import PolicyServer, listening


def rows(inputs, row):
    video, state, texts = inputs
    return *({name: it[row : row + 1] for name, it in part.items()} for part in (video, state)), texts[row : row + 1]


def assert_same(actions, others):
    assert len(actions) == len(others) > 0
    for ours, theirs in zip(actions.values(), others.values(), strict=True):
        assert_array_equal(ours, theirs)


@pytest.mark.parametrize(("form", "digest"), [(as_npy, "953e992619a387f7"), (as_raw, "630d7180f7a8f540")])
def test_our_client_sends_the_bytes_of_nvidias(form, digest):
    """The digests are of what `MsgSerializer` gives: N1.5's and N1.6's for the first, and N1.7's for the second."""
    video = {"front": np.arange(48, dtype=np.uint8).reshape(1, 1, 4, 4, 3)}
    observation = nested(video, {"gripper": np.float32([[[0.5]]])}, ["pick"])
    request = {"endpoint": "get_action", "data": {"observation": observation, "options": None}, "api_token": "key"}
    assert hashlib.sha256(packed(request, form)).hexdigest()[:16] == digest


def test_a_batch_of_8_equals_8_single_calls(client, inputs):
    together = client.act(flat(*(batch := inputs(8))), seed=list(range(8)))
    assert together["action.single_arm"].shape == (8, 16, 5)
    assert len(np.unique(together["action.single_arm"][:, 0, 0])) == 8
    for row in reversed(range(8)):
        alone = client.act(nested(*rows(batch, row)), seed=row)
        assert_same(alone, {name: values[row : row + 1] for name, values in together.items()})


def test_a_seed_leaves_no_trace_in_later_calls(client, inputs):
    observation, after = nested(*inputs()), []
    for _ in range(2):
        client.act(observation, seed=3)
        after.append(client.act(observation)["single_arm"])
    assert not np.array_equal(*after)
    assert client.call("reset", {"options": None}) == {}


def test_equal_inputs_in_other_forms_give_equal_actions(client, inputs):
    video, state, (text,) = inputs()
    expected = client.act(flat(video, state, [text]), seed=0)
    for texts in (text, [[text]], np.array([text]), np.array([[text]], ">U40")):
        assert_same(client.act(flat(video, state, texts), seed=0), expected)
    others = {"single_arm": state["single_arm"].astype(">f8"), "gripper": state["gripper"].tolist()}
    by_columns = {name: as_npy(np.asfortranarray(clip)) for name, clip in video.items()}
    unknown = {"video.top": {b"nd": True, b"kind": b"O"}, "annotation.human.validity": ["valid"]}
    request = {"data": {"observation": flat(by_columns, others, [text]) | unknown, "options": {"seed": 0, "other": 1}}}
    client.socket.send(packed(request, as_raw))
    assert_same(unpacked(client.socket.recv(), as_npy)[0], expected)


def test_frames_of_a_new_size_load_the_model_again_and_steps_stay_steps(demo_files, tmp_path, inputs):
    def mark(config):
        config["processor_kwargs"]["modality_configs"]["new_embodiment"]["action"]["action_configs"][1]["rep"] = "DELTA"

    folder = shutil.copytree(demo_files / "groot", tmp_path / "groot")
    edit_json(folder / "processor_config.json", mark)
    edit_json(folder / "statistics.json", lambda it: it["new_embodiment"]["action"]["gripper"].update(max=[2.0]))
    video, state, texts = inputs(1, 48, 48)
    with torch_device() as device, serving(*loaded(folder, device, seed=5)) as client:
        with pytest.raises(RefusedError, match=r"cannot be loaded for frames of this size.*from 16"):
            client.act(nested(*inputs(1, 8, 8)))
        served = client.act(nested(video, state, texts))
    with torch_device() as device:
        policy = load_policy(folder, device, camera_sizes=dict.fromkeys(video, (48, 48)), seed=5)
        device.start()
        assert policy.embodiment.actions["gripper"].is_summed
        unbatched = ({name: it[0] for name, it in part.items()} for part in (video, state))
        assert_same({name: it[0] for name, it in served.items()}, policy.act(*unbatched, *texts, add_steps=False))


@pytest.mark.parametrize("endpoint", ["ping", "kill", "get_action", "other"])
def test_the_token_is_checked_first(model, endpoint):
    server = PolicyServer(*model, token="sésame", allows_kill=True)
    for token in ({}, {"api_token": "sesame"}, {"api_token": "sésame".encode()}, {"api_token": 1}):
        reply = server.answer([packed({"endpoint": endpoint, **token}, as_raw)])
        assert unpacked(reply, as_raw) == {"error": "Unauthorized: Invalid API token"}
    assert not server._is_killed
    reply = server.answer([packed({"endpoint": "ping", "api_token": "sésame"}, as_raw)])
    assert unpacked(reply, as_raw) == {"status": "ok", "message": "Server is running"}


def test_kill_is_ignored_unless_allowed(client, model):
    assert client.call("kill") == {"status": "ignored"}
    assert client.call("ping")["status"] == "ok"
    with listening("localhost", 0) as listener, closing(Client(listener.last_endpoint.decode())) as killer:
        killer.socket.send(packed({"endpoint": "kill"}, as_raw))
        PolicyServer(*model, allows_kill=True).serve(listener, threading.Event())
        assert unpacked(killer.socket.recv(), as_raw) == {"status": "ok"}


def test_a_lost_device_server_is_outlived_and_a_fault_ends_it(model, inputs, monkeypatch):
    errors = [DeviceError("The card hangs."), ServerLostError("It has ended.")]

    def fail(*_):
        raise errors.pop()

    monkeypatch.setattr(model[0]._device, "infer", fail)
    monkeypatch.setattr(model[0], "fault", None)
    with listening("127.0.0.1", 0) as listener:
        clients = [Client(listener.last_endpoint.decode()) for _ in errors]
        for each in clients:
            each.socket.send(packed({"data": {"observation": nested(*inputs())}}, as_raw))
        with pytest.raises(DeviceError, match=r"hangs"):
            PolicyServer(*model).serve(listener, threading.Event())
        assert {unpacked(it.socket.recv(), as_raw)["error"] for it in clients} == {"The card hangs.", "It has ended."}
        for each in clients:
            each.close()


def test_the_mock_cards_zeros_are_not_served(client, model, inputs, monkeypatch):
    monkeypatch.setattr(type(model[0]._device), "has_values", False)
    with pytest.raises(RefusedError, match=r"mock card"):
        client.act(nested(*inputs()))


def test_the_command_shares_its_model_with_a_node_and_ends_on_a_signal(demo_files, tmp_path, inputs):
    words = ["serve", demo_files / "groot", "--robot", demo_files / "robot.yaml", "--port", "0", "--seed", "1"]
    words += ["--backend", "torch", "--socket", tmp_path / "device.sock", "--api-token", "key"]
    with subprocess.Popen(
        [sys.executable, "-m", "tt_policy_nodes", *words], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            address = process.stdout.readline().split()[-1]
            assert address.startswith("tcp://127.0.0.1:")
            video, state, texts = inputs(1, 320, 240)
            with closing(Client(address, token="key")) as client, connect(tmp_path / "device.sock") as device:
                assert client.call("get_modality_config")["language"]["as_json"]["modality_keys"] == [LANGUAGE]
                policy = load_policy(
                    demo_files / "groot", device, camera_sizes=dict.fromkeys(video, (320, 240)), seed=1
                )
                device.freeze("the policy is enabled")
                own = policy.act(*({name: it[0] for name, it in part.items()} for part in (video, state)), *texts)
                assert_same({name: it[0] for name, it in client.act(nested(video, state, texts)).items()}, own)
                with pytest.raises(RefusedError, match=r"video.front is 32x32, and the server was started for 320x240"):
                    client.act(nested(*inputs()))
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--port", "70000"], "--port must be"),
        (["--api-token", ""], "is empty"),
        (["--host", ""], "--host is empty"),
        (["--seed", "-1"], "--seed must be"),
        (["--camera-size", "frnt=64x64"], "Did you mean 'front'"),
        (["--embodiment", "gr1"], "no embodiment 'gr1'"),
        (["--data-config", "missing.yaml"], "data config missing.yaml cannot be read"),
        (["--port", "TAKEN"], "Address already in use"),
    ],
)
def test_a_wrong_option_is_told_before_the_load(demo_files, client, capsys, words, message):
    port = client.socket.last_endpoint.decode().rpartition(":")[2]
    assert main(["serve", str(demo_files / "groot"), *(word.replace("TAKEN", port) for word in words)]) == 2
    assert message in capsys.readouterr().err
