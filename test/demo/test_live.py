import sys

from PIL import Image

from tt_policy_nodes.cli.main import main
from tt_policy_nodes.replay import replay


def test_the_demo_reaches_and_drives_over_dds_and_leaves_a_picture_and_a_bag_that_replays(ros):
    domain = ros.environment["ROS_DOMAIN_ID"]
    child = ros.start(sys.executable, "-m", "tt_policy_nodes", "demo", "--backend", "torch", "--domain", domain)
    assert child.process.wait(600) == 0, child.output
    for words in ("toy model", "The arm reached", "obeyed the light"):
        assert words in child.output
    assert {path.name for path in ros.folder.iterdir()} <= {"child0.log", "demo-1"}
    with Image.open(ros.folder / "demo-1/demo.gif") as picture:
        assert picture.n_frames > 20
    assert replay(ros.folder / "demo-1/bag", ros.folder / "demo-1/parameters.yaml", end=3.0)


def test_the_demo_never_overwrites(tmp_path, capsys):
    assert main(["demo", "-o", str(tmp_path)]) == 2
    assert "cannot be made: File exists" in capsys.readouterr().err
