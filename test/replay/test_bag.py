import numpy as np
import pytest
from backports import zstd
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from support.bags import cut, write_bag
from support.paths import LFS_POINTER, shared
from tt_policy_nodes.bags.reader import Bag
from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages.codec import make

FORMS = [
    ("MCAP", "NONE"),
    ("MCAP", "STORAGE"),
    ("MCAP", "FILE"),
    ("SQLITE3", "NONE"),
    ("SQLITE3", "MESSAGE"),
    ("SQLITE3", "FILE"),
]


def content(number, size):
    return np.random.default_rng(number).bytes(size)


def numbered(numbers, size=10):
    return [("/data", 1000 + n, make("std_msgs/msg/UInt8MultiArray", data=content(n, size))) for n in numbers]


def read(path, size=10, **span):
    with Bag(path) as bag:
        records = list(bag.records(["/data"], **span))
        assert all(each.message.decode().data.tobytes() == content(each.time - 1000, size) for each in records)
        return [each.time - 1000 for each in records], bag.damage


@pytest.mark.parametrize("form", FORMS, ids="-".join)
def test_every_form_is_read_with_or_without_metadata(tmp_path, form):
    bag = write_bag(tmp_path / "bag", numbered(range(5)), *form).rename(tmp_path / "50% of #2?")
    assert read(bag, start=1001, stop=1003) == ([1, 2], [])
    (bag / "metadata.yaml").unlink()
    assert read(bag) == read(next(bag.iterdir())) == ([0, 1, 2, 3, 4], [])


@pytest.mark.parametrize("form", FORMS, ids="-".join)
@pytest.mark.parametrize(("count", "size"), [(1000, 900), (100, 30_000)])
def test_a_cut_off_bag_is_read_as_far_as_it_goes(tmp_path, form, count, size):
    numbers, damage = read(cut(write_bag(tmp_path / "bag", numbered(range(count), size), *form), 0.5), size)
    assert numbers == list(range(len(numbers)))
    assert 0.35 * count < len(numbers) < 0.55 * count  # the index at the end holds no messages
    assert "cut off" in damage[0]


def test_a_cut_that_takes_sqlites_tree_leaves_the_messages_before_it(tmp_path):
    """From about 2 MB on the tree has inner pages, and SQL finds no row at all in a file that ends before them."""
    numbers, _ = read(cut(write_bag(tmp_path / "bag", numbered(range(3000), 900), "SQLITE3"), 0.5), 900)
    assert numbers == list(range(len(numbers))) and len(numbers) > 1400


def test_split_files_are_read_in_the_order_of_their_numbers_and_a_missing_one_is_damage(tmp_path):
    bag = tmp_path / "bag"
    bag.mkdir()
    for number in (0, 2, 10):
        next(write_bag(tmp_path / str(number), numbered([number])).glob("*.mcap")).rename(bag / f"bag_{number}.mcap")
    assert read(bag) == ([0, 2, 10], [])
    (bag / "metadata.yaml").write_text("rosbag2_bagfile_information: {relative_file_paths: [bag_0.mcap, ../1/1.mcap]}")
    assert read(bag) == ([0], ["metadata.yaml lists 1.mcap, which the folder lacks."])


def one_file(folder, messages, storage):
    return next(path for path in write_bag(folder, messages, storage).iterdir() if path.name != "metadata.yaml")


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
def test_splits_that_overlap_are_merged_by_time(tmp_path, storage):
    (bag := tmp_path / "bag").mkdir()
    for index, numbers in enumerate([(7, 8), (1, 4, 6), (0, 2, 3, 5), ()]):
        file = one_file(tmp_path / str(index), numbered(numbers), storage)
        file.rename(bag / f"bag_{index}{file.suffix}")
    assert read(bag) == (list(range(9)), [])
    assert read(bag, start=1002, stop=1008) == ([2, 3, 4, 5, 6, 7], [])


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
def test_a_zstd_frame_that_was_left_open_is_judged_by_the_file_inside(tmp_path, storage):
    """rosbag2 then writes its next file as the rest of that frame."""
    (bag := tmp_path / "bag").mkdir()
    recorder = zstd.ZstdCompressor()
    for index, mode in enumerate((recorder.FLUSH_BLOCK, recorder.FLUSH_FRAME, recorder.FLUSH_BLOCK)):
        file = one_file(tmp_path / str(index), numbered(range(10 * index, 10 * index + 10), 30_000), storage)
        last = bag / f"bag_{index}{file.suffix}.zstd"
        last.write_bytes(recorder.compress(file.read_bytes(), mode))
    assert read(bag, 30_000) == (list(range(30)), [])
    last.write_bytes(zstd.ZstdCompressor().compress(file.read_bytes()[: 2 << 17], recorder.FLUSH_BLOCK))
    assert read(bag, 30_000)[1] == [f"{last.name} is cut off, and is read as far as it goes."]


def test_the_bags_own_definition_wins(tmp_path):
    name = "autoware_vehicle_msgs/msg/TurnIndicatorsReport"
    store = get_typestore(Stores.EMPTY)
    store.register(get_types_from_msg("string newer\nuint8 report", name))
    with Writer(tmp_path / "bag", version=9) as writer:
        connection = writer.add_connection("/turn", name, typestore=store)
        writer.write(connection, 1, store.serialize_cdr(store.types[name]("text", 3), name))
    with Bag(tmp_path / "bag") as bag:
        assert [record.message.decode().report for record in bag.records(["/turn"])] == [3]


@pytest.mark.parametrize(
    ("name", "data", "error"),
    [
        ("a.mcap", None, "does not exist"),
        ("a.mcap", b"", "not an MCAP file"),
        ("a.db3", b"not a database" * 100, "a.db3 cannot be opened"),
        ("a.mcap", LFS_POINTER, "git lfs pull"),
        ("a.db3.zstd", LFS_POINTER, "git lfs pull"),
        ("a.bag", b"#ROSBAG V2.0", "rosbags-convert"),
    ],
)
def test_what_is_no_bag_is_refused(tmp_path, name, data, error):
    if data is not None:
        (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=error):
        Bag(tmp_path / name)


@pytest.mark.parametrize(("name", "count"), [("ego_odometry.db3", 2130), ("talker_mcap", 20), ("talker_sqlite3", 20)])
def test_bags_of_the_real_recorder_are_read_whole(name, count):
    with Bag(shared(f"data/bags/{name}")) as bag:
        assert len([record.message.decode() for record in bag.records(bag.topics)]) == count
        assert not bag.damage
