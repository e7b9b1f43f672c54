import shutil

import pytest
import yaml

from support import autoware as aw
from support.autoware import NODE, Drive
from support.paths import ROOT
from support.stock_parameters import STOCK
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.nodes.parameters import Parameters
from tt_policy_nodes.nodes.planner import PlannerNode
from tt_policy_nodes.nodes.planner.model import choose_model
from tt_policy_nodes.planner import Guidance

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
        (
            {"args_path": "a.json", "model.args_filename": "b.json"},
            "Both args_path, of Autoware 0.51, and model.args_f",
        ),
        ({"onnx_model_path": "a", "model.multi_step_model.decoder_onnx_model_path": "b"}, "Keep to one spelling"),
        ({"camp.enabled": True}, "does not implement camp.enabled"),
        ({"model.type": "single_step", "guidance.stop_guidance.enable": True}, "no guidance.* stop is on"),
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
    assert fixed == {"planning_frequency_hz", "plugins_path", "planning_factor", "camp", "use_mppi_optimizer", *vehicle}


def test_the_shipped_file_is_valid_and_overrides_nothing_that_others_give():
    section = yaml.safe_load((ROOT / "config/diffusion_planner.param.yaml").read_text())["/**"]["ros__parameters"]
    parameters = Parameters(PlannerNode.PARAMETERS, dict(flat(section)))
    assert parameters["object_motion_resampling.enable"] and not parameters.ignored
    assert not any(map(parameters.is_given, ("model.base_model_directory", "wheel_base", "precision", "map_path")))


@pytest.mark.parametrize("version", STOCK)
def test_a_stock_file_gives_its_own_model_and_its_own_filter(tmp_path, version):
    folder = tmp_path / "diffusion_planner" / ("v4.0" if version == "0.51.0" else "v5.0")
    folder.mkdir(parents=True)
    shutil.copyfile(aw.ARGUMENTS, folder / "diffusion_planner.param.json")
    given = {
        name: value.replace("$(var data_path)", str(tmp_path)) if isinstance(value, str) else value
        for name, value in STOCK[version].items()
    }
    drive = Drive(tmp_path, given)  # with a model in the folder that a launch file would name
    drive.objects = [aw.tracked(label, aw.at(11 + label, 0), labels=[(label, 1.0)]) for label in (0, 1, 9)]
    drive.tick()

    assert not drive.world.host.parameters.ignored and drive.status.text == "OK"
    graphs = [""] if version == "0.51.0" else [f"_{part}" for part in PARTS]
    assert drive.planner.loads[0]["files"].weights == tuple(folder / f"diffusion_planner{it}.onnx" for it in graphs)
    assert drive.planner.loads[0]["files"].args.parent == folder
    used = [each.classification[0].label for each in drive.last("output/predicted_objects").objects]
    assert used == ([1, 9] if version.startswith("0.") else [1])


@pytest.mark.parametrize("kind", ["single_step", "multi_step"])
def test_the_graph_that_051_names_wins_over_the_folder_whatever_the_type(tmp_path, kind):
    given = {"model.base_model_directory": str(tmp_path), "args_path": "a.json", "onnx_model_path": "mine.onnx"}
    assert chosen({**given, "model.type": kind}) == ["a.json", "mine.onnx"]


def test_an_unknown_switch_that_is_on_shows_in_the_diagnostic(tmp_path):
    drive = Drive(tmp_path, {"lane_keeper.enable": True, "horn.enable": False, "wheel_radius": 0.4})
    drive.tick()
    assert (drive.status.level, drive.status.cause.split(": ")[1]) == (1, "lane_keeper.enable.")


def test_a_guidance_parameter_acts_as_its_service(tmp_path):
    drive = Drive(tmp_path, {"guidance.start_guidance.enable": True})
    drive.tick()
    drive.world.call(f"{NODE}/service/set_start_guidance_enabled", False)
    drive.set({"guidance.centerline_guidance.enable": True})
    drive.tick()
    assert not drive.set({"model.type": "single_step"})[0]
    assert drive.set({"model.type": "single_step", "guidance.centerline_guidance.enable": False})[0]
    drive.tick()
    assert drive.planner.guidances == [Guidance(start_distance=10), Guidance(centerline_from=2), Guidance()]
