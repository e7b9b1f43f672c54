import torch

from tt_policy_nodes.backends.layers import Stream
from tt_policy_nodes.backends.staging import stages_of
from tt_policy_nodes.backends.torch_ops import TorchOps


def forward(run):
    """y = x + 0 + 1 + 2 + 3 + 4, and z = 2y."""
    if stack := run.stages("layers", 5, 2):
        x = Stream(TorchOps())
        if stack.begins:
            x.add(run["x"])
        for number in stack.layers(x, "hidden"):
            x.add(torch.full((1, 1), number))
        if stack.ends:
            run["y"] = x.total()
    if run.stage("double"):
        run["z"] = 2 * run["y"]


def test_each_mark_is_a_stage_and_a_stream_crosses_the_borders():
    values, results = {"x": torch.full((1, 1), 100)}, {}
    for stage in stages_of(forward):
        results[stage.name] = stage.run(values)
        values |= results[stage.name]
    assert results == {
        "layers 0-1": {"hidden": 101},
        "layers 2-3": {"hidden": 106},
        "layers 4-4": {"y": 110},
        "double": {"z": 220},
    }


def test_a_stage_runs_alone_and_again_and_leaves_its_values_as_they_were():
    stage, values = stages_of(forward)[1], {"hidden": torch.zeros(1, 1)}
    assert stage.run(values) == stage.run(values) == {"hidden": 5}
    assert values == {"hidden": 0}
