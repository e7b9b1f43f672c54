"""Seeded episodes in lockstep, with the node's own logic and a policy that is loaded once."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path

import cv2

from tt_policy_nodes.bags.writer import signals_held
from tt_policy_nodes.device import DeviceManager
from tt_policy_nodes.driving.film import write_gif
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.files import new_folder
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.nodes.assembly import device_for
from tt_policy_nodes.nodes.lockstep import LockstepHost
from tt_policy_nodes.nodes.parameters import Parameters
from tt_policy_nodes.nodes.policy import PolicyNode
from tt_policy_nodes.policy.interface import Policy
from tt_policy_nodes.replay.configuration import described
from tt_policy_nodes.scoring.limits import checked_limits
from tt_policy_nodes.sim.bus import DelayedBag, SimBus
from tt_policy_nodes.sim.cameras import Renderer
from tt_policy_nodes.sim.description import describe
from tt_policy_nodes.sim.report import FILM_FILE
from tt_policy_nodes.sim.result import MEASURES, EpisodeResult, SimResult, check_limits
from tt_policy_nodes.sim.scene import PathLike, Scene
from tt_policy_nodes.sim.world import FILM_PERIOD, SimWorld

LONGEST_LATENCY = 5.0  # seconds
_MOST_FILM_FRAMES = 200  # a longer episode's film has fewer a second


class Simulator:
    """A context manager that holds the renderer, the device and the policy. docs/sim.md explains the settings."""

    def __init__(
        self,
        scene: Scene,
        *,
        latency: float = 0.1,
        limits: Mapping[str, float | None] | None = None,
        films: int = 2,
        plain: bool = False,
        all_frames: bool = False,
    ) -> None:
        if not 0 <= latency <= LONGEST_LATENCY:
            raise ConfigError(f"The latency must be from 0 to {LONGEST_LATENCY:g} seconds, not {latency:g}.")
        if scene.values.get("record"):  # it may well be a real robot's dataset
            raise ConfigError("Remove the parameter 'record'. For a dataset, use --all-frames and export the bags.")
        self._limits = checked_limits(limits, MEASURES)
        check_limits(self._limits, scene.is_judged)
        self._scene, self._latency, self._films, self._all_frames = scene, latency, films, all_frames
        self._urdf = describe(scene.model, scene.speeds, None)
        self.renderer = Renderer(scene.model, [*scene.cameras.values(), scene.film_camera], plain)
        self.views: list[tuple[str, bytes]] = []  # each camera's key and first frame, as a PNG file
        self._cleanup = ExitStack()
        self._cleanup.callback(self.renderer.close)
        self._loaded: tuple[DeviceManager, Policy] | None = None

    def __enter__(self) -> Simulator:
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def run(
        self, seeds: Iterable[int], folder: PathLike, on_episode: Callable[[EpisodeResult], None] = lambda _: None
    ) -> SimResult:
        """Each episode gets a new `seed-N` in `folder`. It is the same whatever episodes ran before it."""
        result = SimResult(str(self._scene.path), limits=self._limits)
        counts: Counter[bool | None] = Counter()
        for seed in seeds:
            episode, world = self._play(seed, new_folder(Path(folder, f"seed-{seed}")), result)
            counts[episode.success] += 1
            if counts[episode.success] <= self._films:
                self._film(world, Path(episode.folder, FILM_FILE))
            self.views = self.views or self._views(world)
            result.episodes.append(episode)
            result.problems += [] if episode.is_sound else [f"seed {seed}: {episode.text}"]
            on_episode(episode)
        return result

    def _play(self, seed: int, folder: Path, result: SimResult) -> tuple[EpisodeResult, SimWorld]:
        scene, setup = self._scene, self._scene.node
        with ExitStack() as cleanup:
            bus = SimBus(cleanup.enter_context(closing(DelayedBag(folder / "bag", self._frame_life()))), self._latency)
            surroundings = LockstepHost(bus, "world", Parameters(()))
            send_frame = bus.draw_at_once if self._all_frames else bus.defer
            values = {**scene.values, "seed": seed, "instruction": scene.goal(seed).instruction, "autostart": True}
            parameters = Parameters(PolicyNode.PARAMETERS, values)
            host = LockstepHost(bus, setup.name, parameters, setup.namespace, setup.remappings)
            world = SimWorld(surroundings, scene, seed, self.renderer, self._urdf, send_frame)
            cleanup.callback(self._node(host).close)
            bus.grippers = {topic: controller.take for topic, controller in world.controllers.items()}
            scene.write_parameters(folder / "parameters.yaml", values)
            bus.play(world, cleanup.enter_context(signals_held()))
            status, holds = bus.last_status(host), bus.holds
        assert self._loaded
        device, outcome = self._loaded[0], world.outcome
        result.duration += (bus.time - bus.start) / SECOND
        result.backend, result.backend_name = device.description, device.backend
        result.precision = device.effective_precision
        facts = described(parameters) | {"task": str(scene.task_path or "none"), "latency": f"{self._latency:g} s"}
        result.setup = result.setup or {host.name: facts}

        text = outcome.text if outcome else f"{host.name} sent no command. Its last status: {status}"
        if not outcome and not result.episodes:  # the set-up is wrong, and the others would go the same way
            raise ConfigError(text)
        episode = EpisodeResult(
            seed,
            world.goal.instruction,
            bool(outcome and outcome.success) if scene.is_judged else None,
            text,
            outcome.seconds if outcome else 0.0,
            outcome.measures.get("distance") if outcome else None,
            holds,
            outcome is not None and not world.is_unstable,
            str(folder),
            bus.warnings,
        )
        return episode, world

    def _node(self, host: LockstepHost) -> PolicyNode:
        if self._loaded:
            device, policy = self._loaded
            node = PolicyNode(host, host.parameters, device, policy)
        else:
            device = self._cleanup.enter_context(device_for([host]))
            node = PolicyNode(host, host.parameters, device)
            device.start()
            self._loaded = device, node.policy
        node.policy.reset(host.parameters.seed)
        return node

    def _frame_life(self) -> int:
        """The longest that a frame can wait for the observation that takes it."""
        robot, history = self._scene.robot, self._scene.embodiment.video_history
        age = max(camera.max_age or robot.max_age for camera in robot.cameras.values())
        return round((age + (1 - history[0]) / robot.fps + self._latency) * SECOND)

    def _film(self, world: SimWorld, path: Path) -> None:
        stride = math.ceil(len(world.shots) / _MOST_FILM_FRAMES)
        frames = [self.renderer.draw(self._scene.film_camera, state) for state in world.shots[::-stride][::-1]]
        write_gif(path, frames, round(1000 * stride * FILM_PERIOD))

    def _views(self, world: SimWorld) -> list[tuple[str, bytes]]:
        frames = {it.key: self.renderer.draw(it, world.shots[0]) for it in self._scene.cameras.values()}
        return [(key, cv2.imencode(".png", pixels[..., ::-1])[1].tobytes()) for key, pixels in frames.items()]
