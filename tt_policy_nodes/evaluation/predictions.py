"""Calling the policy through one episode, on the recorded inputs and on the baselines'."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np

from tt_policy_nodes.datasets.folder import DatasetError
from tt_policy_nodes.errors import InputError
from tt_policy_nodes.evaluation.observations import Observation, observations
from tt_policy_nodes.evaluation.plan import Plan
from tt_policy_nodes.fleet import report_progress
from tt_policy_nodes.policy import Policy

# Where chunks come from. The last is the second back end.
MODEL, STILL, BLACK, OTHER, AGAINST = "model", "still", "black_frames", "other_instruction", "against"
TRUTH = "truth"

# `[calls, a chunk's rows, columns]` for each source, and under TRUTH the recorded actions, `[rows, columns]`.
Predictions = dict[str, np.ndarray]


def predict(plan: Plan, policy: Policy, episode: int) -> Predictions:
    rows, calls = plan.dataset.rows(episode), plan.call_rows(episode)
    if not (plan.frames[plan.is_played] < plan.length(episode)).any():
        raise DatasetError(f"{rows.path}: episode {episode} ends before the first row of a chunk is due.")
    truth, still = plan.truth(rows)[: plan.length(episode)], plan.still(rows)[calls]
    chunks: dict[str, list[np.ndarray]] = {}
    with closing(observations(plan, episode, rows)) as stream:
        for done, seen in enumerate(stream, 1):
            # By the place alone, so the noise is the same for every source, back end and choice of episodes.
            random = np.random.default_rng([plan.settings.seed, episode, seen.row])
            seed, inputs = int(random.integers(2**32)), {MODEL: seen}
            if plan.settings.baselines:
                inputs[BLACK] = seen._replace(video={key: np.zeros_like(clip) for key, clip in seen.video.items()})
                inputs[OTHER] = seen._replace(instruction=plan.other_instruction(seen.instruction, random))
            for source, observation in inputs.items():
                chunks.setdefault(source, []).append(_act(plan, policy, observation, seed))
            report_progress(done / len(calls))
    found = {source: np.stack(each) for source, each in chunks.items()}
    return {TRUTH: truth, STILL: np.repeat(still[:, None], len(plan.frames), axis=1), **found}


def _act(plan: Plan, policy: Policy, seen: Observation, seed: int) -> np.ndarray:
    # A dataset holds steps as steps.
    options: Mapping[str, Any] = {"add_steps": False} if any(key.steps for key in plan.actions.values()) else {}
    policy.reset(seed)
    actions = policy.act(seen.video, seen.state, seen.instruction, **options)
    chunk = np.hstack([actions[name] for name in plan.actions])
    if not np.isfinite(chunk).all():
        raise InputError(f"At row {seen.row} the policy gave values that are not finite.")
    return chunk
