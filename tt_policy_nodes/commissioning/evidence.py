"""All that a robot file is drafted from, beside the checkpoint."""

from __future__ import annotations

from dataclasses import dataclass, field

from tt_policy_nodes.commissioning.calibration import Calibration
from tt_policy_nodes.commissioning.survey import Survey
from tt_policy_nodes.commissioning.urdf import Urdf
from tt_policy_nodes.datasets.reader import Dataset


@dataclass(frozen=True)
class Evidence:
    dataset: Dataset | None = None
    calibration: Calibration = field(default_factory=dict)
    urdf: Urdf | None = None  # from a file
    survey: Survey | None = None
    # What the user says:
    namespace: str = "/"  # of the joints and controllers, with a slash at each end
    joint_mode: str | None = None  # one of joint_mode.JOINT_MODES
    zero: str | None = None  # one of zero.ZEROS
