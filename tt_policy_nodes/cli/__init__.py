"""The `tt-policy` command."""

import tt_policy_nodes.moved  # noqa: F401
