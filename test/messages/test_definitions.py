import os
import subprocess
import sys

from support.paths import ROOT

PRINT_FIELDS = """
from tt_policy_nodes.messages.codec import make
print(make("autoware_vehicle_msgs/msg/TurnIndicatorsReport").newer.depth)
"""


def test_installed_definitions_win_with_all_that_they_refer_to(tmp_path):
    for name, text in {
        "autoware_vehicle_msgs/msg/TurnIndicatorsReport": "uint8 DISABLE = 1  # off\nother_msgs/Extra newer\n",
        "other_msgs/msg/Extra": "float32 depth\n",
    }.items():
        path = tmp_path / "share" / f"{name}.msg"
        path.parent.mkdir(parents=True)
        path.write_text(text)
    environment = {**os.environ, "AMENT_PREFIX_PATH": str(tmp_path)}
    assert (
        subprocess.check_output([sys.executable, "-c", PRINT_FIELDS], env=environment, cwd=ROOT, text=True) == "0.0\n"
    )
