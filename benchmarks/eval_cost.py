"""What `tt-policy eval` spends outside the model, and its memory after the first episode and after the last.

    python benchmarks/eval_cost.py models/n16 episode.mp4 --episodes 10 --steps 16 --precision fast

Every episode and camera of the dataset that it makes is a copy of the given video. Other options are the command's.
It counts CPU time with the network on one thread, so that decoding counts although it runs beside the model.
"""

import argparse
import resource
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import av
import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test"))

from support.datasets import edit_json, write_dataset
from tt_policy_nodes.cli import main as command
from tt_policy_nodes.datasets import layout
from tt_policy_nodes.device import DeviceManager
from tt_policy_nodes.evaluation import workers
from tt_policy_nodes.policy import read_embodiment

seconds, sizes = Counter(), []


def write_copies(folder, robot, video, episodes):
    with av.open(video) as file:
        stream = file.streams.video[0]
        length, shape = stream.frames, [stream.codec_context.height, stream.codec_context.width, 3]
    modality = {"state": {}, "action": {}}
    for section, keys in (("state", robot.state), ("action", robot.actions)):
        end = 0
        for name, key in keys.items():
            modality[section][name] = {"start": end, "end": (end := end + key.width)}
    width = max(cut["end"] for cuts in modality.values() for cut in cuts.values())
    names = [f"joint_{number}" for number in range(width)]
    write_dataset(folder, layout.V2_1, [length] * episodes, cameras=(), names=names, modality=modality)
    cameras = {layout.CAMERA_PREFIX + name: {"dtype": "video", "shape": shape} for name in robot.cameras}
    edit_json(folder / layout.INFO, lambda info: info["features"].update(cameras))
    for camera in cameras:
        for episode in range(episodes):
            path = folder / layout.VIDEO_V2.format(episode_chunk=episode // 2, episode_index=episode, video_key=camera)
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(video, path)


def timed(owner, method, clock=lambda _: time.process_time(), after=lambda: None):
    original = getattr(owner, method)

    def wrapper(self, *arguments, **keywords):
        began = clock(self)
        value = original(self, *arguments, **keywords)
        seconds[method] += clock(self) - began
        seconds[f"{method} calls"] += 1
        after()
        return value

    return mock.patch.object(owner, method, wrapper)


def note_memory():
    sizes.append(psutil.Process().memory_info().rss / 2**20)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint")
    parser.add_argument("video")
    parser.add_argument("--embodiment")
    parser.add_argument("--episodes", type=int, default=10)
    args, more = parser.parse_known_args()
    robot = read_embodiment(args.checkpoint, args.embodiment)
    with tempfile.TemporaryDirectory() as temporary:
        folder, began = Path(temporary), time.process_time()
        write_copies(folder / "set", robot, args.video, args.episodes)
        writing = time.process_time() - began
        words = [args.checkpoint, folder / "set", "--embodiment", robot.tag, "--report", folder / "report.html"]
        with (
            mock.patch.dict("os.environ", TT_POLICY_CACHE=temporary),
            timed(DeviceManager, "run", lambda device: device._scheduler.exclusive(time.thread_time)),
            timed(workers._Worker, "__init__"),
            timed(workers, "predict", after=note_memory),
        ):
            status = command.main(["eval", *map(str, words), "--workers", "0", "--threads", "1", *more])
    model, loading, calls = seconds["run"], seconds["__init__"], seconds["run calls"]
    outside, in_episodes = time.process_time() - writing - loading - model, seconds["predict"] - model
    print(f"\n{calls} calls: {model:.1f} s in the model, and {loading:.1f} s to load it")
    print(f"outside it: {outside:.1f} s ({outside / (outside + model):.1%}), with the imports and the report")
    print(f"  of that in episodes: {1000 * in_episodes / calls:.1f} ms a call ({in_episodes / seconds['predict']:.2%})")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    print(f"resident MiB: {sizes[0]:.0f} after the first episode, {sizes[-1]:.0f} after the last, {peak:.0f} at most")
    return status


if __name__ == "__main__":
    sys.exit(main())
