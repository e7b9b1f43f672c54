"""Settings for property tests. TT_POLICY_FUZZ=20 runs twenty times the examples, and new ones each time."""

import os

from hypothesis import HealthCheck, settings

_FACTOR = int(os.environ.get("TT_POLICY_FUZZ", "1"))


def seeded(examples):
    return settings(
        max_examples=examples * _FACTOR,
        derandomize=_FACTOR == 1,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
