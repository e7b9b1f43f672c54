"""Every way to change one field of a message, and a bag in memory to put the changed message in."""

from dataclasses import replace

import numpy as np
from rosbags.interfaces import Nodetype

from tt_policy_nodes.bags.reader import Bag, Record
from tt_policy_nodes.messages.codec import Encoded, encode, make, type_of
from tt_policy_nodes.messages.definitions import typestore


def changes(message, path=""):
    """(a field's path, the message with that field changed), from the type's definition and not from a list."""
    for name, (kind, detail) in typestore(type_of(message)).fielddefs[type_of(message)][1]:
        for place, value in _changed(getattr(message, name), kind, detail, f"{path}.{name}".lstrip(".")):
            yield place, replace(message, **{name: value})


def _changed(value, kind, detail, path):
    if kind == Nodetype.NAME:
        yield from changes(value, path)
    elif kind == Nodetype.BASE:
        step = {"string": "x", "float32": 0.05, "float64": 0.05}.get(detail[0], 1)
        yield path, not value if detail[0] == "bool" else value + (20_000_000 if path.endswith("nanosec") else step)
    else:
        yield from ((place, _like(value, items)) for place, items in _changed_items(value, kind, detail[0], path))


def _changed_items(value, kind, item, path):
    items = value.tolist() if isinstance(value, np.ndarray) else value
    for index in {0, len(items) - 1} if items else ():
        for place, changed in _changed(items[index], *item, f"{path}[{index}]"):
            yield place, [*items[:index], changed, *items[index + 1 :]]
    if kind == Nodetype.SEQUENCE:
        new = make(item[1]) if item[0] == Nodetype.NAME else "x" if item[1][0] == "string" else 1
        yield f"{path} longer", [*items, items[-1] if items else new]
        if items:
            yield f"{path} shorter", items[:-1]


def _like(value, items):
    return np.array(items).astype(value.dtype) if isinstance(value, np.ndarray) else items


class BagInMemory:
    """What a verdict reads of a bag."""

    def __init__(self, path):
        with Bag(path) as bag:
            self.topics, self.end = bag.topics, bag.end
            self.by_topic = {topic: list(bag.records([topic])) for topic in bag.topics}

    def records(self, topics):
        return (record for topic in topics for record in self.by_topic[topic])


def record_of(topic, time, message):
    return Record(topic, time, Encoded(encode(message), type_of(message)))
