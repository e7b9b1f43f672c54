"""A Ray cluster of two nodes on this machine's loopback."""

import os
import secrets
import tempfile
from contextlib import contextmanager
from unittest import mock


@contextmanager
def own_ray_files():
    """So that Ray neither reads nor writes the user's token, nor the address of the user's cluster."""
    with (
        tempfile.TemporaryDirectory(prefix="tt-", ignore_cleanup_errors=True) as folder,
        mock.patch.dict(os.environ, RAY_TMPDIR=folder, RAY_AUTH_TOKEN=secrets.token_hex()),
    ):
        yield


@contextmanager
def two_nodes():
    with own_ray_files():
        from ray.cluster_utils import Cluster

        from tt_policy_nodes.fleet.cluster import LOCAL_NODE, on_loopback

        cluster = Cluster()
        try:
            with on_loopback():
                for _ in range(2):
                    cluster.add_node(**LOCAL_NODE)
            yield cluster
        finally:
            cluster.shutdown()
