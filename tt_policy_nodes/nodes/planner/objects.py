"""Which tracked objects the model is told of, and as what."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tt_policy_nodes.messages.codec import Message, make, type_of
from tt_policy_nodes.nodes.parameters import Parameters
from tt_policy_nodes.nodes.planner.parameters import InputSettings, ResamplingSettings

UNKNOWN, CAR, BICYCLE, PEDESTRIAN = 0, 1, 6, 7  # ObjectClassification's labels
# The model's own, ANIMAL, OVER_DRIVABLE and UNDER_DRIVABLE. A label that Autoware adds later counts as an obstacle.
_NOT_REMAPPED = frozenset([*range(CAR, PEDESTRIAN + 1), 8, 10, 11])
_BOX, _POLYGON = 0, 2  # Shape's types
STAND_IN_SIZE = 0.5  # m; the model reads a length and a width, which only a box has


@dataclass(frozen=True)
class ObjectFilter:
    drops_unknown: bool = False
    road_users_only: bool = False  # as after Autoware 0.52: labels CAR to PEDESTRIAN, and no polygons
    remaps_unsupported: bool = False

    @classmethod
    def of(cls, parameters: Parameters) -> ObjectFilter:
        """Autoware dropped `ignore_unknown_neighbors` when it narrowed its filter, so that name tells the version."""
        settings = InputSettings(parameters)
        drops_unknown = settings.ignore_unknown_neighbors
        # Copies of this package's first parameter file have both on, and have always had the narrow filter.
        has_both = drops_unknown and ResamplingSettings(parameters).enable
        is_narrow = has_both or not parameters.is_given("ignore_unknown_neighbors")
        return cls(drops_unknown, is_narrow, settings.remap_unsupported_objects_to_pedestrian)

    def keeps(self, label: int, shape: int) -> bool:
        if self.road_users_only:
            return CAR <= label <= PEDESTRIAN and shape != _POLYGON
        return label != UNKNOWN or not self.drops_unknown

    def remapped(self, tracked: Message) -> Message:
        """A TrackedObject as the filter is to see it: itself, or a copy that is a pedestrian."""
        if not (self.remaps_unsupported and tracked.classification) or label_of(tracked) in _NOT_REMAPPED:
            return tracked
        labels = [it if it.label in _NOT_REMAPPED else replace(it, label=PEDESTRIAN) for it in tracked.classification]
        shape = tracked.shape
        if shape.type != _BOX:
            shape = make(type_of(shape), type=_BOX, dimensions=dict.fromkeys("xyz", STAND_IN_SIZE))
        return replace(tracked, classification=labels, shape=shape)

    def __str__(self) -> str:
        if self.road_users_only:
            used = "Only objects labelled CAR to PEDESTRIAN are used, and no polygons, as after Autoware 0.52."
        else:
            used = f"All objects{' but UNKNOWN ones' if self.drops_unknown else ''} are used, as in Autoware 0.52."
        return f"{used} UNKNOWN and HAZARD objects count as pedestrians." if self.remaps_unsupported else used


def label_of(tracked: Message) -> int:
    """The most probable one."""
    return max(tracked.classification, key=lambda each: each.probability).label if tracked.classification else UNKNOWN
