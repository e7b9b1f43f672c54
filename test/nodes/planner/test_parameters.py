import pytest
import yaml

from support.autoware import Drive
from support.paths import ROOT
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.nodes.parameters import Parameters
from tt_policy_nodes.nodes.planner import PlannerNode
from tt_policy_nodes.nodes.planner.model import choose_model

PARTS = ("encoder", "decoder", "turn_indicator")


def flat(section, prefix=""):
    for key, value in section.items():
        yield from flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def chosen(given):
    files = choose_model(Parameters(PlannerNode.PARAMETERS, given)).files
    return [str(path) for path in (files.args, *files.weights)]


def named(suffix, folder=""):
    return {
        f"model.args_{suffix}": f"{folder}a.json",
        f"model.single_step_model.onnx_model_{suffix}": f"{folder}single.onnx",
        **{f"model.multi_step_model.{part}_onnx_model_{suffix}": f"{folder}{part}.onnx" for part in PARTS},
    }


def test_both_spellings_of_the_model_paths_name_the_same_files(tmp_path):
    split = [str(tmp_path / name) for name in ("a.json", *(f"{part}.onnx" for part in PARTS))]
    for given in (named("path", f"{tmp_path}/"), {"model.base_model_directory": str(tmp_path), **named("filename")}):
        assert chosen({**given, "model.type": "multi_step"}) == split
        assert chosen(given) == [split[0], str(tmp_path / "single.onnx")]  # Autoware's default type


def test_files_that_are_not_named_are_found_in_the_folder(tmp_path):
    for name in ("args.json", "latest.pth"):
        (tmp_path / name).touch()
    given = {"model.base_model_directory": str(tmp_path), "model.single_step_model.onnx_model_filename": "best.pth"}
    assert chosen(given) == [str(tmp_path / "args.json"), str(tmp_path / "best.pth")]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"model.base_model_directory": None}, "Set model.base_model_directory"),
        ({"model.multi_step_model.encoder_onnx_model_path": "e.onnx"}, "Set model.multi_step_model.decoder_onnx"),
        ({"batch_size": 3, "temperature": [0.0, 0.1]}, "batch_size is 3, but temperature has 2"),
        ({"velocity_smoothing_window": 80}, "at most 79"),
        ({"stoping_threshold": 0.1}, "Did you mean 'stopping_threshold'"),
    ],
)
def test_wrong_settings_are_refused_at_start(tmp_path, given, message):
    with pytest.raises(ConfigError, match=message):
        Drive(tmp_path, given)


def test_tensorrt_settings_are_logged_as_unused_and_cause_no_new_load(tmp_path):
    drive = Drive(tmp_path, {"plugins_path": "/nowhere.so", "model.backend": "ort_cuda"})
    assert drive.set({"model.precision": "fp16"}) == (True, "")
    unused = [text.split(": ")[1] for _, text in drive.world.log if "unused" in text]
    assert (unused, len(drive.planner.loads)) == (["model.backend, plugins_path.", "model.precision."], 1)


def test_the_later_revision_is_named_by_a_parameter(tmp_path):
    drive = Drive(tmp_path)
    drive.set({"model.later_revision": True})
    assert [load["later_revision"] for load in drive.planner.loads] == [None, True]


def test_only_what_autoware_fixes_is_fixed_while_running():
    fixed = {each.name.split(".")[0] for each in PlannerNode.PARAMETERS if not each.changeable}
    vehicle = {"wheel_base", "wheel_tread", *(f"{side}_overhang" for side in ("front", "rear", "left", "right"))}
    assert fixed == {"planning_frequency_hz", "plugins_path", "planning_factor", *vehicle}


def test_the_shipped_file_is_valid_and_overrides_nothing_that_others_give():
    section = yaml.safe_load((ROOT / "config/diffusion_planner.param.yaml").read_text())["/**"]["ros__parameters"]
    parameters = Parameters(PlannerNode.PARAMETERS, dict(flat(section)))
    assert parameters["object_motion_resampling.enable"] and not parameters.ignored
    assert not any(map(parameters.is_given, ("model.base_model_directory", "wheel_base", "precision", "map_path")))
