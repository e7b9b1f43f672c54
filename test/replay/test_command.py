"""What `tt-policy replay` settles before any model is loaded, and what it shows on a terminal."""

import json
import logging
from contextlib import closing
from pathlib import Path

import pytest
import yaml
from rosbags.rosbag2.metadata import parse_qos

from support.bags import write_bag
from tt_policy_nodes.bags.reader import Bag
from tt_policy_nodes.bags.writer import BagWriter
from tt_policy_nodes.cli import init
from tt_policy_nodes.cli.main import main
from tt_policy_nodes.messages.codec import SECOND, encode, make
from tt_policy_nodes.messages.endpoints import Publisher, Qos
from tt_policy_nodes.replay import Check, Result
from tt_policy_nodes.replay.bag_folders import find_bags, namesake
from tt_policy_nodes.replay.result import as_json, as_junit, summary

TEXT = make("std_msgs/msg/String", data="<robot/>")
NAME = "a\x1b[2J\r\x07\x9b\u202eb"
SPELLED = r"a\x1b[2J\r\x07\x9b\u202eb"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def chatter(path, start=0, topic="/chatter"):
    """A folder, or a lone file where `path` has a suffix. It is 10 s long."""
    path = Path(path)
    bag = write_bag(path.with_suffix(""), [(topic, (start + time) * SECOND, TEXT) for time in (1, 11)])
    if path.suffix:
        (bag / path.name).rename(path)
        (bag / "metadata.yaml").unlink()
        bag.rmdir()
    return path


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (["--report", "file/report.html"], "file/report.html cannot be written"),
        (["--report", "x" * 300], "cannot be written: File name too long"),
        (["--report", "bag"], "is a folder"),
        (["--report", "v.json"], "named twice"),
        (["--report", "out", "-o", "out"], "named twice"),
        (["-o", "file/out"], "file/out cannot be written"),
        (["--params-file", "missing"], "missing cannot be read"),
        (["bag", "--params-file", "missing"], "missing cannot be read"),
    ],
)
def test_a_run_that_cannot_start_leaves_no_earlier_pass_behind(words, error, capsys):
    passed = [Result("bag")]
    for name, text in {"file": "", "v.json": as_json(passed), "v.xml": as_junit(passed)}.items():
        Path(name).write_text(text)
    assert main(["replay", str(chatter("bag")), *words, "--json", "v.json", "--junit", "v.xml"]) == 2
    assert error in capsys.readouterr().err
    assert json.loads(Path("v.json").read_text())["passed"] is False and "<failure" in Path("v.xml").read_text()
    assert sorted(path.name for path in Path().iterdir()) == ["bag", "file", "v.json", "v.xml"]


def test_a_bag_keeps_each_topics_qos():
    wanted = {"/urdf": Qos(transient_local=True), "/image": Qos("best_effort"), "/joints": Qos(depth=10)}
    with closing(BagWriter(Path("bag"))) as writer:
        for topic, qos in wanted.items():
            writer.write(Publisher(topic, "std_msgs/msg/String", qos, print, bool), 1, encode(TEXT))
    listed = yaml.safe_load(Path("bag/metadata.yaml").read_text())["rosbag2_bagfile_information"]
    offered = [parse_qos(it["topic_metadata"]["offered_qos_profiles"]) for it in listed["topics_with_message_count"]]
    assert [(qos.durability.name, qos.reliability.name, qos.depth) for (qos,) in offered] == [
        ("TRANSIENT_LOCAL", "RELIABLE", 1),
        ("VOLATILE", "BEST_EFFORT", 1),
        ("VOLATILE", "RELIABLE", 10),
    ]
    with Bag("bag/bag.mcap") as bag:
        assert [bag.topics[topic].qos for topic in ("/urdf", "/image")] == [wanted["/urdf"], wanted["/image"]]


def test_control_characters_are_spelled_out_in_errors_output_and_the_log(capsys, monkeypatch):
    def run(args):
        print(NAME)
        logging.getLogger("tt_policy_nodes").warning("%s", NAME)
        return 0

    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(init, "run", run)
    assert main(["init", "checkpoint"]) == 0
    assert main(["replay", NAME, "-o", "out"]) == 2
    with pytest.raises(SystemExit):
        main(["replay", "bag", "--tolerance", NAME])
    out, err = capsys.readouterr()
    assert (out.count(SPELLED), err.count(SPELLED)) == (1, 3) and (out + err).replace("\n", "").isprintable()


def test_a_name_cannot_forge_a_line_of_the_verdict():
    name = f"{NAME}\nPASS \udcff"
    result = Result(name, name, checks=[Check(name, "outputs", "m", 0, 1, 1, 1, 0, 0, name)], not_compared=[name])
    for text, lines in ((repr(result), 3), (summary([result]), 2)):
        assert text.count("\n") == lines - 1 and text.replace("\n", "").isprintable()


def test_a_folder_is_searched_at_any_depth_but_for_outputs_and_hidden_folders():
    for path in ("all/day 1/run10", "all/day 1/run9", "all/lone.mcap", "all/out/run9", "all/.partial/x", "more/lone"):
        chatter(path)
    Path("all/day 1/back").symlink_to("..")
    Path("all/notes.txt").touch()
    found = find_bags([Path("all"), Path("more/lone"), Path("missing")], [Path("all/out")])
    assert list(found) == ["lone", "day 1/run9", "day 1/run10", "lone-2", "missing"]
    assert found["lone"] == namesake(Path("all"), "lone") == Path("all/lone.mcap")


@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({"run_0": (0, "/a"), "run_1": (10, "/a")}, 1),
        ({"run_0": (0, "/a"), "run_1": (500, "/a")}, 1),
        ({"first": (0, "/a"), "second": (10, "/a")}, 1),
        ({"camera": (0, "/a"), "joints": (0, "/b")}, 1),
        ({"monday": (0, "/a"), "tuesday": (86400, "/a")}, 2),
        ({"run_0": (0, "/a"), "run_1": (0, "/a")}, 2),
    ],
)
def test_loose_files_are_one_bag_if_they_are_one_recording(files, count):
    for name, (start, topic) in files.items():
        chatter(f"folder/{name}.mcap", start, topic)
    assert len(find_bags([Path("folder")])) == count
