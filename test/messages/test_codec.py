import numpy as np
import pytest

from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages.codec import decode, duration, encode, header, make, nanoseconds

CHUNK = "tt_policy_nodes/msg/ActionChunk"


def test_a_chunk_survives_encoding():
    group = {"name": "arm", "names": ["a", "b"], "values": np.arange(6).reshape(2, 3).T}
    chunk = decode(encode(make(CHUNK, header=header(1_500_000_000), groups=[group])), CHUNK)
    assert (chunk.header.stamp.sec, chunk.header.stamp.nanosec) == (1, 500_000_000)
    assert chunk.groups[0].values.tolist() == [0, 3, 1, 4, 2, 5]


def test_fields_default_as_in_ros():
    odometry = make("nav_msgs/msg/Odometry")
    assert odometry.pose.pose.orientation.w == 1.0
    assert odometry.pose.covariance.tolist() == [0.0] * 36


def test_a_negative_duration_keeps_its_nanoseconds_positive():
    assert (duration(-1).sec, duration(-1).nanosec, nanoseconds(duration(-1))) == (-1, 999_999_999, -1)


def test_a_misspelt_field_is_named():
    with pytest.raises(InputError, match="Did you mean 'position'"):
        make("sensor_msgs/msg/JointState", positions=[1.0])


def test_every_cut_of_a_message_is_an_input_error():
    data = encode(make(CHUNK, instruction="wave", groups=[{"names": ["a"], "values": [1.0, 2.0]}]))
    for length in range(len(data)):
        with pytest.raises(InputError, match="not a valid tt_policy_nodes/msg/ActionChunk"):
            decode(data[:length], CHUNK)
