"""One call of the policy: what goes to the inference thread, and what may be done with its answer."""

from __future__ import annotations

import time
from dataclasses import dataclass

from tt_policy_nodes.nodes.policy.chunks import ActionChunk
from tt_policy_nodes.nodes.policy.inputs import Observation
from tt_policy_nodes.nodes.policy.rows import RowMaker
from tt_policy_nodes.nodes.policy.views import EncodedViews, SubscribedViews
from tt_policy_nodes.policy.chunking import Overlap
from tt_policy_nodes.policy.interface import Policy


@dataclass
class Request:
    asked: int
    observation: Observation
    instruction: str
    overlap: Overlap | None
    views: SubscribedViews
    may_command: bool  # the policy was enabled and all was well, from the observation until now
    cancelled: bool = False  # a stop has come since: nothing of the answer is sent

    def run(self, policy: Policy, maker: RowMaker, has_values: bool) -> tuple[ActionChunk, EncodedViews]:
        began = time.perf_counter()
        video = self.observation.video()
        rows = maker.make(video, self.observation.state, self.instruction, self.overlap, has_values)
        chunk = ActionChunk(self.observation.time, self.instruction, rows, time.perf_counter() - began)
        return chunk, self.views.draw(policy, video, chunk) if has_values else []
