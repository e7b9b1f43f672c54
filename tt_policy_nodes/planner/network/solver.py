"""DPM-Solver++(2M) on the planner's noise schedule, second order to the end as in Autoware's node."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tt_policy_nodes.backends.ops import Ops, Precision, Tensor
from tt_policy_nodes.planner.network.denoiser import Context, Denoiser

_BETA_MIN, _BETA_MAX, _LAST_TIME = 0.1, 20.0, 1e-3


def noise_levels(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """alpha and sigma: the shares of the clean trajectory and of the noise at these diffusion times."""
    log_alpha = -(_BETA_MAX - _BETA_MIN) / 4 * times**2 - _BETA_MIN / 2 * times
    return np.exp(log_alpha), np.sqrt(-np.expm1(2 * log_alpha))


def schedule(steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The times of the `steps + 1` evaluations, and each update's weights for x and the two newest estimates."""
    first, last = np.log(np.divide(*noise_levels(np.array([1.0, _LAST_TIME]))))
    half_log_snr = np.linspace(first, last, steps + 1)
    u = np.logaddexp(0, -2 * half_log_snr)
    times = 2 * u / (np.sqrt(_BETA_MIN**2 + 2 * (_BETA_MAX - _BETA_MIN) * u) + _BETA_MIN)
    alpha, sigma = noise_levels(times)
    gain = -alpha[1:] * np.expm1(-np.diff(half_log_snr))
    history = np.where(np.arange(steps) > 0, 0.5, 0.0)
    return times, np.stack([sigma[1:] / sigma[:-1], gain * (1 + history), -gain * history], axis=1)


class Solver:
    def __init__(self, ops: Ops, denoiser: Denoiser, steps: int) -> None:
        self._ops, self._denoiser = ops, denoiser
        times, updates = schedule(steps)
        self._modulations = [denoiser.modulation(time) for time in times.tolist()]
        future = denoiser.future[None]
        self._updates = [
            [ops.constant(row, Precision.SINGLE) for row in (keep * future + (1 - future), new * future, old * future)]
            for keep, new, old in updates.tolist()
        ]

    def __call__(self, x: Tensor, context: Context, guide: Callable[[Tensor], Tensor] | None) -> list[Tensor]:
        """x after each update, and then the final estimate."""
        iterates: list[Tensor] = []
        previous = None  # the first step has no earlier estimate, and so is of first order
        for modulation, (keep, new, old) in zip(self._modulations[:-1], self._updates, strict=True):
            estimate = self._denoiser(x, modulation, context)
            if guide is not None:
                estimate = guide(estimate)
            x = self._ops.weighted_sum([(x, keep), (estimate, new), *([] if previous is None else [(previous, old)])])
            previous = estimate
            iterates.append(x)
        return [*iterates, self._denoiser(x, self._modulations[-1], context)]
