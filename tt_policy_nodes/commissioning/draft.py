"""The keys of a robot file, as far as the evidence fixes them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np

from tt_policy_nodes.commissioning.cameras import camera_topics
from tt_policy_nodes.commissioning.controllers import Controllers, misfit
from tt_policy_nodes.commissioning.evidence import Evidence
from tt_policy_nodes.commissioning.found import Found
from tt_policy_nodes.commissioning.joint_mode import Column, columns_of
from tt_policy_nodes.commissioning.joints import Joints, RobotJoints, description_topic
from tt_policy_nodes.commissioning.names import bare, is_gripper, sides, words
from tt_policy_nodes.commissioning.survey import Controller
from tt_policy_nodes.commissioning.training import Names, camera_features, camera_sizes, column_names, has_other_ranges
from tt_policy_nodes.commissioning.units import Units
from tt_policy_nodes.commissioning.urdf import Urdf
from tt_policy_nodes.errors import InputError
from tt_policy_nodes.policy.embodiment import ActionKey, Embodiment, StateKey
from tt_policy_nodes.rotations import POSE_FORMATS

Keys = dict[str, Found[object]]


@dataclass(frozen=True)
class Section:
    """One entry of `state` or `actions`."""

    trained: StateKey
    keys: Keys
    hints: list[str] = field(default_factory=list)  # keys that the user may add


@dataclass(frozen=True)
class _Part:
    """A checkpoint's key, or some columns of it."""

    key: StateKey
    trained: Found[Names]
    joints: Joints

    @property
    def columns(self) -> list[Column]:
        return columns_of(self.key, self.trained.value, self.joints.names.value)


class Draft:
    def __init__(self, embodiment: Embodiment, evidence: Evidence) -> None:
        self.embodiment, self._evidence = embodiment, evidence
        dataset, calibration = evidence.dataset, evidence.calibration
        names = column_names(embodiment, "state", dataset, calibration)
        self._joints = RobotJoints(evidence, [name for found in names.values() for name in found.value or ()])
        state = self._parts(embodiment.state, names)
        actions = self._parts(embodiment.actions, column_names(embodiment, "action", dataset, calibration))

        topics = {topic for part in state.values() for topic in part.joints.topics.value or ()}
        self._urdf_topic = description_topic(evidence, topics)
        self._urdf = _chosen_urdf(evidence, self._urdf_topic)
        self._controllers = Controllers(evidence, topics, self._urdf)
        parts = (*state.values(), *actions.values())
        pose = {joint: at for part in parts for joint, at in self._joints.positions(part.joints).items()}
        self._units = Units(evidence, self._urdf, _columns(state), _columns(actions), pose)
        self.warnings = self._units.warnings()
        if dataset and has_other_ranges(embodiment, dataset):
            self.warnings.append(
                "The dataset's states have other ranges than the checkpoint's, so it is not the whole training set. "
                "The rate and the order of the joints come from it, and are right only if it was recorded alike."
            )
        if evidence.survey and not self._joints.is_heard:
            self.warnings.append(
                f"No joint states of a robot in {evidence.namespace} came from {evidence.survey.origin}."
            )
        if embodiment.is_vector:
            state, actions = self._cut(state), self._cut(actions)

        self.top: Keys = {"fps": Found(None, "of the training data, which the checkpoint does not record")}
        if dataset:
            self.top["fps"] = Found(dataset.fps, "from the dataset")
        if evidence.survey and self._urdf_topic:
            self.top["urdf_topic"] = Found(self._urdf_topic, f"from {evidence.survey.origin}")
        self.cameras = self._cameras()
        self.state = {name: Section(part.key, self._state_keys(name, part)) for name, part in state.items()}
        self.actions = {name: self._action(name, actions, state) for name in actions}

    def _parts(self, keys: Mapping[str, StateKey], names: Mapping[str, Found[Names]]) -> dict[str, _Part]:
        return {name: _Part(key, names[name], self._joints.find(name, names[name])) for name, key in keys.items()}

    def _cut(self, whole: Mapping[str, _Part]) -> dict[str, _Part]:
        """A key has one controller, so a vector is cut wherever the limb or the controller changes."""

        def limb(column: Column) -> tuple[object, ...]:
            controllers = [each.topic for each in self._controllers.of(column.joint)] if column.joint else []
            return is_gripper(column.name), sides(column.name), column.name.endswith(".pos"), controllers

        # An action takes its joints from the state key of its name, which a flat checkpoint's two keys do not share.
        keys = (*self.embodiment.state.values(), *self.embodiment.actions.values())
        is_one_limb = self.embodiment.is_flat and len({key.width for key in keys}) == 1
        parts: dict[str, _Part] = {}
        for name, part in whole.items():
            runs = [list(run) for _, run in groupby(part.columns, limb)]
            if len(runs) <= 1:
                parts["arm" if is_one_limb else name] = part
                continue
            for run in runs:
                first, names = run[0].name, Found(tuple(column.name for column in run), part.trained.why)
                noun = "hand" if all("hand" in words(column.name) for column in run) else "arm"
                own = bare(first) if len(run) == 1 else "_".join([*sides(first), noun])
                while own in parts or own in whole:
                    own += "_2"
                low, high = np.array([(column.low, column.high) for column in run]).T
                joints = self._joints.find(own, names)
                parts[own] = _Part(replace(part.key, width=len(run), low=low, high=high), names, joints)
        return parts

    def _cameras(self) -> dict[str, Keys]:
        dataset, survey = self._evidence.dataset, self._evidence.survey
        if dataset and not (features := camera_features(self.embodiment, dataset)).value:
            self.warnings.append(f"The dataset's camera sizes were not used. {features.why}")
        sizes, cameras = camera_sizes(self.embodiment, dataset), {}
        for name, topic in camera_topics(self.embodiment.cameras, survey, self._evidence.namespace).items():
            keys: Keys = {"topic": topic, "size": Found(None, "[width, height]")}
            if survey and topic.value:
                seen = survey.cameras[topic.value]
                if seen.size:
                    keys["size"] = Found(seen.size, "from its frames; the size in training is not known")
                else:
                    self.warnings.append(f"No usable frame came on {topic.value}.")
                if seen.size and name in sizes and seen.size != sizes[name].value:
                    self.warnings.append(
                        f"{topic.value} is {seen.size[0]}x{seen.size[1]}, unlike in training. "
                        f"Set the camera to cameras.{name}.size."
                    )
                if seen.is_compressed != topic.value.endswith("compressed"):
                    keys["compressed"] = Found(seen.is_compressed, "from the topic's type")
                if seen.lacks_colour_order:
                    keys["encoding"] = Found(None, f"its frames are {seen.encoding}, which may be such as bgr8 or rgb8")
            if name in sizes:
                keys["size"] = Found(sizes[name].value, f"as in training, from {sizes[name].why}")
            cameras[name] = keys
        return cameras

    def _state_keys(self, name: str, part: _Part) -> Keys:
        poses = {key.reference: key.pose_format for key in self.embodiment.actions.values() if key.pose_format}
        if name not in poses:
            return {"topic": part.joints.topics, **self._joint_keys(part)}
        forms = [form for form in POSE_FORMATS if form.startswith(str(poses[name]))]
        pose: Found[str] = Found(
            None, f"{' or '.join(forms)}, which the checkpoint does not tell apart. N1.7's DROID data is in the last"
        )
        return {
            "topic": Found(None, "a PoseStamped topic, or /tf with frame and child_frame"),
            "pose": Found(forms[0], "from the checkpoint") if len(forms) == 1 else pose,
        }

    def _joint_keys(self, part: _Part) -> Keys:
        joints = part.joints.names
        if joints.value is None:
            joints = Found(None, f"{part.key.width} name(s), in the order of the training data: {joints.why}")
        return {"joints": joints, **self._units.keys(part.columns)}

    def _action(self, name: str, actions: Mapping[str, _Part], state: Mapping[str, _Part]) -> Section:
        part = actions[name]
        if isinstance(part.key, ActionKey) and part.key.pose_format:
            return Section(part.key, {}, ["pose_topic:"])
        follows_state = name in state and state[name].trained.value == part.trained.value
        joints = part.joints.names.value if _are_positions(part, state) else None
        # A part of a vector needs its joints even without a controller, since they give its width.
        is_cut = name not in self.embodiment.actions
        keys = self._joint_keys(part) if not follows_state and (joints or is_cut) else {}
        route = self._route(joints, actions) if joints else {}
        if not (joints and route):
            if self._evidence.survey:
                self.warnings.append(f"No controller was found for actions.{name}, so it moves nothing.")
            return Section(part.key, keys, ["trajectory_topic:  # or command_topic, twist_topic, gripper_action"])
        hints = ["max_speed:  # in rad/s. A URDF's limit applies too"]
        if "gripper_action" in route:
            hints = ["max_effort:  # a GripperCommand controller that commands effort does not move without it"]
        limits = self._limits(joints)
        return Section(part.key, keys | route | limits, [] if "max_speed" in limits else hints)

    def _route(self, joints: Names, actions: Mapping[str, _Part]) -> Keys:
        def takes(controller: Controller, joint: str) -> bool:
            return self._controllers.of(joint) == [controller]

        offered = {each.topic: each for joint in joints for each in self._controllers.of(joint)}
        if not offered:
            return self._candidates(joints)
        controller = next(iter(offered.values()))
        if not all(takes(controller, joint) for joint in joints):
            kinds = ", ".join(f"{topic} (a {each.route})" for topic, each in offered.items())
            return {controller.route: Found(None, f"no single controller is known to take all its joints: {kinds}")}
        every = [joint for part in actions.values() for joint in part.joints.names.value or ()]
        if problem := misfit(controller, [joint for joint in every if takes(controller, joint)]):
            return {controller.route: Found(None, problem)}
        if controller.joints is None:
            self.warnings.append(
                f"{controller.topic} does not list its joints. By its name, it is assumed to take the positions of "
                f"{', '.join(joints)}."
            )
        return {controller.route: Found(controller.topic, controller.why or "assumed from its name")}

    def _candidates(self, joints: Names) -> Keys:
        """Controllers that do not list their joints, for the user to choose from."""
        fitting = [each for each in self._controllers.unexplained if each.width in (None, len(joints))]
        fitting = [each for each in fitting if len(joints) == 1 or not is_gripper(each.topic)]
        if not fitting:
            return {}
        names = " or ".join(f"{each.topic} (a {each.route})" for each in fitting)
        return {fitting[0].route: Found(None, f"{names}, if it takes the positions of these joints, in this order")}

    def _limits(self, joints: Names) -> Keys:
        """Those of a URDF that the node will not hear."""
        if self._urdf is None or self._urdf_topic or not all(joint in self._urdf.limits for joint in joints):
            return {}
        table = np.array([self._urdf.limits[joint] for joint in joints]).T
        bounds = zip(("min", "max", "max_speed"), table, strict=True)
        return {key: Found(row.tolist(), f"from {self._urdf.origin}") for key, row in bounds if np.isfinite(row).all()}


def _chosen_urdf(evidence: Evidence, topic: str | None) -> Urdf | None:
    """The user's file, unless only the robot's names the driver, on which the offsets depend."""
    given = evidence.urdf
    if not (evidence.survey and topic) or (given and given.drivers):
        return given
    try:
        heard = Urdf(evidence.survey.descriptions[topic], f"the URDF on {topic}")
    except InputError:
        if given is None:
            raise
        return given
    return heard if heard.drivers or given is None else given


def _columns(parts: Mapping[str, _Part]) -> list[Column]:
    return [column for part in parts.values() for column in part.columns]


def _are_positions(action: _Part, state: Mapping[str, _Part]) -> bool:
    """Velocities and steps may have their joints' names too, and then have other ranges than the state."""
    measured = {column.name: column for column in _columns(state)}

    def is_position(column: Column) -> bool:
        if column.name.endswith(".pos"):
            return True
        if (own := measured.get(column.name)) is None:
            return False
        return max(abs(column.low - own.low), abs(column.high - own.high)) <= (own.high - own.low) / 4

    return not getattr(action.key, "steps", False) and all(map(is_position, action.columns))
