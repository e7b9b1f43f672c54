"""Start, stop and centre-line guidance between solver steps. Its settings are inputs, so they need no new capture."""

from __future__ import annotations

import math
from functools import partial

import numpy as np
import torch

from tt_policy_nodes.backends.graph import HostTensors, Pack, Values
from tt_policy_nodes.backends.ops import Ops, Precision, Tensor
from tt_policy_nodes.planner.checkpoint.config import STEP_SECONDS, PlannerConfig
from tt_policy_nodes.planner.settings import Guidance

_FAR = 1e30  # metres: a stop distance that never triggers, and is finite on the card
_SEGMENT_ROWS = ("segment_x", "segment_y", "segment_dx", "segment_dy", "segment_inverse_square")


def _segments(route: np.ndarray) -> np.ndarray:
    """A row of `_SEGMENT_ROWS` for each step of the route that has a length."""
    direction = np.diff(route, axis=0)
    square = (direction**2).sum(-1)
    real = square > 1e-12
    return np.concatenate([route[:-1][real], direction[real], 1 / square[real, None]], axis=1)


class Guide:
    """Every term starts from the same unguided estimate, and their changes add up."""

    def __init__(self, ops: Ops, config: PlannerConfig, batch: int, agents: int, route_lanes: int) -> None:
        self._ops, self._batch, self._last_step = ops, batch, config.future_len
        self._plane = plane = ops.aligned(config.future_len + 1)
        self._segments = ops.aligned(max(1, route_lanes * config.route_len))
        self._mean, self._std = config.state_mean[0, 0, :2].tolist(), config.state_std[0, 0, :2].tolist()
        constant = partial(ops.constant, precision=Precision.SINGLE)
        steps, is_ego = torch.arange(plane)[None], (torch.arange(agents) == 0).float()
        self._is_last = constant((steps == self._last_step).float())
        self._normalisers = [constant(((steps > 0) & (steps <= self._last_step)) / std) for std in self._std]
        self._ego_column, self._ego_row = constant(is_ego.repeat(batch)[:, None]), constant(is_ego[None])
        self._order = constant(torch.arange(self._segments)[None].float())
        self._pack = Pack(
            {
                **dict.fromkeys(("start_distance", "start_max_scale", "stop_distance"), (1, 1)),
                **dict.fromkeys(_SEGMENT_ROWS, (1, self._segments)),
                "centerline_steps": (batch * plane, 1),
            }
        )
        self.inputs = {"guidance": self._pack}

    def pack(self, guidance: Guidance, route: np.ndarray) -> tuple[HostTensors, bool]:
        """The inputs for these settings, and whether the centre-line term acts."""
        buffer, parts = self._pack.empty()
        if guidance.centerline_from is not None and len(segments := _segments(route)):
            steps = parts["centerline_steps"].reshape(self._batch, self._plane)
            steps[:, max(1, math.ceil(guidance.centerline_from / STEP_SECONDS)) : self._last_step + 1] = 1
            for name, column in zip(_SEGMENT_ROWS, segments.T, strict=True):
                # Copies of the last segment fill the rest: the first of equally near segments wins.
                parts[name][0, : len(column)], parts[name][0, len(column) :] = column, column[-1]
        parts["start_distance"][:] = (guidance.start_distance or 0.0) if guidance.start_max_scale > 1 else 0.0
        parts["start_max_scale"][:] = guidance.start_max_scale
        parts["stop_distance"][:] = _FAR if guidance.stop_distance is None else min(guidance.stop_distance, _FAR)
        inputs = HostTensors({"guidance": buffer, **parts})
        return inputs, bool(parts["centerline_steps"].any())

    def __call__(self, estimate: Tensor, values: Values) -> tuple[Tensor, Tensor, Tensor]:
        """The guided estimate, and columns that are 1 in the ego's rows where `start` and `stop` triggered."""
        ops, plane = self._ops, self._plane
        normalised = [ops.slice(estimate, 1, axis * plane, (axis + 1) * plane) for axis in range(2)]
        x, y = (
            ops.binary("subtract", ops.binary("multiply", part, std), -mean)
            for part, mean, std in zip(normalised, self._mean, self._std, strict=True)
        )
        growth, starts, stops = self._growth(x, y, values)
        changes = [
            ops.multiply_add(shift, metres, growth)
            for shift, metres in zip(self._to_route(x, y, values), (x, y), strict=True)
        ]
        guided = [ops.multiply_add(*terms) for terms in zip(normalised, changes, self._normalisers, strict=True)]
        return ops.concat([*guided, ops.slice(estimate, 1, 2 * plane, 4 * plane)], 1), starts, stops

    def _dot(self, ax: Tensor, ay: Tensor, bx: Tensor, by: Tensor) -> Tensor:
        return self._ops.multiply_add(self._ops.binary("multiply", ax, bx), ay, by)

    def _growth(self, x: Tensor, y: Tensor, values: Values) -> tuple[Tensor, Tensor, Tensor]:
        """By what fraction of its length the ego's plan is stretched, so that it reaches far enough and not too far."""
        ops, binary = self._ops, self._ops.binary
        reach = ops.sqrt(ops.fold_rows("sum", binary("multiply", self._dot(x, y, x, y), self._is_last)))
        starts = binary("multiply", binary("less", reach, values["start_distance"]), self._ego_column)
        stops = binary("multiply", binary("less", values["stop_distance"], reach), self._ego_column)
        stretch = binary("divide", values["start_distance"], binary("subtract", reach, -1e-5))
        stretch = binary("minimum", stretch, values["start_max_scale"])
        shrink = binary("divide", binary("minimum", reach, values["stop_distance"]), binary("maximum", reach, 1e-12))
        growth = self._dot(binary("subtract", stretch, 1.0), binary("subtract", shrink, 1.0), starts, stops)
        return growth, starts, stops

    def _to_route(self, x: Tensor, y: Tensor, values: Values) -> list[Tensor]:
        """The way from each of the ego's points to the route. Here points are rows, and segments are columns."""
        ops, binary = self._ops, self._ops.binary
        origin_x, origin_y, dx, dy, inverse_square = (values[name] for name in _SEGMENT_ROWS)
        back_x, back_y = (
            binary("subtract", origin, ops.slice(ops.transpose(metres, self._batch), 1, 0, 1))
            for origin, metres in ((origin_x, x), (origin_y, y))
        )
        along = binary("multiply", binary("multiply", self._dot(back_x, back_y, dx, dy), inverse_square), -1.0)
        along = binary("minimum", binary("maximum", along, 0.0), 1.0)
        way_x, way_y = ops.multiply_add(back_x, along, dx), ops.multiply_add(back_y, along, dy)
        square = self._dot(way_x, way_y, way_x, way_y)
        farther = binary("less", ops.fold_rows("min", square), square)
        rank = ops.add(binary("multiply", farther, float(self._segments)), self._order)
        nearest = binary("less", binary("subtract", rank, 0.5), ops.fold_rows("min", rank))
        nearest = binary("multiply", nearest, values["centerline_steps"])
        ways = [ops.fold_rows("sum", binary("multiply", way, nearest)) for way in (way_x, way_y)]
        return [ops.transpose(binary("multiply", way, self._ego_row), self._batch) for way in ways]
