"""What `tt-policy serve` adds to a call with two 640x480 images.

    python benchmarks/serve_cost.py

It is a client's time for a call over loopback to another process, less the time that this same call spent in the
policy's `act`. The model is the demo's, and every call has new frames. `host_path.py --server` measures the way to a
device server, which is part of `act`.
"""

import multiprocessing
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test"))

from support.policy_client import Client, as_npy, as_raw, loaded, nested, packed, serving, unpacked
from tt_policy_nodes.demo.world import MODELS
from tt_policy_nodes.device import DeviceManager

WARM_UP, CALLS = 10, 150
SPANS = ("from send to receive", "with the client's own packing")


def serve(pipe):
    with DeviceManager("torch", threads=1) as device:
        model, modalities = loaded(MODELS / "arm", device)
        act, seconds = model._policy.act, []

        def timed(*arguments):
            began = time.perf_counter()
            actions = act(*arguments)
            seconds.append(time.perf_counter() - began)
            return actions

        model._policy.act = timed
        with serving(model, modalities) as client:
            pipe.send(client.socket.last_endpoint.decode())
            while pipe.recv():
                pipe.send(seconds[-CALLS:])


def call(client, video, state):
    """The seconds of each of SPANS."""
    for clip in video.values():
        clip += 1
    began = time.perf_counter()
    data = {"observation": nested(video, state, ["touch the red block"]), "options": None}
    request = packed({"endpoint": "get_action", "data": data}, client.form)
    sent = time.perf_counter()
    client.socket.send(request)
    reply = client.socket.recv()
    received = time.perf_counter()
    assert "gripper" in unpacked(reply, client.form)[0]
    return received - sent, time.perf_counter() - began


if __name__ == "__main__":
    pipe, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=serve, args=(theirs,)).start()
    theirs.close()
    address, random = pipe.recv(), np.random.default_rng(0)
    video = {name: random.integers(0, 256, (1, 1, 480, 640, 3), np.uint8) for name in ("front", "wrist")}
    state = {"single_arm": np.zeros((1, 1, 5), np.float32), "gripper": np.zeros((1, 1, 1), np.float32)}
    for name, form in (("npy, as N1.5 and N1.6 send", as_npy), ("raw, as N1.7 sends", as_raw)):
        with closing(Client(address, form)) as client:
            seconds = np.array([call(client, video, state) for _ in range(WARM_UP + CALLS)])
        pipe.send(True)
        added = 1e3 * (seconds[-CALLS:].T - pipe.recv())
        for span, (median, high) in zip(SPANS, np.percentile(added, (50, 95), axis=1).T, strict=True):
            print(f"{name}, {span}: adds {median:.2f} ms (median), {high:.2f} ms (p95)")
    pipe.send(False)
