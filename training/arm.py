"""Trains the demo's toy GR00T by flow matching, through the stages of the package's own network.

Like upstream's, the training knows nothing of real-time chunking.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save
from torch.nn import functional

from training.arm_checkpoint import write_description
from training.arm_demonstrations import UNITS, Samples, demonstrate
from training.fitting import SEED, WIDTH, Schedule, Tensors, fit, for_each
from tt_policy_nodes.backends.graph import Stage
from tt_policy_nodes.backends.torch_backend import TorchOps
from tt_policy_nodes.demo.arm_body import COLOURS, JOINTS, instruction
from tt_policy_nodes.demo.arm_render import CAMERA_SIZE, front_view
from tt_policy_nodes.groot.checkpoint.config import token_grid
from tt_policy_nodes.groot.checkpoint.description import Description
from tt_policy_nodes.groot.inputs.images import ImagePipeline
from tt_policy_nodes.groot.inputs.prompt import PromptForm
from tt_policy_nodes.groot.inputs.tokenizer import TextTokenizer
from tt_policy_nodes.groot.network.forward import GrootNetwork
from tt_policy_nodes.groot.network.model import GrootModel

SCHEDULE = Schedule(rounds=12, samples=4096, passes=4, rate=3e-3)


def train(folder: Path) -> None:
    random = np.random.default_rng(SEED)
    write_description(folder, demonstrate(4 * SCHEDULE.samples, random))
    learner = Learner(Description(folder))
    weights = learner.weights.made | dict(learner.probes.named_parameters())
    fit("arm", weights, lambda count: learner.encode(demonstrate(count, random)), learner.losses, SCHEDULE)
    (folder / "model.safetensors").write_bytes(save(learner.weights.saved()))


class Weights:
    """Makes each tensor that the network asks for, so that no list of names has to be kept in step with it."""

    def __init__(self) -> None:
        self.made: Tensors = {}
        self._shapes: dict[str, tuple[int, ...]] = {}

    def __contains__(self, name: str) -> bool:
        return False  # none of the optional ones

    def read(
        self, name: str, shape: tuple[int, ...], part: int | slice = slice(None), widen: bool = True
    ) -> torch.Tensor:
        if name not in self.made:
            self.made[name], self._shapes[name] = _initial(name, shape).requires_grad_(), shape
        return self.made[name].view(shape)[part]

    def saved(self) -> Tensors:
        return {name: x.detach().view(self._shapes[name]).bfloat16() for name, x in self.made.items()}


class Learner:
    def __init__(self, description: Description) -> None:
        self._config, self._robot = description.config, description.embodiment(None)
        self._pipeline = ImagePipeline(self._config.version, description.robots.images, None)
        height, width, _ = self._pipeline(np.zeros((*CAMERA_SIZE[::-1], 3), np.uint8)).shape
        self._size, tokens = (height, width), int(np.prod(token_grid(self._config, (height, width))))
        self._form = PromptForm(self._config, TextTokenizer(description.folder), [tokens], True, 8)
        self._prompts = [self._form(instruction(colour)) for colour in COLOURS]
        self.weights = Weights()
        self._network()
        # A backbone that starts from nothing learns to see much sooner if it is asked directly. These are not saved.
        self.probes = torch.nn.ModuleList(
            [torch.nn.Linear(tokens * WIDTH, 2 * len(COLOURS)), torch.nn.Linear(WIDTH, len(JOINTS) - 1)]
        )

    def encode(self, samples: Samples) -> Tensors:
        """The network's inputs as the policy makes them, and what it should answer."""
        robot, network, encoded = self._robot, self._network(), []
        for task, measured, commands in zip(samples.tasks, samples.measured, samples.commands * UNITS, strict=True):
            state = dict(zip(robot.state, np.split(measured[None] * UNITS, [5], axis=1), strict=True))
            actions = [
                key.scale.limit(key.scale.normalize(key.offsets(commands[:, columns], state)))
                for _, key, columns in robot.action_columns()
            ]
            image = self._pipeline(front_view(measured, task.blocks))
            call = network.call({}, [image], robot.normalize_state(state), np.hstack(actions), np.ones(robot.rows))
            encoded.append({**call.inputs, **call.late_inputs()})
        data = {name: torch.stack([each[name] for each in encoded]) for name in ("pixels0", "state", "start")}
        blocks = np.array([task.blocks for task in samples.tasks]) - [0.225, 0]
        return data | {
            "named": torch.tensor([task.named for task in samples.tasks]),
            "blocks": torch.from_numpy(blocks / 0.1).float().flatten(1),
            "goals": torch.from_numpy(samples.goals[:, :5] - [0, 0.5, 1.5, 1.1, 0.8]).float() * 2,
        }

    def losses(self, batch: Tensors) -> torch.Tensor:
        """Mean squares: of the two probes, then of the velocity at each of the sampler's steps."""
        network, rows = self._network(), self._robot.rows
        stages, steps = network.graphs[0].stages, self._config.head.num_inference_timesteps
        prompts = [network.prompt_inputs(ids) for ids in self._prompts]
        shared = {name: x for name, x in prompts[0].items() if name != "text"}  # the prompts differ in one token
        inputs = {
            "pixels0": batch["pixels0"],
            "state": batch["state"],
            "text": torch.stack([prompt["text"] for prompt in prompts])[batch["named"]],
        }
        values = _run(stages[:-steps], shared, inputs)
        losses = [
            functional.mse_loss(self.probes[0](values["image_features"].flatten(1)), batch["blocks"]),
            functional.mse_loss(self.probes[1](values["backbone_features"][:, -1]), batch["goals"]),
        ]
        context = {name: x for name, x in values.items() if name.startswith("keys") or name == "fixed_rows"}
        for step, stage in enumerate(stages[-steps:]):
            own = slice(step % 2, None, 2)
            target, share = batch["start"][own], step / steps
            noise = torch.randn_like(target)
            noisy = (1 - share) * noise + share * target
            inputs = {
                name: tuple(part[own] for part in x) if isinstance(x, tuple) else x[own] for name, x in context.items()
            }
            inputs["actions" if step else "start"] = noisy
            velocity = _run([stage], {**shared, "step_sizes": torch.ones(1)}, inputs)["actions"] - noisy
            losses.append(functional.mse_loss(velocity[:, :rows], (target - noise)[:, :rows]))
        return torch.stack(losses)

    def _network(self) -> GrootNetwork:
        """Built anew for each step, because building folds the weights."""
        model = GrootModel(TorchOps(), self.weights, self._config, self._robot)
        return GrootNetwork(model, [self._size], self._form.most_text_tokens, keeps_prefix=False)


def _run(stages: Sequence[Stage], shared: Tensors, batched: Tensors) -> Tensors:
    def one(inputs: Tensors) -> Tensors:
        results: Tensors = {}
        for stage in stages:
            results.update(stage.run({**shared, **inputs, **results}))
        return results

    return for_each(one, batched)


def _initial(name: str, shape: tuple[int, ...]) -> torch.Tensor:
    """Without the axis of embodiments, which has one entry."""
    if name.endswith((".b", ".bias")):
        return torch.zeros(shape[-1])
    if len(shape) == 1:
        return torch.ones(shape)
    if name.endswith(".W"):
        return torch.randn(shape[1:]) / shape[1] ** 0.5
    if "embed_tokens" in name or "position_embedding" in name:
        return 0.3 * torch.randn(shape)
    quiet = any(part in name for part in ("norm1.linear", "proj_out_1", "to_out", "net.2", "o_proj", "down_proj"))
    return torch.randn(shape) / shape[1] ** 0.5 * (0.2 if quiet else 1.0)
