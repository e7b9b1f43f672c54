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
        self._is_on = {term: host.parameters[_switch_of(term)] for term in TERMS}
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
        on = [term for term, is_on in self._switched_by(parameters).items() if is_on]
        if on and not is_multi_step(parameters):
            raise ConfigError(f"A single_step model has no guidance. Switch guidance off first: {on[0]} is on.")

    def follow(self, parameters: Parameters) -> None:
        self._is_on = self._switched_by(parameters)

    def _switched_by(self, new: Parameters) -> dict[str, bool]:
        """A parameter that changes acts as a call of its service. One that stays leaves the service's last word."""
        names = {term: _switch_of(term) for term in TERMS}
        old = self._host.parameters
        return {term: self._is_on[term] if new[name] == old[name] else new[name] for term, name in names.items()}

    def _switch(self, term: str, enabled: bool) -> tuple[bool, str]:
        if enabled and not is_multi_step(self._host.parameters):
            return False, f"{term.capitalize()} guidance needs model.type multi_step."
        self._is_on[term] = enabled
        return True, f"{term.capitalize()} guidance {'enabled' if enabled else 'disabled'}"


def _switch_of(term: str) -> str:
    return f"guidance.{term}_guidance.enable"
