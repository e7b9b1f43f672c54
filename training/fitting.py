"""What the training of both toy models shares."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

Tensors = dict[str, torch.Tensor]

WIDTH = 64  # of both models
SEED = (1, 1)  # no episode's: theirs are single numbers
BATCH = 64
_WARM_UP = 50  # steps


@dataclass(frozen=True)
class Schedule:
    rounds: int  # each has new demonstrations
    samples: int
    passes: int
    rate: float


def fit(
    title: str,
    weights: Mapping[str, torch.Tensor],
    demonstrations: Callable[[int], Tensors],
    losses: Callable[[Tensors], torch.Tensor],
    schedule: Schedule,
) -> None:
    """`losses` gives a vector of mean squares for a batch."""
    matrices = [
        name for name, x in weights.items() if x.ndim == 2 and min(x.shape) >= WIDTH and "embed_tokens" not in name
    ]
    others = [x for name, x in weights.items() if name not in matrices]
    optimizers = [
        torch.optim.Muon([weights[name] for name in matrices], schedule.rate, 0.02, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, schedule.rate, betas=(0.9, 0.98), weight_decay=0.0),
    ]
    steps, began = schedule.rounds * schedule.passes * schedule.samples // BATCH, time.process_time()
    rates = [
        torch.optim.lr_scheduler.LambdaLR(each, lambda step: min((step + 1) / _WARM_UP, 1 - step / steps))
        for each in optimizers
    ]
    for number in range(1, schedule.rounds + 1):
        data, history = demonstrations(schedule.samples), []
        for batch in torch.cat([torch.randperm(schedule.samples) for _ in range(schedule.passes)]).split(BATCH):
            errors = losses({name: values[batch] for name, values in data.items()}).sqrt()
            errors.sum().backward()  # roots, so that each term keeps its say as it shrinks
            torch.nn.utils.clip_grad_norm_(list(weights.values()), 1.0)
            for optimizer, rate in zip(optimizers, rates, strict=True):
                optimizer.step()
                optimizer.zero_grad()
                rate.step()
            history.append(errors.detach())
        listed = " ".join(f"{error:.4f}" for error in torch.stack(history[-64:]).mean(0))
        seconds = time.process_time() - began
        print(f"{title}, round {number} of {schedule.rounds}: errors {listed}, {seconds:.0f} CPU s", flush=True)


def for_each(function: Callable[[Tensors], Tensors], batch: Tensors) -> Tensors:
    """The package's networks take one observation, and vmap makes that a batch."""
    with sdpa_kernel(SDPBackend.MATH):  # the fused kernel cannot be batched
        return torch.vmap(function)(batch)
