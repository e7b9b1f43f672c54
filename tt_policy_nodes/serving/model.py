"""The policy that is served, loaded for the size of its clients' frames, which no message announces."""

from __future__ import annotations

import logging
import secrets
from collections.abc import Mapping
from typing import Any

import numpy as np

from tt_policy_nodes.control.cuts import cut_embodiment, cut_policy
from tt_policy_nodes.control.robot import Robot
from tt_policy_nodes.device import Device
from tt_policy_nodes.errors import ConfigError, DeviceError, InputError, PolicyNodesError, ServerLostError, choices
from tt_policy_nodes.policy.embodiment import Embodiment
from tt_policy_nodes.policy.interface import Checkpoint
from tt_policy_nodes.serving.batches import Batch, Observation

Sizes = Mapping[str, tuple[int, int]]  # each camera's width and height

_USUAL_SIZE = (640, 480)
# What NVIDIA's own clients send, by a word in the tag or a camera's name. Loading again may outlast their time-out.
_CLIENTS_SIZES = {
    **dict.fromkeys(("libero", "widowx", "res256"), (256, 256)),
    "google": (320, 256),
    "droid": (320, 180),
}

log = logging.getLogger(__name__)


class ServedModel:
    def __init__(
        self,
        checkpoint: Checkpoint,
        embodiment: Embodiment,
        fixed_sizes: Sizes,
        settings: Mapping[str, Any],
        robot: Robot | None = None,
        seed: int | None = None,
    ) -> None:
        """Cameras with no fixed size follow the requests. `settings` go to `Checkpoint.load`, and `robot` cuts keys."""
        if unknown := [name for name in fixed_sizes if name not in embodiment.cameras]:
            raise ConfigError(
                f"'{embodiment.tag}' has no camera '{unknown[0]}'. {choices(unknown[0], embodiment.cameras)}"
            )
        self.embodiment = cut_embodiment(robot, embodiment) if robot else embodiment
        self.fault: DeviceError | None = None  # after which the device's state is unknown
        self._checkpoint, self._fixed_sizes, self._robot, self._seed = checkpoint, fixed_sizes, robot, seed
        self._was_seeded = False
        self._settings = {**settings, "embodiment": embodiment.tag}
        names = " ".join((embodiment.tag, *embodiment.cameras))
        usual = next((size for word, size in _CLIENTS_SIZES.items() if word in names), _USUAL_SIZE)
        self.sizes = {**dict.fromkeys(embodiment.cameras, usual), **embodiment.camera_sizes, **fixed_sizes}
        # NVIDIA's server gives steps as they are, and its clients add them up themselves.
        self._options = {"add_steps": False} if any(key.steps for key in embodiment.actions.values()) else {}

    def start(self, device: Device) -> None:
        self._device = device
        self._load(self.sizes)
        device.start()

    def act(self, batch: Batch) -> list[dict[str, np.ndarray]]:
        for observation in batch.observations:  # before any time is spent
            self._policy.check_instruction(observation.instruction)
        if batch.camera_sizes != self.sizes:
            self._resize(batch.camera_sizes)
        try:
            chunks = [self._chunk(observation) for observation in batch.observations]
        except DeviceError as error:
            self.fault = None if isinstance(error, ServerLostError) else error
            raise
        if not self._device.has_values:  # its zeros decode to a real pose
            raise ConfigError("The call ran on the mock card, which computes no values. Serve on another back end.")
        return chunks

    def _chunk(self, observation: Observation) -> dict[str, np.ndarray]:
        seed = self._seed if observation.seed is None else observation.seed
        # No observation may go on with the noise of another's seed. Seeding each one would cost 0.2 ms.
        self._policy.reset(secrets.randbits(64) if seed is None and self._was_seeded else seed)
        self._was_seeded = seed is not None
        options: dict[str, Any] = self._options | ({} if observation.noise is None else {"noise": observation.noise})
        return self._policy.act(observation.video, observation.state, observation.instruction, **options)

    def _resize(self, sizes: Sizes) -> None:
        for name, fixed in self._fixed_sizes.items():
            if sizes[name] != fixed:
                raise InputError(
                    f"video.{name} is {_text(sizes[name])}, and the server was started for {_text(fixed)}."
                )
        flags = " ".join(f"--camera-size {name}={_text(size)}" for name, size in sizes.items())
        log.warning("Loading the model for frames of another size. To have it ready at the start, give %s.", flags)
        try:
            self._load(sizes, replaces=self._whole)
        except PolicyNodesError as error:
            raise InputError(f"The model cannot be loaded for frames of this size. {error}") from error

    def _load(self, sizes: Sizes, **replaced: Any) -> None:
        self._whole = self._checkpoint.load(self._device, camera_sizes=sizes, **self._settings, **replaced)
        self._policy, self.sizes = cut_policy(self._robot, self._whole) if self._robot else self._whole, dict(sizes)


def _text(size: tuple[int, int]) -> str:
    return f"{size[0]}x{size[1]}"
