"""Writing episodes, adding to a dataset, and what is left of it after a crash or a full disk."""

import json
import os
import resource
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from support.datasets import JOINTS, action_of, edit_json, frame_of, level_of, state_of
from support.paths import shared
from tt_policy_nodes.datasets.contents import Contents, Row
from tt_policy_nodes.datasets.folder import DatasetError
from tt_policy_nodes.datasets.modality import Columns
from tt_policy_nodes.datasets.reader import Dataset
from tt_policy_nodes.datasets.writer import DatasetWriter
from tt_policy_nodes.datasets.writer_process import WriterProcess

KEYS = {"single_arm": tuple(JOINTS[:5]), "gripper": (JOINTS[5],)}
CONTENTS = Contents(30.0, KEYS, KEYS, {"front": (64, 48)})
FRONT, TASKS = "observation.images.front", ('pick up the "würfel"\n', "put it down")
VERSIONS = ("v3.0", "v2.1")


def add_rows(writer, episode, length=5, contents=CONTENTS):
    for row, (state, action) in enumerate(zip(state_of(episode, length), action_of(episode, length), strict=True)):
        frames = {camera: frame_of(episode, row, size=size[::-1]) for camera, size in contents.cameras.items()}
        writer.add(Row(state, action, frames, TASKS[episode % 2], row == 1))


def record(folder, episodes, contents=CONTENTS, **settings):
    writer = DatasetWriter(folder, contents, **settings)
    try:
        for episode in episodes:
            add_rows(writer, episode, contents=contents)
            assert writer.save() == episode
    finally:
        writer.close()


def assert_whole(folder, first=0):
    """Gives the number of episodes."""
    dataset = Dataset(folder)
    for episode in list(dataset.episodes)[first:]:
        rows = dataset.rows(episode)
        assert rows.vector("action") == pytest.approx(action_of(episode, 5))
        assert rows.vector("observation.state") == pytest.approx(state_of(episode, 5))
        assert rows.vector("intervention")[:, 0].tolist() == [0, 1, 0, 0, 0]
        assert rows.instructions() == [TASKS[episode % 2]] * 5
        reds = [frame[..., 0].mean() for frame in dataset.frames(episode, FRONT, range(5))]
        assert reds == pytest.approx([level_of(episode, row) for row in range(5)], abs=4)
    indices = np.concatenate([dataset.rows(episode).vector("index")[:, 0] for episode in dataset.episodes])
    assert indices.tolist() == list(range(len(indices)))
    return len(dataset.episodes)


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("version", VERSIONS)
def test_episodes_of_two_runs_read_back_with_the_statistics_of_all(tmp_path, version):
    record(tmp_path, [0, 1], version=version)
    edit_json(tmp_path / "meta/info.json", lambda info: info.update(chunks_size=2, robot_type="mine"))
    record(tmp_path, [2])

    dataset, info = Dataset(tmp_path), json.loads((tmp_path / "meta/info.json").read_text())
    assert assert_whole(tmp_path) == 3 and (dataset.version, dataset.robot_type) == (version, "mine")
    assert (info["total_episodes"], info["total_frames"], info["total_tasks"]) == (3, 15, 2)
    assert dataset.rows_path(2).parent.name == "chunk-001" and not (tmp_path / ".recording").exists()
    assert dataset.modality.action["gripper"] == Columns("action", 5, 6)
    actions, found = np.concatenate([action_of(episode, 5) for episode in range(3)]), dataset.statistics("action")
    assert found["std"] == pytest.approx(actions.std(0)) and found["q99"] == pytest.approx(
        np.quantile(actions, 0.99, 0)
    )
    assert ("count" in found) == (version == "v3.0")
    reds, found = np.array([level_of(*it) for it in np.ndindex(3, 5)]) / 255, dataset.statistics(FRONT)
    assert [found[name][0, 0, 0] for name in ("min", "mean", "std")] == pytest.approx(
        [reds.min(), reds.mean(), reds.std()]
    )


def test_odd_sizes_and_a_fractional_rate_are_kept(tmp_path):
    record(tmp_path, [0], replace(CONTENTS, fps=29.97, cameras={"front": (33, 25)}))

    assert assert_whole(tmp_path) == 1 and Dataset(tmp_path).frame(0, FRONT).shape == (25, 33, 3)


def test_episodes_are_added_to_a_dataset_that_lerobot_wrote(tmp_path):
    source = shared("data/lerobot/written_by_lerobot_0.6.1")
    folder = shutil.copytree(source, tmp_path / "data", copy_function=shutil.copyfile)
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o700)
    record(folder, [2], replace(CONTENTS, cameras={"front": (128, 96), "wrist": (128, 96)}))

    lists = sorted(folder.glob("meta/episodes/*/*"))
    assert assert_whole(folder, first=2) == 3 and len({str(pq.read_schema(path)) for path in lists}) == 1
    assert b"av01" in Dataset(folder).video_path(2, FRONT).read_bytes()


@pytest.mark.parametrize(
    ("changes", "settings", "said"),
    [
        ({"cameras": {"front": (32, 24)}}, {}, "has front at 64x48, and the robot file at 32x24"),
        ({"cameras": {"top": (64, 48)}}, {}, "lacks observation.images.top"),
        ({"cameras": {"../../../top": (64, 48)}}, {}, "not inside the dataset"),
        ({"action": dict(reversed(KEYS.items()))}, {}, "names shoulder_pan.pos.* in action"),
        ({}, {"version": "v2.1"}, "is of v3.0"),
        ({}, {"codec": "av1"}, "in h264"),
    ],
)
def test_a_dataset_that_does_not_fit_is_refused_and_left_alone(tmp_path, changes, settings, said):
    record(tmp_path, [0])
    before = files_of(tmp_path)

    with pytest.raises(DatasetError, match=said):
        DatasetWriter(tmp_path, replace(CONTENTS, **changes), **settings)
    assert files_of(tmp_path) == before


def test_other_files_a_second_writer_and_a_link_to_elsewhere_are_refused(tmp_path):
    writer = DatasetWriter(tmp_path / "data", CONTENTS)
    with pytest.raises(DatasetError, match="Another process is recording"):
        DatasetWriter(tmp_path / "data", CONTENTS)
    (tmp_path / "data/videos").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(DatasetError, match="leads out of the dataset"):
        add_rows(writer, 0)
    writer.close()
    (tmp_path / "notes.txt").touch()
    with pytest.raises(DatasetError, match="is not empty"):
        DatasetWriter(tmp_path, CONTENTS)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("earlier", [0, 1])
def test_a_crash_at_any_step_loses_at_most_the_open_episode(tmp_path, monkeypatch, version, earlier):
    """A copy of the folder before each sync and each move is what a kill there would leave."""
    folder, copies = tmp_path / "data", []
    record(folder, range(earlier), version=version)

    def copy_first(step):
        def both(*arguments):
            copies.append(shutil.copytree(folder, tmp_path / str(len(copies))))
            return step(*arguments)

        return both

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", copy_first(lambda _: None))
        patch.setattr(Path, "replace", copy_first(Path.replace))
        record(folder, [earlier], version=version)

    monkeypatch.setattr(os, "fsync", lambda _: None)
    counts = []
    for copy in {tuple(sorted(path.relative_to(it) for path in it.rglob("*"))): it for it in copies}.values():
        assert not earlier or assert_whole(copy) >= earlier
        record(copy, [], version=version)
        counts.append(assert_whole(copy) if (copy / "meta/info.json").exists() else 0)
    assert counts == sorted(counts) and set(counts) == {earlier, earlier + 1} and len(counts) > 7
    record(copies[0], [earlier], version=version)


@pytest.mark.parametrize("limit", [0, 1000, 3000, 6000])
def test_a_write_that_fails_loses_the_open_episode_alone(tmp_path, limit):
    """The limit on a file's size stands for a full disk. Each strikes in another file."""
    record(tmp_path, [0])
    before, writer, limits = (
        files_of(tmp_path),
        DatasetWriter(tmp_path, CONTENTS),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limits[1]))
    try:
        with pytest.raises(DatasetError, match="cannot be written"):
            add_rows(writer, 1)
            writer.save()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert files_of(tmp_path) == before
    add_rows(writer, 1)
    assert writer.save() == 1 and assert_whole(tmp_path) == 2
    writer.close()


def test_a_killed_writer_is_replaced_and_one_without_its_node_saves(tmp_path):
    writer = WriterProcess(str(tmp_path), CONTENTS, "auto", "auto")
    add_rows(writer, 0)
    assert writer.save() == 0
    add_rows(writer, 7)
    os.kill(writer._process.pid, signal.SIGKILL)
    with pytest.raises(DatasetError, match="ended with status -9"):
        writer.save()

    add_rows(writer, 1)
    writer.close()
    assert assert_whole(tmp_path) == 2
