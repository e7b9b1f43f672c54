import io
import os
import pickle
import random

import msgpack
import numpy as np
import pytest

from support.policy_client import LANGUAGE, RefusedError, as_npy, as_raw, flat, nested, packed
from tt_policy_nodes.serving import encoding

FUZZED = int(os.environ.get("TT_POLICY_FUZZED_REQUESTS", "500"))


class Trap:
    def __reduce__(self):
        return pytest.fail, ("A pickle was loaded.",)


def pickled_npy():
    np.save(file := io.BytesIO(), np.array([Trap()]))
    return {"__ndarray_class__": True, "as_npy": file.getvalue()}


def npy_with_header(header):
    return {"__ndarray_class__": True, "as_npy": b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header}


GRIPPER = as_raw(np.zeros((1, 1, 1), np.float32))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("state.gripper", {**GRIPPER, b"kind": b"O", b"data": pickle.dumps(Trap())}, "pickled"),
        ("state.gripper", {**GRIPPER, b"type": "|O"}, "neither numbers nor text"),
        ("state.gripper", pickled_npy(), "neither numbers nor text"),
        ("state.gripper", {**GRIPPER, b"shape": [1, 1, 1 << 40]}, "4 bytes are not those of float32"),
        ("state.gripper", {**GRIPPER, b"shape": [-1, 1, -1]}, "whole numbers above 0"),
        ("state.gripper", {b"nd": True}, "lacks its field"),
        (
            "state.gripper",
            npy_with_header(b"{'descr': '<f4', 'fortran_order': False, 'shape': (99999999999,)}"),
            "0 bytes are not",
        ),
        ("state.gripper", npy_with_header(b"(" * 900), "not a valid array"),
        ("state.gripper", np.zeros((1, 1, 2)), r"\[1, 1, 2\], not \[1, 1, 1\]"),
        ("state.gripper", np.zeros((2, 1, 1)), r"\[2, 1, 1\], not \[1, 1, 1\]"),
        ("state.gripper", np.full((1, 1, 1), np.nan), "not finite"),
        ("state.gripper", np.array([[["1"]]]), "numbers, not text"),
        ("state.gripper", [[[1], [1, 2]]], "not an even one"),
        ("video.wrist", np.zeros((1, 1, 32, 32, 3)), "is float64.*must be uint8"),
        ("video.wrist", np.zeros((1, 1, 3, 32, 32), np.uint8), "height, width, 3"),
        ("video.wrist", np.zeros((1, 2, 32, 32, 3), np.uint8), r"\[batch, 1, height"),
        ("video.wrist", None, "must be an array, not NoneType"),
        (LANGUAGE, ["one", "two"], "must be 1 text"),
        (LANGUAGE, {**GRIPPER, b"type": "<U1", b"data": b"\xff" * 4}, "not valid Unicode"),
        (LANGUAGE, "long " * 100, "max_instruction_tokens"),
    ],
)
def test_a_wrong_value_is_named(client, inputs, key, value, message):
    with pytest.raises(RefusedError, match=message):
        client.act(flat(*inputs()) | {key: value})


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        ([b""], "cannot be read as MessagePack"),
        ([pickle.dumps({"endpoint": Trap()})], "before 2025-09-11"),
        ([b"\x91" * 100_000], "cannot be read"),
        ([msgpack.packb({"data": [[[]] * 1000] * 1000})], "over 4096 lists and maps"),
        ([msgpack.packb({"data": [0] * 2000})], "max_array_len"),
        ([b"\xc0"], "must be a map"),
        ([b"\x80"], "data must be a map"),
        ([b"\x80", b"\x80"], "one frame"),
        ([msgpack.packb({"endpoint": "dance"})], "^Unknown endpoint: dance$"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_request_gets_an_error(client, frames, message):
    with pytest.raises(RefusedError, match=message):
        client.exchange(*frames)


def test_what_is_missing_is_named(client, inputs):
    video, state, texts = inputs()
    with pytest.raises(RefusedError, match=r"lacks video.wrist. In its place it has: front"):
        client.act(nested({"front": video["front"]}, state, texts))
    with pytest.raises(RefusedError, match=r"lacks the instruction.*annotation.a, annotation.b"):
        client.act(flat(video, state, texts, "annotation.a") | {"annotation.b": texts})
    with pytest.raises(RefusedError, match=r"options.seed"):
        client.act(flat(video, state, texts), seed=[1, 2])


def test_the_limits(client, inputs):
    with pytest.raises(RefusedError, match=r"65 observations, over the limit of 64"):
        client.act(nested(*inputs(65)))
    with pytest.raises(RefusedError, match=r"over the limit of 128 MiB"):
        client.exchange(bytes(encoding.LARGEST_REQUEST + 1))
    assert client.call("ping")["status"] == "ok"


ODD = [None, True, -1, 0, 1 << 63, 1e308, "", "<U0", "|V4", "<f16", "<i3", "é", b"", b"\x93NUMPY", [], [[]], [None], {}]
ODD += [{b"nd": False, b"type": "<f4", b"data": bytes(4)}, msgpack.ExtType(1, b""), msgpack.Timestamp(0), GRIPPER]


def mutated(value, chance):
    """With one place of the tree replaced, removed or damaged."""
    if isinstance(value, dict | list) and value and chance.random() < 0.88:
        value = value.copy()
        place = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if chance.random() < 0.06:
            del value[place]
        else:
            value[place] = mutated(value[place], chance)
        return value
    return (
        damaged(value, chance) if isinstance(value, bytes) and value and chance.random() < 0.7 else chance.choice(ODD)
    )


def damaged(data, chance):
    at = chance.randrange(min(len(data), chance.choice([128, 256, len(data)])))
    return data[:at] + chance.choice([b"", chance.randbytes(1) + data[at + 1 :], chance.randbytes(3) + data[at:]])


def test_a_fuzz_gets_one_reply_each_and_no_internal_error(client, inputs):
    video, state, texts = inputs()
    options, alone = {"seed": [0], "noise": np.zeros((16, 32))}, {name: it[0] for name, it in (video | state).items()}
    calls = [{"observation": layout(video, state, texts), "options": options} for layout in (nested, flat)]
    calls.append(flat({name: alone[name] for name in video}, {name: alone[name] for name in state}, np.array(texts)))
    requests = [msgpack.unpackb(packed({"data": call}, form)) for call in calls for form in (as_npy, as_raw)]
    chance, errors = random.Random(0), []
    for _ in range(FUZZED):
        request = chance.choice(requests)
        for _ in range(chance.choice([1, 2, 3])):
            request = mutated(request, chance)
        message = msgpack.packb(request)
        try:
            client.exchange(damaged(message, chance) if chance.random() < 0.2 else message)
        except RefusedError as error:
            errors.append(str(error))
    assert not [text for text in errors if text.startswith("Internal error")]
    assert len(errors) < FUZZED and len(set(errors)) > 60
    assert client.act(nested(video, state, texts))["gripper"].shape == (1, 16, 1)
