import sys

from tt_policy_nodes.replay import replay


def test_the_demo_runs_both_nodes_over_dds_and_leaves_a_bag_that_replays(ros):
    child = ros.start(
        sys.executable, "-m", "tt_policy_nodes", "demo", "--backend", "torch", "--seconds", "0", "--keep", "kept"
    )
    assert child.wait() == 0, child.output
    for words in ("untrained", "ActionChunk 2: 16 rows", "Trajectory 3: 80 points", "Done:"):
        assert words in child.output
    assert {path.name for path in ros.folder.iterdir()} <= {"child0.log", "kept"}
    assert replay(ros.folder / "kept/bag", ros.folder / "kept/parameters.yaml", end=1.0)
