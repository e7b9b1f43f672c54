"""Small LeRobot datasets, written with pyarrow and PyAV alone, whose every value and frame a test can predict."""

import io
import json

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from tt_policy_nodes.datasets import layout

JOINTS = [
    f"{name}.pos" for name in ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
]
TASKS = ("pick up the cube", "put it down")
FPS = 30


def state_of(episode, length, width=6):
    return (100 * episode + np.arange(length)[:, None] + np.arange(width) / 8).astype(np.float32)


def action_of(episode, length, width=6):
    """It leads the state by 2."""
    return state_of(episode, length, width) + 2


def level_of(episode, row, camera=0):
    """The red of a frame. Neighbours differ by more than a codec's loss."""
    return 20 + (90 * episode + 12 * row + 54 * camera) % 216


def frame_of(episode, row, camera=0, size=(48, 64)):
    return np.full((*size, 3), (level_of(episode, row, camera), 128, 30), np.uint8)


def write_video(path, frames, codec="libx264", rate=FPS, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate, options={"crf": "12", "g": "5", **options})
        stream.codec_context.thread_count = 1
        for number, frame in enumerate(frames):
            if not number:
                stream.codec_context.height, stream.codec_context.width = frame.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())


def write_table(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)


def edit_table(path, **columns):
    """Replaces or adds columns. None removes one."""
    edited = pq.read_table(path).to_pydict() | columns
    write_table(path, {name: values for name, values in edited.items() if values is not None})


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def write_lines(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


def write_dataset(
    folder,
    version="v3.0",
    lengths=(12, 9, 7),
    cameras=("front",),
    size=(48, 64),
    dtype="video",
    names=JOINTS,
    tasks=TASKS,
    modality=None,
    state=state_of,
    action=action_of,
    frame=frame_of,
    **video_options,
):
    """Episode n has the task `n % len(tasks)`. In v3.0, two episodes share a file. `size` is height and width."""
    (folder / "meta").mkdir(parents=True)
    is_v3, width = version == "v3.0", len(names)
    keys = [f"observation.images.{name}" for name in cameras]
    vector = {"dtype": "float32", "shape": [width], "names": names}
    features = {"observation.state": vector, "action": vector}
    features |= {key: {"dtype": dtype, "shape": [*size, 3], "names": ["height", "width", "channels"]} for key in keys}
    features |= {name: {"dtype": "int64", "shape": [1]} for name in ("frame_index", "episode_index", "task_index")}
    features["timestamp"] = {"dtype": "float32", "shape": [1], "names": None}
    data, video = (layout.DATA_V3, layout.VIDEO_V3) if is_v3 else (layout.DATA_V2, layout.VIDEO_V2)
    info = {"codebase_version": version, "fps": FPS, "chunks_size": 2, "data_path": data, "video_path": video}
    (folder / "meta/info.json").write_text(json.dumps(info | {"features": features}))
    if modality:
        (folder / "meta/modality.json").write_text(json.dumps(modality))

    def rows(episode):
        length = lengths[episode]
        columns = {
            "observation.state": list(state(episode, length, width)),
            "action": list(action(episode, length, width)),
            "timestamp": (np.arange(length) / FPS).astype(np.float32),
            "frame_index": range(length),
            "episode_index": [episode] * length,
            "task_index": [episode % len(tasks)] * length,
        }
        for camera, key in enumerate(keys if dtype == "image" else []):
            columns[key] = [
                {"bytes": _png(frame(episode, row, camera, size)), "path": "0.png"} for row in range(length)
            ]
        return pa.table(columns)

    listed, step = [], 2 if is_v3 else 1
    for first in range(0, len(lengths), step):
        together = range(first, min(first + step, len(lengths)))
        fields = {"chunk_index": 0, "file_index": first // 2, "episode_chunk": first // 2, "episode_index": first}
        write_table(folder / data.format(**fields), pa.concat_tables(map(rows, together)), row_group_size=5)
        for camera, key in enumerate(keys if dtype == "video" else []):
            frames = (frame(episode, row, camera, size) for episode in together for row in range(lengths[episode]))
            write_video(folder / video.format(video_key=key, **fields), frames, **video_options)
        for episode in together:
            entry = {"episode_index": episode, "tasks": [tasks[episode % len(tasks)]], "length": lengths[episode]}
            start = sum(lengths[first:episode]) / FPS
            file = {"chunk_index": 0, "file_index": first // 2}
            clip = file | {"from_timestamp": start, "to_timestamp": start + lengths[episode] / FPS}
            if is_v3:
                entry |= {f"data/{name}": value for name, value in file.items()}
                entry |= {f"videos/{key}/{name}": clip[name] for key in keys if dtype == "video" for name in clip}
            listed.append(entry)

    def statistics(episodes):
        vectors = {"observation.state": state, "action": action}
        return {
            name: _statistics(np.concatenate([make(episode, lengths[episode], width) for episode in episodes]))
            for name, make in vectors.items()
        }

    if is_v3:
        for number, part in enumerate(part for part in (listed[:2], listed[2:]) if part):
            write_table(folder / f"meta/episodes/chunk-000/file-{number:03d}.parquet", pa.Table.from_pylist(part))
        write_table(folder / "meta/tasks.parquet", {"task_index": range(len(tasks)), "task": list(tasks)})
    else:
        write_lines(folder / "meta/episodes.jsonl", listed)
        write_lines(folder / "meta/tasks.jsonl", [{"task_index": n, "task": task} for n, task in enumerate(tasks)])
    if version == "v2.1":
        lines = [{"episode_index": n, "stats": statistics([n])} for n in range(len(lengths))]
        write_lines(folder / "meta/episodes_stats.jsonl", lines)
    else:
        (folder / "meta/stats.json").write_text(json.dumps(statistics(range(len(lengths)))))
    return folder


def _statistics(values):
    found = {name: getattr(values.astype(float), name)(axis=0).tolist() for name in ("min", "max", "mean", "std")}
    return found | {"count": [len(values)]}


def _png(frame):
    content = io.BytesIO()
    Image.fromarray(frame).save(content, "PNG")
    return content.getvalue()
