import json
import shutil
import subprocess
import sys

import av
import numpy as np
import pytest

from support.datasets import (
    JOINTS,
    TASKS,
    action_of,
    edit_json,
    edit_table,
    frame_of,
    level_of,
    state_of,
    write_dataset,
    write_lines,
    write_video,
)
from support.paths import LFS_POINTER, ROOT, shared
from tt_policy_nodes.datasets import episodes, tables
from tt_policy_nodes.datasets.folder import DatasetError
from tt_policy_nodes.datasets.info import Feature
from tt_policy_nodes.datasets.layout import ACTION, STATE, VERSIONS
from tt_policy_nodes.datasets.modality import Columns
from tt_policy_nodes.datasets.reader import Dataset
from tt_policy_nodes.errors import ConfigError

FRONT = "observation.images.front"
ROWS_V2, VIDEO_V2 = "data/chunk-000/episode_000000.parquet", f"videos/chunk-000/{FRONT}/episode_000000.mp4"
ROWS_V3, VIDEO_V3 = "data/chunk-000/file-000.parquet", f"videos/{FRONT}/chunk-000/file-000.mp4"
LIST_V3 = "meta/episodes/chunk-000/file-000.parquet"


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return {version: write_dataset(tmp_path_factory.mktemp("sets") / version, version) for version in VERSIONS}


@pytest.fixture
def copy(originals, tmp_path):
    return lambda version: shutil.copytree(originals[version], tmp_path / "set")


def assert_frames(dataset, episode, rows, camera=FRONT):
    reds = [frame[..., 0].mean() for frame in dataset.frames(episode, camera, rows)]
    np.testing.assert_allclose(reds, [level_of(episode, row) for row in rows], atol=4)


def read_all(folder):
    dataset = Dataset(folder)
    assert dataset.modality is None or dataset.modality.state
    dataset.statistics(STATE)
    for index, episode in dataset.episodes.items():
        rows = dataset.rows(index)
        rows.cut(Columns(STATE, 0, 6)), rows.instructions()
        list(dataset.frames(index, FRONT, range(episode.length)))


@pytest.mark.parametrize("version", VERSIONS)
def test_every_version_gives_the_rows_texts_frames_and_statistics_that_were_written(originals, version):
    dataset = Dataset(originals[version])
    assert (dataset.version, dataset.fps, dataset.has_rows) == (version, 30, True)
    assert {index: episode.length for index, episode in dataset.episodes.items()} == {0: 12, 1: 9, 2: 7}
    for index, episode in dataset.episodes.items():
        rows = dataset.rows(index)
        np.testing.assert_array_equal(rows.vector(STATE), state_of(index, episode.length))
        np.testing.assert_array_equal(rows.cut(Columns(ACTION, 1, 3)), action_of(index, episode.length)[:, 1:3])
        assert rows.instructions() == [TASKS[index % 2]] * episode.length
        assert_frames(dataset, index, range(episode.length))
    states = np.concatenate([dataset.rows(index).vector(STATE) for index in dataset.episodes])
    for name in ("min", "max", "mean", "std"):
        np.testing.assert_allclose(dataset.statistics(STATE)[name], getattr(states, name)(axis=0))
    np.testing.assert_allclose(dataset.frame(1, FRONT, 3), frame_of(1, 3), atol=5)


@pytest.mark.parametrize(
    "encoding",
    [
        {"codec": "libsvtav1", "g": "2", "preset": "12", "svtav1-params": "lp=1"},
        {"codec": "libx264", "g": "250", "bf": "3"},
        {"codec": "libx264", "x264-params": "open-gop=1:keyint=8:scenecut=0:bframes=3:b-adapt=0"},
        {"codec": "libx265", "x265-params": "keyint=8:scenecut=0:log-level=none:pools=none", "preset": "ultrafast"},
        {"dtype": "image"},
    ],
    ids=["av1", "one key frame", "open groups", "hevc", "images"],
)
def test_any_row_of_a_shared_file_gets_its_own_frame(tmp_path, encoding):
    dataset = Dataset(write_dataset(tmp_path, lengths=(21, 20), size=(64, 64), **encoding))
    for episode in (0, 1):
        assert_frames(dataset, episode, [0, 0, 1, 7, 15, 19])
        for row in range(20):
            assert_frames(dataset, episode, [row])


def test_nvidias_v20_has_no_frame_index_a_late_start_a_camera_without_files_and_a_task_that_is_none(copy):
    folder = copy("v2.0")
    edit_table(folder / ROWS_V2, frame_index=None, timestamp=np.arange(1, 13) / 20, **{"annotation.text": [1] * 12})
    write_lines(folder / "meta/episodes.jsonl", [{"episode_index": 0, "tasks": ["valid", TASKS[1]], "length": 12}])
    absent = {"dtype": "video", "shape": [256, 256, 3], "video_info": {"video.fps": 20.0}}
    edit_json(folder / "meta/info.json", lambda info: (info.update(fps=20.0), info["features"].update(absent=absent)))
    dataset = Dataset(folder)
    assert_frames(dataset, 0, [0, 5, 11])
    assert dataset.rows(0).instructions("annotation.text") == [TASKS[1]] * 12


def test_instructions_may_be_texts_or_spans(copy):
    folder = copy("v2.1")
    edit_table(folder / ROWS_V2, words=["a"] * 11 + ["b"])
    edit_json(folder / "meta/info.json", lambda info: info["features"].update(words={"dtype": "string", "shape": [1]}))
    spans = [{"start": 0, "end": 2, "text": "reach"}, {"start": 2, "end": 11, "text": "lift"}]
    write_lines(folder / "meta/episodes.jsonl", [{"episode_index": 0, "length": 12, "sub_tasks": spans}])
    rows = Dataset(folder).rows(0)
    assert rows.instructions("words")[-2:] == ["a", "b"]
    assert rows.instructions("sub_task") == ["reach"] * 2 + ["lift"] * 9 + [""]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["a", "a"], ("a", "a")),
        ([["a", "b"]], ("a", "b")),
        ({"motors": ["a", "b"]}, ("a", "b")),
        (None, None),
        (["state"], None),
    ],
)
def test_names_come_in_several_forms(names, expected):
    assert Feature(dtype="float32", shape=[2], names=names).names == expected


def test_a_camera_may_have_its_channels_first_and_depth_is_no_camera():
    for shape in ([3, 48, 64], [48, 64, 3]):
        assert Feature(dtype="video", shape=shape, names=["channels", "height", "width"]).size == (48, 64)
    for flag in ("is_depth_map", "video.is_depth_map"):
        assert not Feature(dtype="video", shape=[48, 64, 1], info={flag: True}).is_camera


def test_metadata_that_was_saved_on_windows_reads_the_same(copy):
    folder = copy("v2.1")
    for path in (folder / "meta").iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    read_all(folder)
    assert Dataset(folder / "meta").tasks == dict(enumerate(TASKS))


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 3])


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
@pytest.mark.parametrize(
    "damage",
    [cut_short, lambda path: path.write_bytes(b"[[\xff"), lambda path: path.write_bytes(LFS_POINTER)],
    ids=["cut short", "nonsense", "lfs"],
)
def test_any_damaged_file_is_named(copy, version, damage):
    folder = copy(version)
    for path in [path for path in folder.rglob("*") if path.is_file()]:
        content = path.read_bytes()
        damage(path)
        with pytest.raises(DatasetError) as error:
            read_all(folder)
        assert str(path) in str(error.value)
        path.write_bytes(content)


def info(**changes):
    return lambda path: edit_json(path, lambda content: content.update(changes))


def table(**columns):
    return lambda path: edit_table(path, **columns)


def video(frames, **options):
    return lambda path: write_video(path, frames, **options)


def text(content):
    return lambda path: path.write_text(json.dumps(content))


@pytest.mark.parametrize(
    ("version", "name", "damage", "words"),
    [
        ("v2.1", "meta/info.json", info(codebase_version="v1.6"), "'v1.6', not one of v2.0, v2.1, v3.0"),
        ("v2.1", "meta/info.json", info(fps=0), "fps is 0"),
        ("v2.1", "meta/info.json", info(video_path=None), "has no video_path"),
        ("v2.1", "meta/info.json", info(features={FRONT: {"dtype": "video", "shape": [9000, 9, 3]}}), "1 to 8192"),
        ("v2.1", "meta/episodes.jsonl", text({"episode_index": 0, "length": 10**7}), "line 1: length is"),
        ("v2.1", "meta/modality.json", text({"state": {"arm": {"start": 0, "end": 7}}}), "has 6 columns"),
        ("v2.1", "meta/modality.json", text({"video": {"front": {"orginal_key": "a"}}}), "write 'original_key'"),
        ("v2.1", "meta/modality.json", text({"Actions": {}}), "write 'action' in place of 'Actions'"),
        ("v2.0", "meta/stats.json", text({STATE: dict.fromkeys(["min", "max", "mean", "std"], 1)}), "1 values, not 6"),
        ("v2.1", ROWS_V2, lambda path: path.unlink(), "is missing"),
        ("v2.1", ROWS_V2, table(**{STATE: None}), f"lacks the column {STATE}"),
        ("v2.1", ROWS_V2, table(**{STATE: [[0.0] * 5] * 12}), "5 values in a row, not 6"),
        ("v2.1", ROWS_V2, table(**{STATE: [[0.0] * 5, [0.0] * 7] * 6}), "not all of one length"),
        ("v2.1", ROWS_V2, table(**{STATE: [[0.0] * 6] * 11 + [[None] * 6]}), "not finite in row 11"),
        ("v2.1", ROWS_V2, table(**{STATE: ["1"] * 12}), "not numbers"),
        ("v2.1", ROWS_V2, table(task_index=[7] * 12), "has a row of task 7"),
        ("v2.1", ROWS_V2, table(frame_index=range(12, 0, -1)), "not in the order"),
        ("v2.1", VIDEO_V2, video([frame_of(0, 0)] * 11), "has 11 frames at 30 Hz, and episode 0 has 12 rows"),
        ("v2.1", VIDEO_V2, video([frame_of(0, 0)] * 24, rate=60), "has 24 frames at 60 Hz"),
        ("v2.1", VIDEO_V2, video([frame_of(0, 0, size=(32, 32))] * 12), "frames of 32x32"),
        ("v3.0", ROWS_V3, table(episode_index=[0] * 11 + [1] * 10), "11 rows of episode 0"),
        ("v3.0", ROWS_V3, table(episode_index=[0, 1] * 10 + [0]), "mixed with others"),
        ("v3.0", VIDEO_V3, video([frame_of(0, 0)] * 20), "no frame at 0.667 s"),
        ("v3.0", LIST_V3, table(**{"data/file_index": [None, 0]}), "row 0, data: file_index is None"),
    ],
)
def test_what_does_not_fit_is_named_with_its_file(copy, version, name, damage, words):
    folder = copy(version)
    damage(folder / name)
    with pytest.raises(DatasetError) as error:
        read_all(folder)
    assert str(folder / name) in str(error.value)
    assert words in str(error.value)


def test_a_late_timestamp_never_shows_the_next_episode(copy):
    folder = copy("v3.0")
    edit_table(folder / ROWS_V3, timestamp=np.arange(1, 22) / 30)
    with pytest.raises(DatasetError, match=r"its row 11 is at 0\.400 s"):
        Dataset(folder).frame(0, FRONT, 11)


def test_lists_and_files_past_their_limits_are_refused(originals, monkeypatch):
    monkeypatch.setattr(episodes, "MOST_ENTRIES", 2)
    with pytest.raises(DatasetError, match="line 3: a dataset may list 2 episodes"):
        read_all(originals["v2.1"])
    monkeypatch.setattr(tables, "MOST_FILE_ROWS", 1)
    with pytest.raises(DatasetError, match="A file may have 1"):
        read_all(originals["v3.0"])


@pytest.mark.parametrize("key", ["data_path", "video_path"])
@pytest.mark.parametrize(
    "template",
    [
        "../other/a",
        "data/../../a",
        "{outside}/a",
        "{episode_index.__class__}",
        "{episode_index:999999999d}",
        "{0}",
        "{",
        "a\0",
        "",
    ],
)
def test_a_template_stays_inside_and_has_only_known_fields(copy, tmp_path, key, template):
    folder = copy("v2.1")
    info(**{key: template.replace("{outside}", str(tmp_path))})(folder / "meta/info.json")
    with pytest.raises(DatasetError, match=r"info\.json"):
        Dataset(folder)


def test_neither_a_cameras_name_nor_an_images_path_nor_a_link_leads_out(copy, tmp_path):
    folder, name = copy("v2.1"), "../../../other"
    shutil.copytree((folder / VIDEO_V2).parent, tmp_path / "other")
    images = {"dtype": "image", "shape": [48, 64, 3]}
    edit_json(folder / "meta/info.json", lambda it: it["features"].update({name: it["features"][FRONT], "a": images}))
    edit_table(folder / ROWS_V2, a=[{"bytes": None, "path": "../other/a.png"}] * 12)
    for camera in (name, "a"):
        with pytest.raises(DatasetError, match="not inside the dataset's folder"):
            Dataset(folder).frame(0, camera)
    (folder / VIDEO_V2).unlink()
    (folder / VIDEO_V2).symlink_to(tmp_path / "other/episode_000000.mp4")
    with pytest.raises(DatasetError, match="outside the dataset"):
        Dataset(folder).frame(0, FRONT)


def test_a_playlist_in_place_of_a_video_is_not_followed(copy):
    folder = copy("v2.1")
    (folder / VIDEO_V2).write_text("ffconcat version 1.0\nfile episode_000001.mp4\nfile episode_000001.mp4\n")
    with pytest.raises(DatasetError, match="cannot be read as MP4"):
        Dataset(folder).frame(0, FRONT)


def test_a_hub_name_downloads_only_what_is_read_into_a_snapshot_of_links(originals, tmp_path, monkeypatch):
    source, cache = originals["v3.0"], tmp_path / "hub/datasets--me--cubes"
    snapshot, fetched = cache / "snapshots/0123abc", []

    def download(repository, name, **options):
        assert (repository, options) == ("me/cubes", {"repo_type": "dataset", "revision": "0123abc"})
        fetched.append(name)
        blob = cache / "blobs" / str(len(fetched))
        for path in (blob, snapshot / name):
            path.parent.mkdir(parents=True, exist_ok=True)
        (snapshot / name).symlink_to(shutil.copy(source / name, blob))

    def download_metadata(repository, repo_type, revision, allow_patterns):
        assert (revision, allow_patterns) == ("v3.0", ["meta/*"])
        for path in (source / "meta").rglob("*.*"):
            download(repository, path.relative_to(source), repo_type=repo_type, revision="0123abc")
        return str(snapshot)

    monkeypatch.setattr("huggingface_hub.snapshot_download", download_metadata)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert_frames(Dataset("me/cubes@v3.0"), 1, [4])
    assert [name for name in fetched if not str(name).startswith("meta")] == [VIDEO_V3, ROWS_V3]
    assert_frames(Dataset(snapshot), 0, [4])


def test_lerobots_own_copy_comes_before_the_hub_and_a_parent_folder_names_its_datasets(
    originals, tmp_path, monkeypatch
):
    shutil.copytree(originals["v3.0"], tmp_path / "me/cubes")
    monkeypatch.setenv("HF_LEROBOT_HOME", str(tmp_path))
    assert Dataset("me/cubes").root == tmp_path / "me/cubes"
    with pytest.raises(DatasetError, match=r"Name one of its subfolders: me/cubes\.$"):
        Dataset(tmp_path)


def test_metadata_needs_neither_the_extra_nor_torch(originals):
    program = (
        "import sys; import tt_policy_nodes.datasets.keys as keys; dataset = keys.Dataset(sys.argv[1]);"
        "dataset.tasks, dataset.episodes, dataset.statistics('action');"
        "assert not {'torch', 'av', 'pyarrow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, originals["v2.1"]], check=True, cwd=ROOT)


def test_rows_and_frames_name_the_extra_that_they_lack(originals, monkeypatch):
    monkeypatch.setattr("tt_policy_nodes.errors.find_spec", lambda name: None)
    dataset = Dataset(originals["v2.1"])
    for read in (lambda: dataset.rows(0), lambda: dataset.frame(0, FRONT)):
        with pytest.raises(ConfigError, match="`datasets` extra"):
            read()


def test_a_real_g1_episode_agrees_with_the_statistics_that_lerobot_took_of_it():
    dataset = Dataset(shared("data/lerobot/g1_v2.1"))
    camera, rows = "observation.images.cam_high", dataset.rows(29)
    assert (list(dataset.episodes), len(rows)) == ([29], 221)
    assert dataset.names(Columns(STATE, 0, 2)) == ("kLeftShoulderPitch", "kLeftShoulderRoll")
    assert set(rows.instructions()) == {"Pick up the yellow bottle on the table."}
    for feature in (STATE, ACTION):
        for name in ("min", "max", "mean"):
            expected = dataset.statistics(feature)[name]
            np.testing.assert_allclose(getattr(rows.vector(feature), name)(axis=0), expected, atol=1e-5)
    frames = np.stack(list(dataset.frames(29, camera, range(0, 221, 44))))
    assert frames.shape == (6, 480, 640, 3)
    np.testing.assert_allclose(frames.mean(axis=(0, 1, 2)) / 255, dataset.statistics(camera)["mean"].ravel(), atol=0.01)


def test_what_lerobots_own_writer_made_is_read_back():
    dataset = Dataset(shared("data/lerobot/written_by_lerobot_0.6.1"))
    assert list(dataset.cameras) == ["observation.images.wrist", FRONT]
    for episode, task in enumerate(["Pick up the cube.", "put it down"]):
        rows, time = dataset.rows(episode), np.arange(50)[:, None]
        expected = 40 * np.sin((time + 2) / 17 + episode + np.arange(6)) + [0, 0, 0, 0, 0, 45]
        np.testing.assert_allclose(rows.vector(ACTION), expected, atol=1e-5)
        np.testing.assert_array_equal(rows.vector("intervention"), time > 40)
        assert rows.instructions() == [task] * 50
        reds = (2 * np.arange(128) + 3 * time) % 256  # of a line of each frame that was written
        for camera in dataset.cameras:
            frames = list(dataset.frames(episode, camera, range(50)))
            with av.open(dataset.video_path(episode, camera)) as file:
                in_file = [frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]
            np.testing.assert_array_equal(frames, in_file[50 * episode :][:50])
            # Only key frames, since the encoder leaves so small a change out of the others.
            assert [np.abs(frame[0, :, 0] - reds).sum(axis=1).argmin() for frame in frames[::2]] == [*range(0, 50, 2)]


@pytest.mark.parametrize(("name", "tasks"), [("so101_v3.0_meta", 1), ("nvidia_so101_v2.1_meta", 2)])
def test_real_metadata_reads_without_its_rows(name, tasks):
    dataset = Dataset(shared(f"data/lerobot/{name}"))
    assert (dataset.fps, dataset.robot_type, dataset.has_rows) == (30, "so101_follower", False)
    assert dataset.features[ACTION].names == tuple(JOINTS)
    assert {camera.size for camera in dataset.cameras.values()} == {(480, 640)}
    assert list(dataset.tasks) == list(range(tasks))
    assert dataset.statistics(STATE)["q99"].shape == (6,)
    with pytest.raises(DatasetError, match="is missing"):
        dataset.rows(0)
