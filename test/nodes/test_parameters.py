import json
import runpy

import pytest

from support.paths import ROOT
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.nodes.parameters import COMMON, Parameter, Parameters, Settings, setting
from tt_policy_nodes.nodes.planner import PlannerNode
from tt_policy_nodes.nodes.policy import PolicyNode

DECLARED = (
    Parameter("rate", 10.0, "", low=1, high=100),
    Parameter("dry_run", False, ""),
    Parameter("instruction", "", "", changeable=True),
    Parameter("temperature", (0.0,), "", low=0),
    Parameter("debug_params.publish_debug_map", False, ""),
)


def test_numbers_and_lists_are_taken_as_people_write_them():
    parameters = Parameters(DECLARED, {"rate": 30, "temperature": 1, "seed": 7.0})
    assert repr((parameters["rate"], parameters["temperature"], parameters.seed)) == "(30.0, (1.0,), 7)"
    assert parameters.is_given("rate")
    assert not parameters.is_given("dry_run")


@pytest.mark.parametrize(
    ("given", "error"),
    [
        ({"rate": 0}, "'rate' must be at least 1"),
        ({"rate": 101}, "'rate' must be at most 100"),
        ({"rate": float("nan")}, "'rate' must be a finite number"),
        ({"rate": True}, "'rate' must be a finite number"),
        ({"dry_run": "false"}, "'dry_run' must be true or false"),
        ({"instruction": 5}, "Put it in quotes"),
        ({"temperature": [0.5, -1]}, "at least 0"),
        ({"backend": "tnn"}, "Did you mean 'ttnn'"),
        ({"dryrun": True}, "Did you mean 'dry_run'"),
    ],
)
def test_a_wrong_value_or_name_is_refused(given, error):
    with pytest.raises(ConfigError, match=error):
        Parameters(DECLARED, given)


def test_parameters_of_others_are_ignored_by_name():
    given = {"wheel_radius": 0.4, "debug_params.publish_debug_lanes": True, "use_sim_time": True, "rates": 1}
    assert Parameters(DECLARED, given, foreign={"rates"}).ignored == (
        "wheel_radius",
        "debug_params.publish_debug_lanes",
    )


def test_only_changeable_parameters_change():
    parameters = Parameters(DECLARED)
    assert parameters.changed({"instruction": "wave", "rate": 10})["instruction"] == "wave"
    with pytest.raises(ConfigError, match="'rate' is read at start only"):
        parameters.changed({"rate": 20.0})


def test_a_choice_is_taken_in_any_letter_case():
    assert Parameters((), {"backend": "Torch"})["backend"] == "torch"


def test_settings_declare_parameters_and_give_their_values_as_attributes():
    class Brakes(Settings, prefix="brakes.", changeable=True):
        force = setting(1.0, "How hard.", 0, 10)
        axle = setting("rear", "Where.", choices=("front", "rear"), name="fitted.to", changeable=False)

    assert (
        Parameter("brakes.force", 1.0, "How hard.", 0, 10, changeable=True),
        Parameter("brakes.fitted.to", "rear", "Where.", choices=("front", "rear")),
    ) == Brakes.PARAMETERS
    parameters = Parameters(Brakes.PARAMETERS, {"brakes.fitted.to": "front"})
    assert vars(Brakes(parameters)) == {"force": 1.0, "axle": "front"}
    assert Brakes(parameters.changed({"brakes.force": 3})).force == 3.0


def test_the_parameter_files_and_the_manual_are_up_to_date():
    files = runpy.run_path(str(ROOT / "scripts/write_parameters.py"))["files"]()
    assert len(files) == 4
    for path, text in files.items():
        assert path.read_text(encoding="utf-8") == text, "Run python scripts/write_parameters.py."


def test_the_manual_gives_each_parameter_once_with_its_default():
    lines = (ROOT / "docs/parameters.md").read_text(encoding="utf-8").splitlines()
    rows = [line.replace("`", "").split(" | ")[:2] for line in lines if line.startswith("| `")]
    declared = (*COMMON, *PolicyNode.PARAMETERS, *PlannerNode.PARAMETERS)
    assert rows == [[f"| {it.name}", json.dumps(it.default)] for it in declared]
    assert len({it.name for it in declared}) == len(declared)
