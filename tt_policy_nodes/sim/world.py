"""One episode in MuJoCo. It sees only a `Host`, so it runs unchanged in lockstep and on DDS."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import mujoco
import numpy as np

from tt_policy_nodes.demo.judge import Judge
from tt_policy_nodes.demo.world import Episode, Outcome
from tt_policy_nodes.messages.codec import SECOND, Message, header, make
from tt_policy_nodes.messages.deferred import DeferredImage
from tt_policy_nodes.messages.endpoints import Publisher, Qos
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.sim.cameras import Camera, Renderer, snapshot
from tt_policy_nodes.sim.controllers import CONTROLLERS
from tt_policy_nodes.sim.scene import Scene

FrameSender = Callable[[Publisher, DeferredImage], None]

FILM_PERIOD = 0.1  # seconds
_LEAST_STATE_RATE = 50  # Hz, of the state topics and the judge. It is a multiple of the cameras' rate
_CONTROL_PERIOD = 0.004  # seconds, as nearly as the model's time step allows
_DIVERGED = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC")]


class SimWorld(Episode):
    def __init__(
        self, host: Host, scene: Scene, seed: int, renderer: Renderer, urdf: str, send_frame: FrameSender
    ) -> None:
        super().__init__(host, seed)
        self._scene, self._model, self._renderer, self._send_frame = scene, scene.model, renderer, send_frame
        self.data = mujoco.MjData(scene.model)
        self._substeps = max(1, round(_CONTROL_PERIOD / scene.model.opt.timestep))
        self._step = round(self._substeps * scene.model.opt.timestep * SECOND)
        self._ticks_in_a_frame = math.ceil(_LEAST_STATE_RATE / scene.robot.fps)
        self._rate, self._ticks = scene.robot.fps * self._ticks_in_a_frame, 0

        self.controllers = {
            it.topic: CONTROLLERS[it.kind](host, it, self.data, self._on_command) for it in scene.routes
        }
        self._sensors = [(host.publisher(topic, it.type, Qos(depth=10)), it) for topic, it in scene.sensors.items()]
        self._cameras = [(host.publisher(topic, it.type, Qos()), it) for topic, it in scene.cameras.items()]
        topic = scene.resolve(scene.robot.urdf_topic or "robot_description")
        description = host.publisher(topic, "std_msgs/msg/String", Qos(transient_local=True))
        description.publish(make(description.type, data=urdf))
        self.reset(seed)
        self._publish()
        host.timer(1 / self._rate, self._tick)

    def reset(self, seed: int) -> None:
        """Begin the episode of this seed."""
        scene = self._scene
        self.seed, self.has_begun, self.outcome = seed, False, None
        self.goal = scene.goal(seed)
        scene.placement.reset(self.data, np.random.default_rng(seed), self.goal)
        for controller in self.controllers.values():
            controller.restart()
        self.shots = [snapshot(self._model, self.data)]  # for a film, one each FILM_PERIOD
        self._judge = Judge(self._rate, scene.task.dwell, scene.time_limit)
        self._time = self._last_shot = self.host.now()  # the first is how far the physics has come

    @property
    def is_unstable(self) -> bool:
        """MuJoCo has then reset the scene by itself, and goes on."""
        return bool(self.data.warning.number[_DIVERGED].any())

    def _on_command(self) -> None:
        self._advance()
        self.has_begun = True

    def _advance(self) -> None:
        while self._time + self._step <= self.host.now():
            self._time += self._step
            for controller in self.controllers.values():
                controller.drive(self._time, self._step)
            mujoco.mj_step(self._model, self.data, self._substeps)

    def _tick(self) -> None:
        self._advance()
        mujoco.mj_forward(self._model, self.data)  # a step leaves poses and sensors as they were before it
        self._ticks += 1
        if self.outcome is None:
            self._look()
        self._publish()

    def _look(self) -> None:
        judge = self._judge
        if self.is_unstable:
            text = "The physics became unstable. Give the model a shorter time step or softer servos."
            self.outcome = Outcome(False, text, judge.seconds)
        elif self.has_begun:
            judge.step(self.goal.is_met(self.data))
            if judge.has_ended or self.host.now() - self._last_shot >= (FILM_PERIOD - 0.5 / self._rate) * SECOND:
                self.shots.append(snapshot(self._model, self.data))
                self._last_shot = self.host.now()
            if judge.has_ended:
                self.outcome = self._outcome()

    def _outcome(self) -> Outcome:
        success, seconds, distance = self._judge.success, self._judge.seconds, self.goal.distance(self.data)
        text = f"It succeeded after {seconds:.1f} s" if success else f"It did not succeed within {seconds:.3g} s"
        if not self.goal.is_judged:
            text = f"It ran for {seconds:.3g} s"
        if distance is None:
            return Outcome(success, f"{text}.", seconds)
        return Outcome(success, f"{text}, and ended {100 * distance:.1f} cm away.", seconds, {"distance": distance})

    def _publish(self) -> None:
        """Frames come last, since the node may take an observation as soon as it has them."""
        now = self.host.now()
        for controller in self.controllers.values():
            controller.report(now)
        for publisher, sensor in self._sensors:
            publisher.publish(sensor.read(self.data, now))
        if self._ticks % self._ticks_in_a_frame == 0:
            state = snapshot(self._model, self.data)
            for publisher, camera in self._cameras:
                self._send_frame(publisher, DeferredImage(header(now), partial(self._frame, camera, state, now)))

    def _frame(self, camera: Camera, state: np.ndarray, stamp: int) -> Message:
        return camera.message(self._renderer.draw(camera, state), stamp)
