"""Which topic each camera key reads. Swapped cameras raise no error, so only a name or being the only one counts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tt_policy_nodes.commissioning.found import Found
from tt_policy_nodes.commissioning.names import words
from tt_policy_nodes.commissioning.survey import CameraTopic, Survey

_GENERIC = {"cam", "camera", "color", "image", "images", "rgb", "view"}
_PLACES = {"front", "head", "left", "overhead", "right", "side", "top", "wrist"}


def camera_topics(keys: Sequence[str], survey: Survey | None, namespace: str) -> dict[str, Found[str]]:
    if survey is None or not (topics := _one_for_each_camera(survey.cameras)):
        lack = f", of which {survey.origin} has none" if survey else ""
        return dict.fromkeys(keys, Found(None, f"an Image or CompressedImage topic{lack}"))
    if len(keys) == len(topics) == 1 and not _are_elsewhere(keys[0], topics[0]):
        return {keys[0]: Found(topics[0], f"the only camera of {survey.origin}")}

    marks = {key: _telling_words(key) for key in keys}
    named = {key: [topic for topic in topics if marks[key] and marks[key] <= set(words(topic))] for key in keys}
    found = {}
    for key in keys:
        # /left_wrist belongs to the key left_wrist, and not to the key wrist.
        rivals = [other for other in keys if other != key and not marks[other] < marks[key]]
        own = [topic for topic in named[key] if not any(topic in named[other] for other in rivals)]
        own = [topic for topic in own if not survey.cameras[topic].encoding.startswith(("mono", "8uc1"))] or own
        own = [topic for topic in own if topic.startswith(namespace)] or own
        if len(own) == 1:
            found[key] = Found(own[0], f"the camera of {survey.origin} with this name")
        else:
            found[key] = Found(None, f"one of {', '.join(own or topics)}")
    return found


def _are_elsewhere(key: str, topic: str) -> bool:
    """Each names a place that the other does not, as front and /wrist/image_raw do."""
    ours, theirs = (_PLACES.intersection(words(name)) for name in (key, topic))
    return bool(ours - theirs and theirs - ours)


def _telling_words(key: str) -> set[str]:
    own = set(words(key)) - _GENERIC
    return set(words(key)) if own and all(word.isdigit() for word in own) else own


def _one_for_each_camera(cameras: Mapping[str, CameraTopic]) -> list[str]:
    """Of image_transport's forms of one topic: one that was heard, and then the raw one, which loses nothing."""
    forms: dict[str, list[str]] = {}
    for topic in sorted(cameras):
        forms.setdefault(topic.removesuffix("/compressed").removesuffix("/zstd"), []).append(topic)
    return [min(topics, key=lambda topic: cameras[topic].size is None) for topics in forms.values()]
