"""What `tt-policy bench` runs, counts and times."""

import tt_policy_nodes.moved  # noqa: F401
