"""How near the vehicle comes to objects, and which of them it touches."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import shapely

from tt_policy_nodes.planner.scene.builder import Vehicle
from tt_policy_nodes.scoring.measures import Reading
from tt_policy_nodes.scoring.shapes import Obstacles, along_and_across, body, placed

_BEHIND = math.tan(math.radians(30))  # to each side of straight behind
_FOLLOWING = 0.1  # m/s; what is slower does not run into the vehicle, but is reversed into
_RESOLUTION = 1e-3  # m; a smaller gain on the least clearance is not looked for


class Contact(NamedTuple):
    path: int
    step: int
    name: str
    is_from_behind: bool


class Encounters:
    """Other traffic does not react, so it may run into the vehicle's back and then pass through it.

    The first touch therefore decides for a path and an object, and what comes from behind is kept apart.
    """

    def __init__(self, vehicle: Vehicle) -> None:
        self._body = body(vehicle)
        self._centre, self._half = self._body.mean(axis=0), np.ptp(self._body, axis=0) / 2
        self._radius = np.hypot(*self._body.T).max()
        self._contacts: dict[tuple[int, str], Contact] = {}
        self._least, self._nearest = math.inf, Reading(None, detail="There is no object, or none but from behind.")

    @property
    def contacts(self) -> list[Contact]:
        return sorted(self._contacts.values())

    def add(
        self, paths: np.ndarray, steps: np.ndarray, poses: np.ndarray, obstacles: Obstacles, delays: np.ndarray
    ) -> None:
        """Poses of the vehicle, each `delays` seconds after the obstacles' instant. Give all in the order of time."""
        samples, rows, is_behind = self._candidates(poses, obstacles, delays)
        if not len(samples):
            return
        footprints = shapely.polygons(placed(self._body, poses[samples]))
        distances = shapely.distance(footprints, obstacles.shapes(rows, delays[samples]))
        for pair in np.argsort(distances, kind="stable"):  # touches come first, and stay in the order of time
            distance, sample = float(distances[pair]), samples[pair]
            if distance > 0 and distance >= self._least:
                break
            found = Contact(int(paths[sample]), int(steps[sample]), obstacles.names[rows[pair]], bool(is_behind[pair]))
            key = found.path, found.name
            first = self._contacts.setdefault(key, found) if distance == 0 else self._contacts.get(key, found)
            if distance < self._least and not first.is_from_behind:
                self._least, self._nearest = distance, Reading(distance, found.path, found.step, f"to {found.name}")

    def readings(self) -> dict[str, Reading]:
        """The counts are of paths."""
        readings = {"clearance": self._nearest}
        for name, is_from_behind, verb in (("collisions", False, "hits"), ("rear_contacts", True, "is hit by")):
            found = [contact for contact in self.contacts if contact.is_from_behind == is_from_behind]
            first = (found[0].path, found[0].step, f"{verb} {found[0].name}") if found else (None, 0, "")
            readings[name] = Reading(len({contact.path for contact in found}), *first)
        return readings

    def _candidates(
        self, poses: np.ndarray, obstacles: Obstacles, delays: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pairs of a pose and an object that could touch or be the nearest yet, by a circle about the object."""
        reach, radii = max(self._least - _RESOLUTION, 0), np.hypot(*obstacles.sizes.T) / 2
        # The poses of one instant lie close together, so one more circle, about them all, rules out most objects.
        spread = np.hypot(*(poses[:, :2] - poses[0, :2]).T).max() + self._radius
        room = np.hypot(*(obstacles.poses[:, :2] - poses[0, :2]).T) - np.hypot(*obstacles.rates[:, :2].T) * delays.max()
        (near,) = np.nonzero(room - radii - spread <= reach)

        offsets = obstacles.poses[near, :2] + obstacles.rates[near, :2] * delays[:, None, None] - poses[:, None, :2]
        ahead, left = along_and_across(offsets, poses[:, 2:])
        ahead, left = ahead - self._centre[0], left - self._centre[1]
        outside = np.maximum(np.abs(ahead) - self._half[0], 0), np.maximum(np.abs(left) - self._half[1], 0)
        gaps = np.hypot(*outside) - radii[near]
        pairs = samples, columns = np.nonzero(gaps <= reach)
        is_behind = np.abs(left[pairs]) < -_BEHIND * ahead[pairs]
        is_behind &= along_and_across(obstacles.rates[near[columns]], poses[samples, 2])[0] > _FOLLOWING
        matters = ~is_behind | (gaps[pairs] <= 0)
        return samples[matters], near[columns][matters], is_behind[matters]
