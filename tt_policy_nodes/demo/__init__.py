"""A simulated arm and car, and the files that the nodes need to run against them."""

import tt_policy_nodes.moved  # noqa: F401
