"""The services that switch guidance, and its settings for one plan."""

from __future__ import annotations

import math
from functools import partial

from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.parameters import Parameters
from tt_policy_nodes.nodes.planner.model import is_multi_step
from tt_policy_nodes.nodes.planner.parameters import GuidanceSettings
from tt_policy_nodes.planner import Guidance

TERMS = ("start", "stop", "centerline")


class GuidanceSwitches:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._is_on = dict.fromkeys(TERMS, False)
        for term in TERMS:
            host.set_bool_service(f"~/service/set_{term}_guidance_enabled", partial(self._switch, term))

    def at_speed(self, speed: float) -> Guidance:
        settings, on = GuidanceSettings(self._host.parameters), self._is_on
        braking = speed**2 / (2 * settings.deceleration) if settings.deceleration else math.inf
        return Guidance(
            start_distance=settings.distance if on["start"] else None,
            start_max_scale=settings.max_scale,
            stop_distance=braking if on["stop"] and math.isfinite(braking) else None,
            centerline_from=max(settings.start_time, 0.0) if on["centerline"] else None,
        )

    def check(self, parameters: Parameters) -> None:
        if any(self._is_on.values()) and not is_multi_step(parameters):
            raise ConfigError("A single_step model has no guidance. Switch guidance off first.")

    def _switch(self, term: str, enabled: bool) -> tuple[bool, str]:
        if enabled and not is_multi_step(self._host.parameters):
            return False, f"{term.capitalize()} guidance needs model.type multi_step."
        self._is_on[term] = enabled
        return True, f"{term.capitalize()} guidance {'enabled' if enabled else 'disabled'}"
