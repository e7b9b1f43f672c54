"""Each camera beside a frame of the training data. Only an eye can tell that one is swapped, moved or upside down."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tt_policy_nodes.commissioning.training import camera_features
from tt_policy_nodes.control.findings import Finding
from tt_policy_nodes.datasets.reader import Dataset
from tt_policy_nodes.errors import PolicyNodesError
from tt_policy_nodes.files import written_whole
from tt_policy_nodes.policy.embodiment import Embodiment
from tt_policy_nodes.terminal import one_line

_PANEL = (6.4, 5.2)  # inches


def compare_cameras(path: Path, frames: Mapping[str, np.ndarray], embodiment: Embodiment, dataset: Dataset) -> Finding:
    """It takes the first frame of the first episode, where the arm is most likely at rest as it is now."""
    lacking = "The cameras are not shown beside the training data"
    features = camera_features(embodiment, dataset).value
    try:
        if not (features and dataset.has_rows and dataset.episodes):
            return Finding("warning", f"{lacking}, because {dataset.root} has no frames of them.")
        trained = {key: dataset.frame(min(dataset.episodes), feature) for key, feature in features.items()}
    except PolicyNodesError as error:
        return Finding("warning", f"{lacking}. {error}")

    figure = Figure(figsize=(2 * _PANEL[0], len(trained) * _PANEL[1]), dpi=100, layout="constrained")
    for row, (key, frame) in zip(figure.subplots(len(trained), 2, squeeze=False), trained.items(), strict=True):
        for axes, when, pixels in zip(row, ("now", "in training"), (frames.get(key), frame), strict=True):
            axes.set_axis_off()
            axes.set_title(f"{one_line(key)}, {when}" + ": no usable frame came" * (pixels is None), parse_math=False)
            if pixels is not None:
                axes.imshow(pixels)
    try:
        with written_whole(path) as partial:
            figure.savefig(partial, format="png")
    except OSError as error:
        return Finding("warning", f"{path} cannot be written: {error.strerror}.")
    return Finding("ok", f"{path} shows each camera beside a training frame. Look that they are placed alike.")
