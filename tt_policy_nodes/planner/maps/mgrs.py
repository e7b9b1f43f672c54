"""Latitude and longitude in MGRS, the default projection of Autoware's map loader."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from tt_policy_nodes.errors import InputError
from tt_policy_nodes.files import parse_yaml

_MGRS_SQUARE = 100_000.0  # m


def require_mgrs(projector_info: Path) -> None:
    if not projector_info.is_file():
        return
    content = parse_yaml(projector_info.read_bytes(), projector_info.name, InputError) or {}
    if not isinstance(content, dict):
        raise InputError(f"{projector_info.name} must hold keys and values, such as `projector_type: MGRS`")
    if (named := content.get("projector_type", "MGRS")) != "MGRS":
        raise InputError(
            f"it needs the {named} projection, as {projector_info.name} says, and a file is only read in local "
            "coordinates or MGRS. Take the map from Autoware's map loader instead"
        )


def to_mgrs(angles: np.ndarray) -> np.ndarray:
    """Metres east and north within the 100 km square, from latitudes and longitudes [N, 2]."""
    from pyproj import Proj  # slow to import, and most maps have local coordinates

    latitude, longitude = angles[0]
    utm = Proj(proj="utm", zone=_utm_zone(latitude, longitude), south=bool(latitude < 0), ellps="WGS84")
    metres = np.column_stack(utm(angles[:, 1].tolist(), angles[:, 0].tolist()))
    if not np.isfinite(metres).all() or np.ptp(metres // _MGRS_SQUARE, axis=0).any():
        raise InputError("its nodes lie in more than one 100 km square of MGRS. Give them local_x and local_y")
    return metres % _MGRS_SQUARE


def _utm_zone(latitude: float, longitude: float) -> int:
    if 56 <= latitude < 64 and 3 <= longitude < 6:  # the west of Norway
        return 32
    if latitude >= 72 and 0 <= longitude < 42:  # Svalbard
        return 31 + 2 * int((longitude + 3) // 12)
    return int((longitude + 180) // 6) % 60 + 1
