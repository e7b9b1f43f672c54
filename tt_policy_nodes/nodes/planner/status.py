"""What the planner node says of each tick, on /diagnostics and in the log."""

from __future__ import annotations

from tt_policy_nodes.nodes.diagnostics import Level, Recent
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.planner.backlog import TickBacklog
from tt_policy_nodes.planner.scene.builder import SceneSnapshot

# The first three are Autoware's words. What is wrong in particular goes into the value `cause`.
NO_MAP = "Map data not loaded"
NO_INPUT = "No input data available for inference"
INVALID_INPUT = "Input data contains invalid values"
OLD_INPUT = "Input data is too old"
NO_ROUTE = "Route is not on the map"
DOUBTFUL_INPUT = "Planning on doubtful input"
SLOW = "Inference is late"
NO_SERVER = "Device server lost"
INACTIVE = "Node is inactive"
NO_VALUES = "No plan from the mock card"

_COUNTED = {
    "lane": "lanes",
    "route": "route_lanes",
    "polygon": "polygons",
    "line_string": "line_strings",
    "neighbor": "neighbor_agents_past",
}


class TickReporter:
    def __init__(self, host: Host, backend: str, backlog: TickBacklog) -> None:
        self._host, self._backend, self._backlog = host, backend, backlog
        self.latency = Recent()  # ms

    def report(self, level: Level, text: str, cause: str = "", scene: SceneSnapshot | None = None) -> None:
        if level != Level.OK:
            write = self._host.log.error if level == Level.ERROR else self._host.log.warning
            write(f"{text}. {cause}" if cause else text, every=5.0, key=text)
        values = {
            **({"cause": cause} if cause else {}),
            **{f"valid_{name}_count": scene.count(tensor) for name, tensor in _COUNTED.items() if scene},
            **({"unknown_route_light_count": len(scene.unknown_lights)} if scene else {}),
            "backend": self._backend,
            "skipped_ticks": self._backlog.skipped,
            **self.latency.summary("processing_time_ms"),
        }
        self._host.diagnose("inference_status", level, text, values)
