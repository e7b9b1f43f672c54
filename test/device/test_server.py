"""Real servers in child processes, on sockets in the test's own folder."""

import json
import os
import shutil
import signal
import socket
import stat
import struct
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import msgpack
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support.paths import ROOT
from support.planner_cases import read_case
from support.untrained import write_groot, write_planner
from tt_policy_nodes.cli.main import main
from tt_policy_nodes.device import DeviceManager, client, connect, wire
from tt_policy_nodes.device.session import server_status
from tt_policy_nodes.device.sockets import dial, listen, socket_folder
from tt_policy_nodes.errors import CheckpointError, ConfigError, DeviceError, InputError, ServerLostError
from tt_policy_nodes.groot import GrootPolicy, Overlap
from tt_policy_nodes.planner import DiffusionPlanner, Guidance

SIZES = {"front": (64, 48), "wrist": (64, 48)}
VIDEO = dict(zip(SIZES, np.random.default_rng(0).integers(0, 256, (2, 1, 48, 64, 3), np.uint8), strict=True))
STATE = {"single_arm": [[1, 2, 3, 4, 5]], "gripper": [[6]]}
SCENE = read_case("empty")[0]


def until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


@contextmanager
def by_hand(path, *arguments):
    command = [sys.executable, "-m", "tt_policy_nodes", "device", "--socket", path, "--backend", "torch", *arguments]
    with subprocess.Popen(command, cwd=ROOT) as process:
        try:
            until(lambda: server_status(path, 120))
            yield process
        finally:
            process.send_signal(signal.SIGCONT)
            process.terminate()


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    write_planner(folder / "planner")
    write_groot(folder / "groot")
    return folder


@pytest.fixture(scope="module")
def _server(tmp_path_factory):
    path = tmp_path_factory.mktemp("a long name " * 10) / "device.sock"  # longer than a socket's address
    with by_hand(path) as process:
        yield path
    assert process.returncode == 0 and not path.exists()


@pytest.fixture
def path(_server):
    yield _server
    until(lambda: not server_status(_server)["clients"])


def test_a_client_gets_the_bits_of_a_manager_in_its_own_process(path, models):
    def results(device):
        policy = GrootPolicy.load(models / "groot", device, "new_embodiment", SIZES, seed=3)
        planner = DiffusionPlanner.load(models / "planner", device, steps=2)
        device.start()
        chunks = [policy.act(VIDEO, STATE, "a"), policy.act(VIDEO, STATE, "b", overlap=Overlap(4, 2))]
        plans = [planner.plan(SCENE), planner.plan(read_case("typical")[0], Guidance(500.0, 30.0, None, 1.0))]
        assert plans[1].guided_by == {"start", "centerline"}
        fields = [(plan.prediction, plan.turn_indicator_logit, plan.denoising_steps) for plan in plans]
        return [values for group in (*(chunk.values() for chunk in chunks), *fields) for values in group]

    with connect(path) as remote, DeviceManager("torch") as own:
        for got, wanted in zip(results(remote), results(own), strict=True):
            assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("is_client", [False, True])
def test_the_manuals_example_runs(path, models, is_client):
    example = (ROOT / "docs/api.md").read_text().split("```python")[1].split("```")[0]
    example = example.replace('{"front": (640, 480)}', "sizes").replace("auto", "torch")
    names = {"checkpoint": models / "groot", "model": models / "planner", "sizes": SIZES, "connect": connect}
    names |= {"video": VIDEO, "state": STATE, "scene": SCENE, "path": path}
    exec(example.replace("with DeviceManager(", "with connect(path, ") if is_client else example, names)
    assert names["actions"]["single_arm"].shape[1] == 5 and names["plan"].prediction.shape == (321, 80, 4)


def test_a_client_imports_no_torch_and_its_lease_ends_with_it(path, models):
    program = f"""if True:
        import sys, numpy as np
        from tt_policy_nodes.device import connect
        from tt_policy_nodes.groot import GrootPolicy
        device = connect({str(path)!r}, name="other")
        policy = GrootPolicy.load({str(models / "groot")!r}, device, "new_embodiment", {SIZES})
        device.start()
        policy.act(dict.fromkeys({list(SIZES)}, np.zeros((1, 48, 64, 3), np.uint8)), {STATE}, "a")
        device.freeze("the arm moves")
        print("torch" in sys.modules, flush=True)
        input()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], cwd=ROOT, **pipes) as other, connect(path) as device:
        assert other.stdout.readline() == b"False\n"
        with pytest.raises(ConfigError, match=rf"the arm moves in other \(process {other.pid}\)"):
            DiffusionPlanner.load(models / "planner", device, steps=7)
        other.kill()
        until(lambda: len(device.status()["clients"]) == 1)
        DiffusionPlanner.load(models / "planner", device, steps=7)


def test_a_model_stays_for_the_next_client_unless_its_files_have_changed(path, models, tmp_path):
    folder = shutil.copytree(models / "planner", tmp_path / "planner")

    def loads_after_attaching():
        with connect(path) as device:
            DiffusionPlanner.load(folder, device)
            return device.status()["loads"]

    first = loads_after_attaching()
    assert loads_after_attaching() == first
    os.utime(next(folder.glob("*.pth")), (1, 1))
    assert loads_after_attaching() == first + 1


def test_a_model_is_shared_but_not_taken_from_another_client(path, models):
    with connect(path, name="first") as first, connect(path) as second:
        old = DiffusionPlanner.load(models / "planner", first, steps=2)
        first.start()
        with pytest.raises(ConfigError, match="holds another planner model for first"):
            DiffusionPlanner.load(models / "planner", second, steps=3)
        first.freeze("it drives")
        assert DiffusionPlanner.load(models / "planner", second, steps=2).plan(SCENE).prediction.any()
        with pytest.raises(ConfigError, match="it drives"):
            DiffusionPlanner.load(models / "planner", first, steps=3, replaces=old)
        first.thaw("it drives")
        second.close()
        new = DiffusionPlanner.load(models / "planner", first, steps=3, replaces=old)
        assert len(new.plan(SCENE).denoising_steps) == 4
        with pytest.raises(ConfigError, match="replaced"):
            old.plan(SCENE)
    with pytest.raises(DeviceError, match="closed"):
        new.plan(SCENE)


def test_errors_arrive_as_their_own_kind(path, models, tmp_path):
    folder = shutil.copytree(models / "groot", tmp_path / "groot")
    (folder / "model.safetensors").write_bytes(b"cut")
    with connect(path) as device:
        with pytest.raises(CheckpointError, match="cut off or damaged"):
            GrootPolicy.load(folder, device, "new_embodiment", SIZES)
        with pytest.raises(ConfigError, match="no kind of model 'os'"):
            device.attach("os", {})
        with pytest.raises(ConfigError, match="cannot be sent"):
            device.load("mine", lambda ops: None)
    with pytest.raises(ConfigError, match="has stock_operations False, not True"):
        connect(path, stock_operations=True)
    with pytest.raises(ConfigError, match="has backend torch, not cuda"):
        connect(path, backend="cuda")


def framed(message):
    data = message if isinstance(message, bytes) else msgpack.packb(message)
    return struct.pack("!II", len(data), 8) + data + bytes(8)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (framed(b""), "malformed"),
        (framed(b"\x80\x04N."), "malformed"),  # a pickle
        (framed(b"\x91" * 100_000), "malformed"),
        (framed([1]), "malformed"),
        (framed({"version": 2, "request": "status"}), "protocol version 2, not 1"),
        (framed({"version": 1, "request": "statsu"}), "Did you mean 'status'"),
        (framed({"version": 1, "request": "hello"}), "malformed"),
        (framed({"version": 1, "request": "start", "client": "nobody"}), "must say hello"),
        (framed({"version": 1, "x": {"__array__": ["|O", [1], 0]}}), "holds no numbers"),
        (framed({"version": 1, "x": {"__array__": ["<f4", [1 << 40], 0]}}), "malformed"),
        *((framed({"version": 1, "x": {"__array__": ["<f4", [2], offset]}}), "malformed") for offset in (-4, 4, "")),
        (struct.pack("!II", wire.LARGEST_MESSAGE, 1), "larger than the limit of 256 MiB"),
        (b"GET / HTTP/1.1\r\n\r\n", "larger than the limit"),
    ],
    ids=range(15),
)
def test_a_bad_request_gets_an_error_and_the_server_goes_on(path, data, words):
    with closing(dial(path)) as channel, closing(dial(path)) as stalled:
        stalled.socket.sendall(framed(b"half a message")[:9])
        channel.socket.sendall(data)
        with pytest.raises(InputError, match=words):
            channel.receive(60)
        assert server_status(path, 60)["backend"] == "torch"


@pytest.mark.parametrize(("count", "size"), [(3, 5), (2, 3_000_001), (2000, 3)])
def test_arrays_cross_whole_however_many_and_large(count, size):
    arrays = list(np.random.default_rng(0).integers(0, 1 << 30, (size, count), np.int32).T)
    with ThreadPoolExecutor(1) as pool, ExitStack() as ends:
        sender, receiver = (ends.enter_context(closing(wire.Channel(end))) for end in socket.socketpair())
        sent = pool.submit(sender.send, arrays=arrays)
        np.testing.assert_array_equal(receiver.receive(60)["arrays"], arrays)
        sent.result()
        assert not receiver.has_message(0)


def test_arrays_that_do_not_fit_the_model_are_no_fault_of_the_device(path, models):
    with connect(path) as device:
        policy = GrootPolicy.load(models / "groot", device, "new_embodiment", SIZES, seed=3)
        planner = DiffusionPlanner.load(models / "planner", device, steps=2)
        device.start()
        requests, infer = {}, device.infer
        device.infer = lambda kind, network, request: infer(kind, network, requests.setdefault(kind, request))
        policy.act(VIDEO, STATE, "a")
        planner.plan(SCENE, Guidance(centerline_from=1.0))
        crowd = {**requests["planner"]["entities"], "neighbor": [np.zeros(5000, int)] * 4}
        for kind, model, change in [
            ("groot", policy, {"images": [np.zeros((8, 8, 3), np.uint8)] * 2}),
            ("groot", policy, {"ids": [1] * 100_000}),
            ("groot", policy, {"ids": [1, 2]}),
            ("groot", policy, {"state": np.zeros((7, 7))}),
            ("groot", policy, {"start": np.zeros((500, 3))}),
            ("planner", planner, {"entities": crowd}),
            ("planner", planner, {"start": np.zeros(3)}),
            ("planner", planner, {"route_lanes": None}),
        ]:
            with pytest.raises(InputError):
                infer(kind, model._network, {**requests[kind], **change})
        assert planner.plan(SCENE).prediction.any()


def test_only_the_owner_can_open_the_socket_or_its_folder(path, tmp_path, monkeypatch):
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    with closing(dial(path)) as channel:
        assert channel.socket.family == socket.AF_UNIX
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    folder = socket_folder()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    folder.chmod(0o777)
    with pytest.raises(ConfigError, match="only this user"):
        socket_folder()
    monkeypatch.setattr("os.geteuid", lambda: os.getuid() + 1)
    with pytest.raises(ConfigError, match="another user's"):
        dial(path)


def test_a_users_file_is_never_replaced_by_a_socket(tmp_path):
    (tmp_path / "robot.yaml").write_text("fps: 30")
    with pytest.raises(ConfigError, match="is no socket"):
        listen(tmp_path / "robot.yaml")
    assert (tmp_path / "robot.yaml").read_text() == "fps: 30"


def test_the_command_shows_models_clients_and_leases(path, models, capsys, tmp_path):
    with connect(path, name="mine") as device:
        DiffusionPlanner.load(models / "planner", device, steps=2)
        device.freeze("it drives")
        assert main(["device", "status", "--socket", str(path)]) == 0
        text = capsys.readouterr().out
        assert f"client mine (process {os.getpid()}): uses planner; leases: it drives" in text and str(models) in text
    assert main(["device", "status", "--json", "--socket", str(path)]) == 0
    assert json.loads(capsys.readouterr().out)[str(path)]["backend"] == "torch"
    assert main(["device", "status", "--socket", str(tmp_path / "none")]) == 1
    assert main(["device", "--socket", str(path)]) == 2
    assert "already runs" in capsys.readouterr().err


def test_a_client_gives_up_on_a_stopped_server_and_waits_for_the_next(models, tmp_path, monkeypatch):
    def outcome():
        try:
            return planner.plan(SCENE)
        except ServerLostError as error:
            errors.append(str(error))

    monkeypatch.setattr(client, "WATCHDOG_MARGIN", 0.0)
    path, errors = tmp_path / "device.sock", []
    with by_hand(path, "--device-timeout", "3") as server, connect(path) as device:
        planner = DiffusionPlanner.load(models / "planner", device, steps=2)
        device.start()
        device.freeze("it drives")
        wanted = planner.plan(SCENE)
        server.send_signal(signal.SIGSTOP)
        os.waitpid(server.pid, os.WUNTRACED)  # its other threads go on until the signalled one gets a core
        with pytest.raises(ServerLostError, match="no answer within 3 s"):
            planner.plan(SCENE)
        with pytest.raises(ServerLostError):
            device.freeze("it drives on")
        server.kill()
        until(lambda: not outcome() and "tt-policy device" in errors[-1])  # it starts none in place of the user's
        with by_hand(path):
            assert_array_equal(until(outcome).prediction, wanted.prediction)
            until(lambda: device.status()["clients"][0]["leases"] == ["it drives"])


def test_a_temporary_server_is_started_again_and_ends_with_its_last_client(models, tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise SystemExit('a file in the working folder hid a module')")
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "device.sock"
    with connect(path, backend="torch") as device, connect(path) as other:
        planner = DiffusionPlanner.load(models / "planner", device, steps=2)
        policy = GrootPolicy.load(models / "groot", other, "new_embodiment", SIZES)
        for each in (device, other):
            each.start()
            each.freeze("it moves")
        until(lambda: len(device._recipes) == len(other._recipes) == 2)
        first = device._session
        os.kill(device.status()["process"], signal.SIGKILL)
        until(lambda: device._session is not first and not device._outage and not other._outage)
        for call in (lambda: planner.plan(SCENE), lambda: policy.act(VIDEO, STATE, "a")):
            with pytest.raises(ServerLostError):  # a robot must hear of it, however quick the restart
                call()
            call()
    assert server_status(path) is None and listen(path)


def test_a_temporary_server_that_is_slow_to_open_its_device_still_meets_its_first_client(tmp_path, monkeypatch):
    """Importing torch takes longer than this."""
    program = "from tt_policy_nodes.device import server, temporary; server.LINGER = 0.5; temporary.main()"
    monkeypatch.setattr("tt_policy_nodes.device.temporary.COMMAND", [sys.executable, "-c", program])
    with connect(tmp_path / "device.sock", backend="torch") as device:
        assert device.status()["is_temporary"]


def test_a_queued_call_of_a_client_that_has_gone_is_dropped(models):
    with DeviceManager("torch") as device:
        network = DiffusionPlanner.load(models / "planner", device, steps=2)._network
        device.start()
        asked = []
        with pytest.raises(ConfigError, match="withdrawn"):
            device.run("planner", network, None, is_wanted=lambda: asked.append(threading.current_thread().name))
        assert asked == ["device"]  # when its turn comes
