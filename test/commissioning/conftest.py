from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from support import so101
from tt_policy_nodes.bags.reader import Record
from tt_policy_nodes.commissioning.calibration import read_calibration
from tt_policy_nodes.commissioning.draft import Draft
from tt_policy_nodes.commissioning.evidence import Evidence
from tt_policy_nodes.commissioning.survey import survey_bag
from tt_policy_nodes.commissioning.template import draft_lines
from tt_policy_nodes.control.cuts import cut_embodiment
from tt_policy_nodes.control.groups import action_groups
from tt_policy_nodes.control.robot_file import parse_robot
from tt_policy_nodes.datasets.reader import Dataset
from tt_policy_nodes.files import parse_yaml
from tt_policy_nodes.messages.codec import Encoded, encode, type_of


@dataclass
class Drafted:
    text: str
    draft: Draft

    def __getitem__(self, section):
        return parse_yaml(self.text, "the draft")[section]

    @property
    def robot(self):
        """It must be whole, and fit the checkpoint."""
        robot = parse_robot(parse_yaml(self.text, "the draft"))
        action_groups(robot, cut_embodiment(robot, self.draft.embodiment))
        return robot

    @property
    def comments(self):
        return " ".join(self.text.replace("#", " ").split())


def surveyed(messages):
    """Of a bag in memory that has each of these once. A type's name stands for a topic without messages."""
    bag = SimpleNamespace(
        topics={
            name: SimpleNamespace(type=it if isinstance(it, str) else type_of(it), count=not isinstance(it, str))
            for name, it in messages.items()
        },
        records=lambda names: (Record(it, 0, Encoded(encode(messages[it]), type_of(messages[it]))) for it in names),
    )
    return survey_bag(bag)


@pytest.fixture
def drafted(tmp_path):
    """For the SO-101 of `support.so101`, unless told otherwise. A topic that is None is left out."""

    def draft(embodiment=None, topics=(), dataset=(), controllers=(), **evidence):
        if topics is not None:
            messages = {name: it for name, it in (so101.topics() | dict(topics)).items() if it is not None}
            evidence["survey"] = survey = surveyed(messages)
            survey.controllers |= {each.topic: each for each in controllers}
        if dataset is not None:
            evidence["dataset"] = Dataset(so101.write_meta(tmp_path / "dataset", **dict(dataset)))
        if "calibration" not in evidence:
            evidence["calibration"] = read_calibration([so101.write_calibration(tmp_path / "arm.json")])
        made = Draft(embodiment or so101.embodiment(so101.training_ends("range")), Evidence(**evidence))
        return Drafted("\n".join(draft_lines(made, [])), made)

    return draft
