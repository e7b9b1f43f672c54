import pytest

from support import autoware as aw
from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages import autoware
from tt_policy_nodes.messages.codec import Encoded, encode, header
from tt_policy_nodes.messages.definitions import typestore
from tt_policy_nodes.messages.picking import pick

PATHS = (
    "header",
    "objects.object_id",
    "objects.classification.label",
    "objects.kinematics.twist_with_covariance.twist.linear.x",
    "objects.shape.footprint.points.y",
    "objects.shape.dimensions",
)


def objects(frame):
    """Every count changes the padding of what follows."""
    items = [aw.tracked(count, aw.at(0, 0), (count / 2, 0), [(7, 0.5)] * count) for count in range(4)]
    for count, item in enumerate(items):
        item["shape"]["footprint"] = {"points": [{"y": 1.5}] * (3 - count)}
    message = aw.objects(0, items)
    message.header = header(5_000_000_006, frame)
    return message


@pytest.mark.parametrize("little_endian", [True, False])
def test_the_fields_are_those_that_were_encoded_at_every_alignment(little_endian):
    for frame in ("é" + "x" * length for length in range(8)):
        data = typestore(autoware.TRACKED_OBJECTS).serialize_cdr(
            objects(frame), autoware.TRACKED_OBJECTS, little_endian=little_endian
        )
        rows = [[n.to_bytes(16, "big"), [[7]] * n, n / 2, [[1.5]] * (3 - n), 4, 2, 1.5] for n in range(4)]
        assert pick(Encoded(data, autoware.TRACKED_OBJECTS), PATHS) == [5, 6, frame, rows]


def test_a_damaged_message_or_another_definition_is_refused():
    data = encode(objects("map"))
    for damaged in (b"", data[:-1], data[:500], data + bytes(8), data[:20] + b"\xff" * 4 + data[24:], b"\7" + data[1:]):
        with pytest.raises(InputError, match="not a valid"):
            pick(Encoded(damaged, autoware.TRACKED_OBJECTS), PATHS)
    for paths in (PATHS[::-1], ("header.seq",)):
        with pytest.raises(InputError, match="lacks one of"):
            pick(Encoded(data, autoware.TRACKED_OBJECTS), paths)
