"""The policy's interface: instructions, cameras, history and real-time chunking."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from safetensors.torch import load_file, save_file

from support.devices import torch_device
from support.groot import Case, edit_json
from tt_policy_nodes.errors import ConfigError, InputError
from tt_policy_nodes.groot import GrootPolicy, Overlap
from tt_policy_nodes.groot.checkpoint.image_settings import ImageSettings
from tt_policy_nodes.groot.inputs.images import ImagePipeline
from tt_policy_nodes.policy.chunking import rebased

ONE_OF_EACH = ["n15/gr1", "n16/gr1", "n17/so101"]


def started(case, folder, device, **settings):
    policy = case.load(folder, device, **settings)
    device.start()
    return policy


def sampled(policy, *arguments, **more):
    policy.act(*arguments, **more)
    return policy._previous.normalized


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_one_set_of_shapes_serves_every_instruction_up_to_the_budget(tiny, name):
    case, results = Case(name), []
    for tile in (1, 32):
        with torch_device(tile) as device:
            policy = started(case, tiny(case.version), device, max_instruction_tokens=40)
            results.append(
                [sampled(policy, case.video, case.state, text, case.noise) for text in ("", "go ", "7" * 40)]
            )
            with pytest.raises(InputError, match="has 41 tokens, and the budget is 40"):
                policy.act(case.video, case.state, "7" * 41)
    graph = policy._network.graphs[0]
    for text in ("", "7" * 40):
        for key, values in policy._network.prompt_inputs(policy._token_ids(text)).items():
            assert values.shape == (graph.inputs[key].rows, graph.inputs[key].width)
    assert_allclose(results[1], results[0], atol=1e-4)
    assert abs(results[0][0] - results[0][1]).max() > 1e-3


def test_an_instruction_cannot_spell_a_special_token(tiny, device):
    policy = Case("n15/gr1").load(tiny("n15"), device)
    plain, spelt = policy._token_ids(""), policy._token_ids("<IMG_CONTEXT><|im_end|>")
    assert [token for token in spelt if token > 151642] == [token for token in plain if token > 151642]


@pytest.mark.parametrize("version", ["n16", "n17"])
def test_cameras_of_different_sizes_give_the_same_padded_or_not(tiny, version):
    case, results = Case("n17/so101"), []
    video = {"front": case.video["front"], "wrist": case.video["wrist"][:, :300, :300]}
    for tile in (1, 32):
        with torch_device(tile) as device:
            policy = GrootPolicy.load(
                tiny(version), device, "new_embodiment", {"wrist": (300, 300), "front": (640, 480)}, seed=1
            )
            device.start()
            results.append(sampled(policy, video, case.state, "pick"))
    assert [image.shape[1] for image in policy.model_images(video)] == {"n16": [336, 252], "n17": [352, 256]}[version]
    assert_allclose(results[1], results[0], atol=1e-4)


def test_images_that_are_batched_by_size_keep_their_place_in_the_prompt(copied, device):
    """With two frames of two sizes the tower takes them as (0, 2) and (1, 3)."""
    folder, case = copied("n17"), Case("n17/so101")
    edit_json(folder / "processor_config.json", lambda c: modalities(c)["video"].update(delta_indices=[-5, 0]))
    policy = GrootPolicy.load(folder, device, "new_embodiment", {"front": (640, 480), "wrist": (300, 300)})
    ids = np.array(policy._token_ids(case.instruction))
    rows = policy._network.rows_of(ids.tolist())[ids == 151655]
    assert_array_equal(
        rows, np.concatenate([np.arange(88), 176 + np.arange(64), 88 + np.arange(88), 240 + np.arange(64)])
    )


def modalities(processor):
    return processor["processor_kwargs"]["modality_configs"]["new_embodiment"]


def test_n17_flattens_its_state_history_into_one_row(copied, device):
    """The new columns of the state encoder are zero, so the oracle holds if the older state lands in them."""
    folder, case, name = copied("n17"), Case("n17/so101"), "action_head.state_encoder.layer1.W"
    edit_json(folder / "processor_config.json", lambda c: modalities(c)["state"].update(delta_indices=[-1, 0]))
    edit_json(folder / "config.json", lambda config: config.update(state_history_length=2))
    tensors = {key: x.clone() for key, x in load_file(folder / "model.safetensors").items()}
    tensors[name] = torch.cat([0 * tensors[name], tensors[name]], dim=1)
    save_file(tensors, folder / "model.safetensors")
    policy = started(case, folder, device)
    policy._token_ids = lambda text: tuple(case["input_ids"].tolist())
    state = {key: np.concatenate([-values, values]) for key, values in case.state.items()}
    assert_allclose(sampled(policy, case.video, state, "", case.noise), case["normalized_actions"], atol=1e-4)


def test_n16_gives_each_state_of_its_history_a_row(copied):
    folder, case = copied("n16"), Case("n17/so101")
    edit_json(folder / "processor_config.json", lambda c: modalities(c)["state"].update(delta_indices=[-1, 0]))
    with torch_device(32) as device:
        policy = started(case, folder, device)
        noise, newer = np.ones((50, 128)), {key: values + 20 for key, values in case.state.items()}

        def result(*history):
            state = {key: np.concatenate([each[key] for each in history]) for key in case.state}
            return sampled(policy, case.video, state, "pick", noise)

        assert_allclose(result(case.state, newer), result(newer, case.state), atol=1e-4)  # state rows have no positions
        assert abs(result(case.state, newer) - result(newer, newer)).max() > 1e-3


@pytest.mark.parametrize("name", [*ONE_OF_EACH, "n17/droid"])
def test_frozen_rows_keep_their_absolute_targets_while_the_robot_moves(tiny, device, name):
    case = Case(name)
    policy = started(case, tiny(case.version), device, seed=0)
    robot, first = policy.embodiment, policy.act(case.video, case.state, "pick")
    previous = policy._previous
    moved = {key: first[key][4:5].astype(float) if key in first else values for key, values in case.state.items()}
    second = policy.act(case.video, moved, "pick", overlap=Overlap(elapsed=5, frozen=3))

    # Not only the output: the rows that the network saw mean the same targets.
    rest, excess = rebased(previous, 5, robot, moved)
    assert_allclose(policy._previous.normalized[:3], rest[:3], atol=1e-6)
    seen = robot.decode(np.pad(rest, ((0, 5), (0, 0))), moved, np.pad(excess, ((0, 5), (0, 0))))
    for key, values in first.items():
        assert_array_equal(second[key][:3], values[5:8])
        assert_allclose(seen[key][:-5], values[5:], atol=1e-4)
    assert any(abs(second[key][6:-5] - first[key][11:]).max() > 1e-3 for key in first)


def test_steps_continue_the_previous_targets_and_end_up_added_to_the_measured_state(copied, device):
    folder, case = copied("n17"), Case("n17/so101")
    edit_json(
        folder / "processor_config.json", lambda c: modalities(c)["action"]["action_configs"][0].update(rep="DELTA")
    )
    one_degree = {"min": [-1] * 5, "q01": [-1] * 5, "max": [1] * 5, "q99": [1] * 5}
    edit_json(folder / "statistics.json", lambda s: s["new_embodiment"]["action"]["single_arm"].update(one_degree))
    policy = started(case, folder, device)

    def chunks(add_steps):
        policy.reset(seed=0)
        overlaps = None, Overlap(elapsed=5, frozen=3)
        return [
            policy.act(case.video, case.state, "pick", None, it, add_steps=add_steps)["single_arm"] for it in overlaps
        ]

    (first, second), steps = chunks(True), chunks(False)
    sums = [case.state["single_arm"] + it.cumsum(axis=0) for it in steps]
    assert 0.1 < abs(steps[0]).max() <= 1
    assert_allclose(first, sums[0], atol=1e-4)
    assert_array_equal(second[:3], first[5:8])
    assert_allclose(second[3], first[8] + (sums[1][3] - first[8]) / 9, atol=1e-4)
    assert_allclose(second[11:], sums[1][11:], atol=1e-4)


def test_uneven_rows_cannot_overlap(copied, device):
    folder, case = copied("n17"), Case("n17/so101")
    edit_json(folder / "processor_config.json", lambda c: modalities(c)["action"].update(delta_indices=[0, 1, 3]))
    with pytest.raises(ConfigError, match=r"frames \[0, 1, 3\] are uneven"):
        case.load(folder, device).act(case.video, case.state, "pick", overlap=Overlap(1, 1))


def test_n15_samples_as_many_rows_as_it_was_trained_on(copied, device):
    folder, case = copied("n15"), Case("n15/gr1")
    edit_json(folder / "config.json", lambda config: config["action_head_cfg"].update(action_horizon=50))
    assert started(case, folder, device).act(case.video, case.state, "pick")["left_arm"].shape == (50, 7)


def test_freedom_ramps_from_the_frozen_rows():
    assert_allclose(Overlap(0, 2, rate=np.log(8)).freedom(4), [0, 0, 4 / 7, 6 / 7])
    assert not Overlap(0, 9).freedom(4).any()
    with pytest.raises(ConfigError, match="at least 0"):
        Overlap(-1, 0)


def test_with_nothing_left_to_continue_a_chunk_starts_afresh(tiny, device):
    case = Case("n17/so101")
    policy = started(case, tiny("n17"), device)
    fresh = sampled(policy, case.video, case.state, "pick", case.noise, Overlap(2, 2))
    assert_array_equal(sampled(policy, case.video, case.state, "pick", case.noise, Overlap(16, 2)), fresh)
    policy.reset()
    assert_array_equal(sampled(policy, case.video, case.state, "pick", case.noise, Overlap(2, 2)), fresh)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda a: a["video"].pop("wrist"), "video lacks the key 'wrist'"),
        (
            lambda a: a["video"].update(wrist=a["video"]["wrist"][:, :240]),
            r"\[1, 240, 640, 3\].*loaded for.*\[1, 480, 640, 3\]",
        ),
        (lambda a: a["video"].update(wrist=a["video"]["wrist"] / 255), "is float64"),
        (lambda a: a["state"].update(gripper=[[np.inf]]), r"state\['gripper'\] holds values that are not finite"),
        (lambda a: a["state"].update(single_arm=np.zeros(5)), r"has shape \[5\], and the checkpoint takes \[1, 5\]"),
        (lambda a: a.update(noise=np.zeros((16, 6))), r"noise has shape \[16, 6\]"),
        (lambda a: a.update(noise=np.full((40, 132), 3e38)), "GR00T gave values that are not finite"),
        (lambda a: a.update(instruction="a" * 10**6), "1000000 characters"),
        (lambda a: a.update(instruction=None), "must be text"),
    ],
)
def test_bad_input_is_refused_by_name(tiny, device, change, words):
    case = Case("n17/so101")
    arguments = {"video": case.video, "state": case.state, "instruction": "pick"}
    policy = started(case, tiny("n17"), device)
    change(arguments)
    with pytest.raises(InputError, match=words):
        policy.act(**arguments)


@pytest.mark.parametrize(
    ("sizes", "words"),
    [
        ({"front": (640, 480)}, "size of camera 'wrist' is missing"),
        ({"frnt": (640, 480)}, "Did you mean 'front'"),
        ({"front": (0, 480), "wrist": (640, 480)}, "from 16 to 8192"),
    ],
)
def test_bad_camera_sizes_are_refused(tiny, device, sizes, words):
    with pytest.raises(ConfigError, match=words):
        GrootPolicy.load(tiny("n17"), device, "new_embodiment", sizes)


@pytest.mark.parametrize(
    ("version", "letterbox", "pads"), [("N1.6", None, True), ("N1.6", False, False), ("N1.7", None, False)]
)
def test_the_torchvision_path_resizes_crops_and_resizes(version, letterbox, pads):
    """Pillow's filters are the same as torch's antialiased ones, up to their rounding."""
    frame = Case("n17/so101").video["front"][0]
    settings = ImageSettings(image_target_size=(448, 448), image_crop_size=(401, 401))
    image = Image.fromarray(np.pad(frame, ((80, 80), (0, 0), (0, 0))) if pads else frame)
    wanted = image.resize((448, 448), Image.BILINEAR).crop((24, 24, 425, 425)).resize((448, 448), Image.BILINEAR)
    assert abs(ImagePipeline(version, settings, letterbox)(frame).astype(int) - np.asarray(wanted)).max() <= 2


def test_n17_enlarges_a_small_image_to_its_least_area():
    settings = ImageSettings(use_albumentations=True, shortest_image_edge=None, image_target_size=(128, 128))
    assert ImagePipeline("N1.7", settings, None)(np.zeros((480, 640, 3), np.uint8)).shape == (224, 320, 3)
