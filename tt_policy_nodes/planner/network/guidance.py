"""Start, stop and centre-line guidance between solver steps. Its settings are inputs, so they need no new capture."""

from __future__ import annotations

import math

import numpy as np
import torch

from tt_policy_nodes.backends.expression import Expression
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

        def constant(values: torch.Tensor) -> Expression:
            return Expression(ops, ops.constant(values.float(), Precision.SINGLE))

        steps, is_ego = torch.arange(plane)[None], torch.arange(agents) == 0
        self._is_last = constant(steps == self._last_step)
        self._normalisers = [constant(((steps > 0) & (steps <= self._last_step)) / std) for std in self._std]
        self._ego_column, self._ego_row = constant(is_ego.repeat(batch)[:, None]), constant(is_ego[None])
        self._order = constant(torch.arange(self._segments)[None])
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
        return HostTensors({"guidance": buffer, **parts}), bool(parts["centerline_steps"].any())

    def __call__(self, estimate: Tensor, values: Values) -> tuple[Tensor, Tensor, Tensor]:
        """The guided estimate, and columns that are 1 in the ego's rows where `start` and `stop` triggered."""
        ops, plane = self._ops, self._plane
        settings = {name: Expression(ops, values[name]) for name in self._pack.shapes}
        normalised = [Expression(ops, estimate).columns(axis * plane, (axis + 1) * plane) for axis in range(2)]
        x, y = (part * std + mean for part, mean, std in zip(normalised, self._mean, self._std, strict=True))
        growth, starts, stops = self._growth(x, y, settings)
        axes = zip(normalised, (x, y), self._to_route(x, y, settings), self._normalisers, strict=True)
        guided = [(part + (shift + metres * growth) * normaliser).tensor for part, metres, shift, normaliser in axes]
        return ops.concat([*guided, ops.slice(estimate, 1, 2 * plane, 4 * plane)], 1), starts.tensor, stops.tensor

    def _growth(self, x: Expression, y: Expression, settings: dict[str, Expression]) -> tuple[Expression, ...]:
        """By what fraction of its length the ego's plan is stretched, so that it reaches far enough and not too far."""
        least, most = settings["start_distance"], settings["stop_distance"]
        reach = ((x * x + y * y) * self._is_last).row("sum").sqrt()
        starts, stops = (reach < least) * self._ego_column, (most < reach) * self._ego_column
        stretch = (least / (reach + 1e-5)).minimum(settings["start_max_scale"])
        shrink = reach.minimum(most) / reach.maximum(1e-12)
        return (stretch - 1.0) * starts + (shrink - 1.0) * stops, starts, stops

    def _to_route(self, x: Expression, y: Expression, settings: dict[str, Expression]) -> list[Expression]:
        """The way from each of the ego's points to the route. Here points are rows, and segments are columns."""
        origin_x, origin_y, dx, dy, inverse_square = (settings[name] for name in _SEGMENT_ROWS)
        back_x = origin_x - x.transpose(self._batch).columns(0, 1)
        back_y = origin_y - y.transpose(self._batch).columns(0, 1)
        along = ((back_x * dx + back_y * dy) * inverse_square * -1.0).maximum(0.0).minimum(1.0)
        way_x, way_y = back_x + along * dx, back_y + along * dy
        square = way_x * way_x + way_y * way_y
        # An argmin without indices: the nearest segments rank first, in their order, and the first of them gets a 1.
        rank = (square.row("min") < square) * float(self._segments) + self._order
        nearest = (rank - 0.5 < rank.row("min")) * settings["centerline_steps"]
        return [((way * nearest).row("sum") * self._ego_row).transpose(self._batch) for way in (way_x, way_y)]
