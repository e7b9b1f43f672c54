"""The part of tf that a policy needs: one frame's pose in another, at a time. tf2 itself has no wheel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from tt_policy_nodes.control.curve import SECOND
from tt_policy_nodes.control.history import History

Pose = tuple[float, ...]  # x, y, z, qx, qy, qz, qw

_MIN_CAPACITY = 1000  # links; silent ones are evicted only from a full buffer
_SILENCE = 60 * SECOND  # longer than any max_age


@dataclass
class Link:
    """A frame's pose in its parent."""

    parent: str
    child: str
    poses: History[Pose]
    fixed: Pose | None = None


class TransformBuffer:
    def __init__(self, new_history: Callable[[], History[Pose]]) -> None:
        self._new_history = new_history
        self._links: dict[str, Link] = {}
        self._capacity = _MIN_CAPACITY

    def add(self, parent: str, child: str, pose: Pose, stamp: int | None, now: int) -> None:
        """A `stamp` of None marks a static transform."""
        parent, child = parent.lstrip("/"), child.lstrip("/")
        if stamp is not None and len(self._links) >= self._capacity:
            self._evict_silent(now)
        link = self._links.get(child)
        if link is None or link.parent != parent:
            link = self._links[child] = Link(parent, child, self._new_history())
        link.fixed = pose if stamp is None else None
        if stamp is not None:
            link.poses.add(stamp, pose, now)

    def histories(self, frame: str, child: str) -> dict[str, History[Pose]] | None:
        """Those of the moving links between two frames, by child, or None if the frames are not connected."""
        paths = self._paths(frame, child)
        if paths is None:
            return None
        return {link.child: link.poses for path in paths for link in path if link.fixed is None}

    def pose(self, frame: str, child: str, time: int, tolerance: int) -> np.ndarray | None:
        """`child` in `frame`, from each link's sample nearest to `time`."""
        paths = self._paths(frame, child)
        if paths is None:
            return None
        ends = []
        for path in paths:
            position, rotation = np.zeros(3), Rotation.identity()
            for link in path:
                sample = (time, link.fixed) if link.fixed else link.poses.nearest(time, tolerance)
                if sample is None:
                    return None
                turn = Rotation.from_quat(sample[1][3:])
                position, rotation = turn.apply(position) + sample[1][:3], turn * rotation
            ends.append((position, rotation))
        (origin, axes), (position, rotation) = ends
        return np.append(axes.inv().apply(position - origin), (axes.inv() * rotation).as_quat())

    def clear(self) -> None:
        """Forget all but the static transforms, which are sent only once."""
        for link in self._links.values():
            link.poses.clear()

    def _evict_silent(self, now: int) -> None:
        """A tracker that names a new frame for each object would otherwise fill the memory."""
        self._links = {
            child: link
            for child, link in self._links.items()
            if link.fixed or (link.poses.updated is not None and now - link.poses.updated <= _SILENCE)
        }
        self._capacity = max(_MIN_CAPACITY, 2 * len(self._links))

    def _paths(self, frame: str, child: str) -> tuple[list[Link], list[Link]] | None:
        """The links from each of the two frames up to their nearest common ancestor."""
        first, second = self._ancestors(frame), self._ancestors(child)
        common = next((name for name in first if name in second), None)
        if common is None:
            return None
        up_first, up_second = ([self._links[name] for name in up[: up.index(common)]] for up in (first, second))
        return up_first, up_second

    def _ancestors(self, frame: str) -> list[str]:
        names = [frame.lstrip("/")]
        while (link := self._links.get(names[-1])) and link.parent not in names:
            names.append(link.parent)
        return names
