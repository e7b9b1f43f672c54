"""The world on DDS, for a node that the user starts. It serves until it is interrupted."""

from __future__ import annotations

import shlex
import signal
import sys
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from tt_policy_nodes.demo.bridge import Bridge
from tt_policy_nodes.demo.loopback import use_own_domain
from tt_policy_nodes.messages.codec import SECOND, make
from tt_policy_nodes.messages.deferred import DeferredImage
from tt_policy_nodes.messages.endpoints import Publisher, Qos
from tt_policy_nodes.nodes.lockstep import LockstepHost
from tt_policy_nodes.nodes.parameters import Parameters
from tt_policy_nodes.ros.gripper_server import serve_gripper
from tt_policy_nodes.ros.peer import joined
from tt_policy_nodes.sim.cameras import Renderer
from tt_policy_nodes.sim.description import describe
from tt_policy_nodes.sim.scene import Scene
from tt_policy_nodes.sim.world import SimWorld

RESET_TOPIC = "/sim/reset"
_STEP = 0.01  # seconds of the world's clock
_TIME_TO_STOP = SECOND


def serve(scene: Scene, folder: Path, seed: int, domain: int | None, speed: float, plain: bool) -> None:
    """The clock runs at `speed` times real time, or as fast as the cameras can be drawn."""
    for number in (signal.SIGINT, signal.SIGTERM):  # a script's background job starts with SIGINT ignored
        signal.signal(number, signal.default_int_handler)
    values = {**scene.values, "instruction": scene.goal(seed).instruction, "use_sim_time": True}
    scene.write_parameters(folder / "parameters.yaml", values)
    domain = use_own_domain(folder, domain)
    with ExitStack() as cleanup, suppress(KeyboardInterrupt):
        renderer = cleanup.enter_context(closing(Renderer(scene.model, scene.cameras.values(), plain)))
        bridge = Bridge(cleanup.enter_context(joined("sim")))
        host = LockstepHost(bridge, "sim", Parameters(()))
        urdf = describe(scene.model, scene.speeds, folder / "meshes")
        world = SimWorld(host, scene, seed, renderer, urdf, _draw_if_heard)
        _serve_resets(bridge, world, scene)
        bridge.connect(host)
        for name, controller in world.controllers.items():
            if controller.route.kind == "gripper_action":
                serve_gripper(bridge.peer, name, controller.take)
        print(_how_to_start(scene, folder, domain), flush=True)

        due, told = time.monotonic(), None
        while True:
            due = max(due + _STEP / speed, time.monotonic() - _STEP)
            bridge.spin(due)
            bridge.advance(round(_STEP * SECOND))
            if world.outcome and world.outcome is not told:
                told = world.outcome
                print(f"Seed {world.seed}: {told.text}", flush=True)


def _draw_if_heard(publisher: Publisher, image: DeferredImage) -> None:
    if publisher.has_subscribers():
        publisher.publish(image.draw())


def _serve_resets(bridge: Bridge, world: SimWorld, scene: Scene) -> None:
    """The policy is disabled first, or its commands would pull the arm back to where it was."""
    instructions = world.host.publisher(scene.resolve("~/instruction"), "std_msgs/msg/String", Qos())
    enable = bridge.peer.switch(scene.resolve("~/enable"))

    def begin(_: object) -> None:
        enable(False)
        bridge.schedule(bridge.time + _TIME_TO_STOP, finish)

    def finish() -> None:
        world.reset(world.seed + 1)
        if world.goal.instruction:
            instructions.publish(make(instructions.type, data=world.goal.instruction))
        print(f"Seed {world.seed} is set up. Enable the policy, or give it a task.", flush=True)

    world.host.subscribe(RESET_TOPIC, "std_msgs/msg/Empty", Qos(), begin)


def _how_to_start(scene: Scene, folder: Path, domain: int) -> str:
    node = scene.node
    arguments = {
        "python": sys.executable,
        "policy_params": folder / "parameters.yaml",
        "namespace": node.namespace.strip("/"),
        "policy_name": "" if node.name == node.node.NAME else node.name,
        "policy_remap": " ".join(f"{source}:={target}" for source, target in node.remappings),
        **dict.fromkeys(("use_sim_time", "autostart", "rviz"), "true"),
    }
    words = shlex.join(f"{name}:={value}" for name, value in arguments.items() if value)
    return (
        f"{scene.path} is served on loopback until Ctrl-C. In another terminal:\n"
        f"  export ROS_DOMAIN_ID={domain} ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST\n"
        f"  ros2 launch tt_policy_nodes policy.launch.py {words}\n"
        f"  ros2 topic pub --once {RESET_TOPIC} std_msgs/msg/Empty  # sets up the next seed"
    )
