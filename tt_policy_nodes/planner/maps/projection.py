"""Where Autoware's map loader puts the nodes of an `.osm` file. `map_projector_info.yaml` decides."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from tt_policy_nodes.errors import InputError
from tt_policy_nodes.files import parse_yaml, read_at_most, validated

log = logging.getLogger(__name__)

INFO_FILE = "map_projector_info.yaml"
_IF_LOCAL = f"If local_x and local_y are right, write `projector_type: Local` in {INFO_FILE}"
_ROUNDING = 0.001  # m; local coordinates that near are the projected ones, as the map's editor wrote them down
_AGREEMENT = 0.1  # m, between a node's local coordinates and its projected ones
_MGRS_SQUARE = 100_000.0  # m
_INFO_KIBIBYTES = 64
_BLOCK = 1 << 10  # nodes that are projected at a time, so that a large map needs little more memory


class _Origin(BaseModel):
    """Autoware takes its altitude as 0, whatever the file says."""

    latitude: float = Field(ge=-90, le=90)
    longitude: float = Field(ge=-180, le=180)


class ProjectorInfo(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    projector_type: Literal["Local", "MGRS", "LocalCartesianUTM", "TransverseMercator", "LocalCartesian"]
    map_origin: _Origin | None = None
    scale_factor: float = Field(default=0.9996, gt=0)  # of TransverseMercator alone


_MGRS = ProjectorInfo(projector_type="MGRS")


class _Projector:
    """From latitude, longitude and height to the map frame. `first` is a node, which picks the square of MGRS."""

    def __init__(self, info: ProjectorInfo, first: Sequence[float]) -> None:
        from pyproj import Transformer  # slow to import, and a map from the topic needs none

        self._kind = kind = info.projector_type
        if kind == "MGRS":
            latitude, longitude = first
        elif info.map_origin:
            latitude, longitude = info.map_origin.latitude, info.map_origin.longitude
        else:
            raise InputError(f"{INFO_FILE} lacks map_origin, which {kind} needs")
        at_origin = f"+ellps=WGS84 +lat_0={latitude} +lon_0={longitude}"
        if kind == "LocalCartesian":
            pipeline = f"+proj=pipeline +step +proj=cart +ellps=WGS84 +step +proj=topocentric {at_origin}"
        elif kind == "TransverseMercator":
            pipeline = f"+proj=tmerc +k={info.scale_factor} {at_origin}"
        else:
            pipeline = _utm(latitude, longitude)
        self._transform = Transformer.from_pipeline(pipeline).transform
        self._origin = np.array(self._transform(longitude, latitude, 0.0))
        if kind == "MGRS":
            self._origin -= self._origin % _MGRS_SQUARE

    def __call__(self, angles: np.ndarray, heights: np.ndarray) -> np.ndarray:
        metres = np.column_stack(self._transform(angles[:, 1].tolist(), angles[:, 0].tolist(), heights.tolist()))
        if not np.isfinite(metres).all():
            raise InputError(f"some of its nodes are too far from the origin of {self._kind} to be projected")
        metres -= self._origin
        if self._kind == "MGRS" and (metres[:, :2] // _MGRS_SQUARE).any():
            raise InputError(f"its nodes lie in more than one 100 km square of MGRS. Name a projection in {INFO_FILE}")
        return metres


def read_projector_info(path: Path) -> ProjectorInfo | None:
    if not path.is_file():
        return None
    content = parse_yaml(read_at_most(path, "projector file", _INFO_KIBIBYTES, InputError), path.name, InputError)
    if not isinstance(content, dict):
        raise InputError(f"{path.name} must hold keys and values, such as `projector_type: MGRS`")
    if content.get("projector_type") in ("MGRS", "Local"):
        content = {"projector_type": content["projector_type"]}  # they use nothing else
    return validated(ProjectorInfo, content, path.name, InputError)


def require_mgrs(projector_info: Path) -> None:
    if (info := read_projector_info(projector_info)) and info.projector_type != "MGRS":
        raise InputError(f"it needs the {info.projector_type} projection, as {projector_info.name} says")


def place(ids: Sequence[int], points: np.ndarray, angles: np.ndarray, info: ProjectorInfo | None) -> None:
    """Overwrite each node's local_x, local_y and ele with its position. NaN stands for what a node lacks."""

    def refuse(nodes: np.ndarray, cause: str) -> None:
        if nodes.any():
            raise InputError(f"node {ids[int(nodes.argmax())]} {cause}")

    np.nan_to_num(points[:, 2], copy=False)
    has_local, has_angles = ~np.isnan(points).any(axis=1), ~np.isnan(angles).any(axis=1)
    refuse(~has_local & ~has_angles, "has neither local_x and local_y nor a lat and lon")
    if info is None:
        has_angles &= angles.any(axis=1) | ~has_local  # tools for local maps write zeros
    kind = info.projector_type if info else "MGRS"
    if kind == "Local" or not len(points) or not (info or has_angles.any()):
        refuse(~has_local, "has no local_x and local_y, which a map of the projector_type Local needs")
        return
    if info is None and has_local.all():
        _warn_unless_mgrs(points[first := has_angles.argmax(), :2], angles[first])
        return

    # A node without lat and lon keeps its local coordinates, unless other nodes show that those are in another frame.
    lacking = f"has no lat and lon, which {kind} needs. {_IF_LOCAL}"
    if info and not (has_local & has_angles).any():
        refuse(~has_angles, lacking)
    refuse(has_angles & ((angles > (90, 180)) | (angles < (-90, -180))).any(axis=1), "has a lat or lon out of range")
    project, disagreement = _Projector(info or _MGRS, angles[has_angles.argmax()].tolist()), 0.0
    for start in range(0, len(points), _BLOCK):
        nodes = start + np.flatnonzero(has_angles[start : start + _BLOCK])
        projected = project(angles[nodes], points[nodes, 2])
        distances = np.abs(projected - points[nodes])
        disagreement = max(disagreement, np.nan_to_num(distances[:, :2]).max(initial=0))
        points[nodes] = np.where(distances <= _ROUNDING, points[nodes], projected)
    if disagreement > _AGREEMENT:
        refuse(~has_angles, lacking)
        if info is None:
            refuse(~has_local, "has no local_x and local_y, and those of other nodes are not their MGRS coordinates")
        text = "The map is placed by %s, and its local_x and local_y are up to %.1f m from there. %s."
        log.warning(text, kind, disagreement, _IF_LOCAL)


def _warn_unless_mgrs(local: np.ndarray, angles: np.ndarray) -> None:
    """Without a projector file, local coordinates win. Users' maps rely on that, though Autoware would take MGRS."""
    with suppress(InputError):
        if np.abs(to_mgrs(angles[None])[0] - local).max() <= _AGREEMENT:
            return
    log.warning(
        "The map is placed by its local_x and local_y. Autoware would take MGRS, which puts it elsewhere. "
        "Say which is meant with `projector_type: Local` or `projector_type: MGRS` in %s.",
        INFO_FILE,
    )


def to_mgrs(angles: np.ndarray) -> np.ndarray:
    """Metres east and north within the 100 km square, from latitudes and longitudes [N, 2]."""
    return _Projector(_MGRS, angles[0].tolist())(angles, np.zeros(len(angles)))[:, :2]


def _utm(latitude: float, longitude: float) -> str:
    if not -80 <= latitude <= 84:
        raise InputError(f"UTM and MGRS do not reach the latitude {latitude:g}")
    zone = int((longitude + 180) // 6) % 60 + 1
    if 56 <= latitude < 64 and 3 <= longitude < 6:  # the west of Norway
        zone = 32
    elif latitude >= 72 and 0 <= longitude < 42:  # Svalbard
        zone = 31 + 2 * int((longitude + 3) // 12)
    return f"+proj=utm +ellps=WGS84 +zone={zone}{' +south' if latitude < 0 else ''}"
