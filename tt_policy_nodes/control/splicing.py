"""The curve to send to a trajectory controller, which forgets its last one and takes the new one at an unknown time."""

from __future__ import annotations

import numpy as np

from tt_policy_nodes.control.curve import SECOND, Curve, chained
from tt_policy_nodes.control.playback import SLOWEST
from tt_policy_nodes.control.stopping import SAFE_MEAN_SPEED

_CORNER = SECOND // 1000  # in which the velocity changes, where the two curves' differ


def spliced(playing: Curve, wanted: Curve, first: int, last: int, scaling: float) -> Curve:
    """`playing` from `first` to `last`, so that the controller may change over at any time between, and then `wanted`.

    Both are in real time. The controller sets its cursor to the present when a message arrives, and only from then on
    slows it by `scaling`. So the first part is sent as it is, and the second is made faster by as much.
    """
    if scaling != 1:
        wanted = wanted.retimed(last, last, 1 / max(scaling, SLOWEST))
    if first == last:
        return wanted
    if wanted.times[0] > last or np.abs(playing.at(last)[1] - wanted.slopes[0]).max() < 1e-9:
        return chained(playing.between(first, last), wanted)
    head = playing.between(first, max(last - _CORNER, first + 1))
    values = wanted.values.copy()
    values[0] = head.values[-1] + (head.slopes[-1] + wanted.slopes[0]) / 2 * (last - head.times[-1]) / SECOND
    return chained(head, Curve(wanted.times, values, "cubic", wanted.slopes))


def bridged(wanted: Curve, places: np.ndarray, arrival: int, speed: np.ndarray) -> Curve | None:
    """`wanted` from the first knot that the controller can reach within its `speed`, from any row of `places`."""
    distance = np.abs(wanted.values[:, None] - places).max(axis=1)
    seconds = (wanted.times - arrival) / SECOND
    is_near = (distance / speed <= SAFE_MEAN_SPEED * seconds[:, None]).all(axis=1) & (seconds > 0.05)
    if not is_near[:-1].any():
        return None
    first = int(is_near.argmax())
    return Curve(wanted.times[first:], wanted.values[first:], "cubic", wanted.slopes[first:])
