"""The demo: the nodes in a process of their own, in closed loop over DDS with the worlds in this one."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tt_policy_nodes.bags.writer import BagWriter
from tt_policy_nodes.demo.bridge import Bridge
from tt_policy_nodes.demo.film import Film
from tt_policy_nodes.demo.loopback import use_own_domain
from tt_policy_nodes.demo.world import NAMESPACE, World
from tt_policy_nodes.errors import PolicyNodesError
from tt_policy_nodes.files import write_yaml
from tt_policy_nodes.messages.codec import SECOND, Message
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.nodes.assembly import node_class
from tt_policy_nodes.nodes.diagnostics import DIAGNOSTICS_TOPIC, DIAGNOSTICS_TYPE
from tt_policy_nodes.ros.peer import joined

_START_TIMEOUT = 1800  # seconds; a card compiles its kernels the first time
_OUTPUT_TIMEOUT = 120
_STEP, _LONGEST_STEP = 0.01, 5.0  # seconds of the worlds' time, and the most real time that those may take


def run_demo(folder: Path, models: Mapping[type[World], str], backend: str, seed: int, domain: int | None) -> bool:
    """Runs one episode of each world, leaves its files in `folder`, and says whether all succeeded."""
    parameters = _write_parameters(folder, models, backend, seed)
    _say(f"Starting the nodes on loopback, with ROS_DOMAIN_ID={use_own_domain(folder, domain)}.")
    which = "both" if len(models) > 1 else next(iter(models)).KIND
    ros_arguments = ["-r", f"__ns:={NAMESPACE}", "--params-file", str(parameters), "-p", "use_sim_time:=true"]
    with ExitStack() as cleanup:
        nodes = cleanup.enter_context(_child(["run", which, "--ros-args", *ros_arguments]))
        peer = cleanup.enter_context(joined("worlds"))
        bridge = Bridge(peer, cleanup.enter_context(closing(BagWriter(folder / "bag"))))
        statuses: list[Message] = []
        peer.subscribe(DIAGNOSTICS_TOPIC, DIAGNOSTICS_TYPE, Qos(), statuses.append, lazy=True)
        deadline = time.monotonic() + _START_TIMEOUT
        while not statuses:
            _check(nodes, deadline, "the nodes to start")
            _step(bridge, [], time.monotonic() + _STEP)

        worlds = [bridge.add(kind, seed) for kind in models]
        film = Film(worlds)
        _play(bridge, worlds, film, nodes)
    if nodes.returncode:
        raise PolicyNodesError(f"The nodes ended with status {nodes.returncode}.")
    film.save(folder / "demo.gif")
    return all(world.outcome and world.outcome.success for world in worlds)


def _play(bridge: Bridge, worlds: Sequence[World], film: Film, nodes: subprocess.Popen[bytes]) -> None:
    """In real time, but ever slower while an output is overdue. The clock cannot stop: the nodes' timers run on it."""
    enable_policy = bridge.peer.switch(f"{NAMESPACE}/{node_class('policy').NAME}/enable")
    running, served, due = list(worlds), time.monotonic(), time.monotonic()
    while running:
        begun, now = [world for world in running if world.has_begun], time.monotonic()
        waiting = [world for world in begun if world.is_waiting()]
        if begun and not waiting:
            served = now
        _check(nodes, served + _OUTPUT_TIMEOUT, "the nodes' output")
        due = max(due + _STEP, now - _STEP)
        _step(bridge, waiting, max(due, now + min(now - served, _LONGEST_STEP)) if waiting else due)
        film.shoot()
        for world in begun:
            if world.outcome:
                running.remove(world)
                _say(world.outcome.text)
                if world.KIND == "policy":  # the clock no longer waits for its chunks
                    enable_policy(False)


def _step(bridge: Bridge, waiting: Sequence[World], until: float) -> None:
    bridge.spin(until, lambda: not waiting or any(world.is_waiting() for world in waiting))
    bridge.advance(round(_STEP * SECOND))


def _check(nodes: subprocess.Popen[bytes], deadline: float, what: str) -> None:
    if nodes.poll() is not None or time.monotonic() > deadline:
        raise PolicyNodesError(f"The demo gave up waiting for {what}. The nodes' log above says why.")


def _write_parameters(folder: Path, models: Mapping[type[World], str], backend: str, seed: int) -> Path:
    sections = {
        f"{NAMESPACE}/{node_class(kind.KIND).NAME}": {
            "ros__parameters": {"backend": backend, "seed": seed, **kind.prepare(folder, model)}
        }
        for kind, model in models.items()
    }
    path = folder / "parameters.yaml"
    write_yaml(path, sections)
    return path


@contextmanager
def _child(arguments: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the child is stopped then too
    threads = str(max(1, (os.cpu_count() or 1) - 1))  # the worlds need a core
    command, environment = (
        [sys.executable, "-m", "tt_policy_nodes", *arguments],
        {"OMP_NUM_THREADS": threads, **os.environ},
    )
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment) as child:
        try:
            yield child
        finally:
            child.terminate()
            child.wait()


def _say(text: str) -> None:
    print(text, flush=True)
