"""Holds each plan against what was recorded in the seconds that it covers: objects, lights and the map."""

from __future__ import annotations

import numpy as np
import shapely

from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.planner.scene.builder import Vehicle
from tt_policy_nodes.planner.scene.lights import Light, light_for
from tt_policy_nodes.scoring.comfort import comfort, largest
from tt_policy_nodes.scoring.encounters import Encounters
from tt_policy_nodes.scoring.measures import Reading, lacking
from tt_policy_nodes.scoring.recording import AHEAD, STEP, Plans, Recording
from tt_policy_nodes.scoring.road import RoadRules, StopLine, outline_of
from tt_policy_nodes.scoring.shapes import front

_JUMP_STEPS = SECOND // STEP  # a controller acts on no more of a plan before the next one comes


def encounters_of(plans: Plans, recording: Recording, vehicle: Vehicle) -> Encounters | None:
    """None if no objects were recorded for any instant of any plan."""
    times = plans.times
    sightings = recording.sighting_before(times)
    paths, steps = np.nonzero((sightings >= 0) & ~np.isnan(plans.speeds))
    if not len(paths):
        return None
    order = np.argsort(times[paths, steps], kind="stable")
    paths, steps = paths[order], steps[order]
    times, sightings, poses = times[paths, steps], sightings[paths, steps], plans.poses[paths, steps]
    encounters = Encounters(vehicle)
    for part in np.split(np.arange(len(times)), np.flatnonzero(np.diff(sightings)) + 1):
        index = sightings[part[0]]
        delays = (times[part] - recording.object_stamps[index]) / SECOND
        encounters.add(paths[part], steps[part], poses[part], recording.obstacles[index], delays)
    return encounters


def rules(plans: Plans, recording: Recording, road: RoadRules, vehicle: Vehicle) -> dict[str, Reading]:
    is_off = road.is_off_road(vehicle, plans.poses)
    leaving = np.flatnonzero(is_off.any(axis=1)).tolist()
    first = (leaving[0], int(is_off[leaving[0]].argmax()), "leaves the road") if leaving else (None, 0, "")
    over = np.abs(plans.speeds) - road.speed_limits(plans.poses[..., :2])
    return {
        "road_border": road.border_distance(vehicle, plans.poses),
        "off_road": Reading(len(leaving), *first),
        "red_lights": _red_lights(plans, recording, road, vehicle),
        "speeding": largest(over, "No plan is on a lane with a speed limit."),
    }


def smoothness(plans: Plans) -> dict[str, Reading]:
    jumps = np.full((len(plans.stamps), _JUMP_STEPS), np.nan)
    for index, delay in enumerate(np.diff(plans.stamps), start=1):
        then = AHEAD[:_JUMP_STEPS] + delay
        before = [np.interp(then, AHEAD, axis, right=np.nan) for axis in plans.poses[index - 1, :, :2].T]
        jumps[index] = np.hypot(*(plans.poses[index, :_JUMP_STEPS, :2].T - before))
    return {
        **comfort(plans.poses[..., 2], plans.speeds, STEP / SECOND),
        "jump": largest(jumps, "No two plans overlap in time."),
    }


def _red_lights(plans: Plans, recording: Recording, road: RoadRules, vehicle: Vehicle) -> Reading:
    # From where the vehicle was, so that a line just ahead of it is not skipped.
    fronts = front(vehicle, np.concatenate([recording.odometry.at(plans.stamps)[:, None], plans.poses], axis=1))
    runs: list[tuple[int, int, str]] = []
    known, unknown = 0, set()
    for index, points in enumerate(fronts if road.stop_lines else ()):
        (steps,) = np.nonzero(~np.isnan(points[:, 0]))
        for line, place in sorted(road.crossings(points[steps]), key=lambda it: it[1]) if len(steps) > 1 else ():
            step = float(np.interp(place, np.arange(len(steps)), steps))
            lamps = recording.signals.at(line.group, plans.stamps[index] + round(step * STEP))
            lights = {light_for(lamps, turn) for turn in _turns(line, points[steps[int(place) :]])}
            if lights == {Light.UNKNOWN}:
                unknown.add(line.group)
                continue
            known += 1
            if lights == {Light.RED}:
                runs.append((index, max(int(np.ceil(step)) - 1, 0), f"runs the red light {line.group}"))
                break
    if runs:
        return Reading(len(runs), *runs[0])
    doubt = f"The bag lacks the signal of light {', '.join(map(str, sorted(unknown)))} when a plan crosses its line."
    return lacking(doubt) if unknown and not known else Reading(0, detail=doubt if unknown else "")


def _turns(line: StopLine, onward: np.ndarray) -> set[str]:
    """Lanes share a stop line, and an arrow may free one of them. The plan takes those that hold most of its points."""
    turns = [lane.attributes.get("turn_direction", "") for lane in line.lanes]
    if len(set(turns)) == 1:
        return set(turns)
    held = [shapely.intersects_xy(shapely.polygons(outline_of(lane)), onward).sum() for lane in line.lanes]
    return {turn for turn, count in zip(turns, held, strict=True) if count == max(held)}
