"""A model against a robot file and a task, without a node or a picture."""

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from support.gantry import ROBOT, TASK, URDF, changed, gantry
from support.lerobot import FLAT, write_lerobot
from tt_policy_nodes.control.kinematics import Kinematics
from tt_policy_nodes.control.limits import joint_limits, parse_urdf
from tt_policy_nodes.demo.episode import START, Bus
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.messages.codec import SECOND, encode, make
from tt_policy_nodes.nodes.lockstep import LockstepHost
from tt_policy_nodes.nodes.parameters import Parameters
from tt_policy_nodes.policy import open_checkpoint
from tt_policy_nodes.resources import data_folder
from tt_policy_nodes.sim import placement
from tt_policy_nodes.sim.description import describe
from tt_policy_nodes.sim.scene import Scene
from tt_policy_nodes.sim.world import SimWorld

ARRAY = "std_msgs/msg/Float64MultiArray"
STREAMS = changed(
    ROBOT,
    actions={
        "arm": {"command_topic": "/travel", "kind": "joint_velocities"},
        "lift": {"command_topic": "/hand"},
        "gripper": {"command_topic": "/hand"},
    },
)
# Servos in another order than their joints, with a gear, a filter, and a tendon whose control counts to 255.
MJCF = """<mujoco><option gravity="0 0 0" integrator="implicitfast"/>
<default><geom size="0.01" mass="0.1" contype="0"/><joint type="slide"/></default>
<worldbody><camera name="front"/><body name="hand" pos="0 0 0.2" euler="10 20 30"><geom/>
  <joint name="travel" type="hinge" pos="0.1 0 0" ref="20" armature="0.01"/><joint name="lift" ref="0.01" range="-1 1"/>
  <body name="left" pos="0 0.1 0"><geom/><joint name="finger" axis="0 1 0"/></body>
  <body name="right"><geom/><joint name="other" axis="0 1 0"/></body>
</body></worldbody>
<tendon><fixed name="split"><joint joint="finger" coef="0.5"/><joint joint="other" coef="-0.5"/></fixed></tendon>
<equality><joint joint1="finger" joint2="other" polycoef="0 -1"/></equality>
<actuator><general tendon="split" biastype="affine" gainprm="0.0156863" biasprm="0 -100 -10" ctrlrange="0 255"/>
  <position joint="lift" gear="2" kp="100" kv="6" timeconst="0.02"/><position joint="travel" kp="20" kv="1"/></actuator>
<keyframe><key name="home" qpos="0.1 0.05 0.02 -0.02"/></keyframe></mujoco>"""
BARE = {"goals": TASK["goals"]}
TETRAHEDRON = "v 0 0 0\nv {0} 0 0\nv 0 {0} 0\nv 0 0 {0}\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def world_of(scene, seed=0):
    bus = Bus(START)
    return bus, SimWorld(LockstepHost(bus, "world", Parameters(())), scene, seed, None, "", lambda *_: None)


def play(bus, seconds, **commands):
    for topic, values in commands.items():
        bus.deliver(f"/{topic}", ARRAY, encode(make(ARRAY, data=values)))
    bus.run_until(bus.time + round(seconds * SECOND))


def positions(world, *names):
    return [world.data.joint(name).qpos[0] for name in names]


def refusal(*arguments, **settings):
    with pytest.raises(ConfigError) as error:
        world_of(gantry(*arguments, **settings))
    return str(error.value)


@pytest.mark.parametrize(("model", "task"), [(URDF, TASK), (MJCF, BARE)], ids=["urdf", "mjcf"])
def test_the_servos_hold_the_start_and_then_follow_streams_and_a_mimic_joint_follows_its_leader(tmp_path, model, task):
    bus, world = world_of(gantry(tmp_path, STREAMS, task, model))
    joints = ("travel", "lift", "finger", "other")
    start = positions(world, *joints)
    play(bus, 0.1)
    assert positions(world, *joints) == pytest.approx(start, abs=1e-4) and start[3] == pytest.approx(-start[2])
    play(bus, 0.5, hand=[0.08, 0.03], travel=[0.2])
    play(bus, 0.5, travel=[0.0])
    assert positions(world, *joints) == pytest.approx([start[0] + 0.1, 0.08, 0.03, -0.03], abs=1e-3)


def test_a_command_that_a_controller_would_refuse_moves_nothing_and_begins_no_episode(tmp_path):
    bus, world = world_of(gantry(tmp_path, STREAMS))
    play(bus, 0.1, hand=[0.08], travel=[np.nan])
    assert positions(world, "travel", "lift") == pytest.approx([0, 0], abs=1e-4) and not world.has_begun


def test_a_velocity_does_not_wind_up_against_a_stop(tmp_path):
    bus, world = world_of(gantry(tmp_path, STREAMS))
    play(bus, 2.0, travel=[1.0])
    play(bus, 0.6, travel=[-1.0])
    assert positions(world, "travel")[0] < 0.1


def test_poses_and_arrays_come_from_the_parts_that_the_keys_name(tmp_path):
    state = {
        "tool": {"topic": "/tf", "pose": "xyz_quat_xyzw", "frame": "base", "child_frame": "left"},
        "cube_place": {"topic": "/array", "array": "float32", "columns": [3, 1, 0]},
    }
    scene = gantry(tmp_path, changed(ROBOT, state=state), changed(TASK, bodies={"cube": {"x": 0.2, "y": 0.1}}))
    data = world_of(scene)[1].data
    frames = {it.child_frame_id: it.transform.translation for it in scene.sensors["/tf"].read(data, 0).transforms}
    assert (frames["left"].y, frames["left"].z, frames["base"].z) == pytest.approx((0.045, 0.17, 0))
    assert scene.sensors["/array"].read(data, 0).data == pytest.approx([0.02, 0.1, 0, 0.2])

    model = MJCF.replace('<body name="right">', '<site name="tool" pos="0 0.3 0" euler="0 0 90"/><body name="right">')
    robot = changed(ROBOT, state={"tool": {"topic": "/pose", "pose": "xyz_quat_xyzw", "frame": "hand"}})
    scene = gantry(tmp_path, robot, BARE, model)
    pose = scene.sensors["/pose"].read(world_of(scene)[1].data, 0).pose
    assert (pose.position.x, pose.position.y) == pytest.approx((0, 0.3))
    assert (pose.orientation.x, pose.orientation.z * pose.orientation.w) == pytest.approx((0, 0.5))


def test_a_robot_file_cuts_a_flat_checkpoints_vectors_between_its_controllers(tmp_path):
    checkpoint, example = write_lerobot(FLAT, tmp_path / "flat", weights=False), data_folder("config")
    robot = (example / "robots/so101.yaml").read_text().replace("new_embodiment", open_checkpoint(checkpoint).tags[0])
    (tmp_path / "robot.yaml").write_text(robot)
    (tmp_path / "task.yaml").write_text("cameras: {wrist: {name: film}}")
    files = tmp_path / "robot.yaml", example / "sim/scene.xml", tmp_path / "task.yaml"
    routes = Scene(checkpoint, *files, instruction="pick").routes
    assert [(it.kind, len(it.servos.names)) for it in routes] == [("trajectory_topic", 5), ("command_topic", 1)]


def test_all_that_a_model_lacks_is_in_one_list(tmp_path):
    robot = changed(
        ROBOT,
        cameras={"wrist": {"topic": "/wrist", "size": [32, 24]}},
        state={
            "lift": {"topic": "/joint_states", "joints": ["lifts"]},
            "tool": {"topic": "/tf", "pose": "xyz_quat_xyzw", "frame": "hand", "child_frame": "flange"},
            "cube_place": {"topic": "/array", "array": "float64"},
        },
        actions={
            "tool": {"pose_topic": "/target"},
            "base": {"twist": ["linear_x"], "twist_topic": "/cmd_vel"},
            "other": {"joints": ["other"], "command_topic": "/other"},
        },
    )
    task = {
        "keyframe": "rest",
        "bodies": {"hand": {"x": 0}},
        "goals": {"near": ["hand", "cup"]},
        "joints": {"lift": 90},
    }
    text = refusal(
        tmp_path, robot, task, MJCF.replace('<position joint="travel" kp="20" kv="1"', '<motor joint="travel"')
    )
    for words in (
        "no joint 'lifts', for state.lift and actions.lift. Did you mean 'lift'?",
        "no camera 'wrist'",
        "no site or body 'flange'",
        "no site or body 'cup'",
        "no sensor 'cube_place'",
        "no keyframe 'rest'",
        "'travel' has no position servo",
        "actions.tool sends the kind pose",
        "actions.base sends the kind twist",
        "both 'finger' and 'other'",
        "'hand', which is fixed",
        "'lift' outside its range",
    ):
        assert words in text


def test_a_seed_decides_the_start_which_keeps_the_bounds_and_is_clear_of_the_robot_and_the_goal(tmp_path):
    task = changed(
        TASK,
        joints={"travel": [-0.1, 0.1], "lift": -0.09, "finger": 0.0},
        bodies={"cube": {"x": [-0.05, 0.05], "yaw": [0.1, 0.5]}},
        goals={"near": ["hand", "cube"], "min_travel": 0.065},
    )
    scene = gantry(tmp_path, task=task)
    starts = [world_of(scene, seed)[1].data for seed in (*range(12), 0)]
    assert np.array_equal(starts[0].qpos, starts[-1].qpos) and len({it.qpos.tobytes() for it in starts}) == 12
    for data in starts:
        cube, hand = data.body("cube"), data.body("hand")
        assert abs(cube.xpos[0]) <= 0.05 and cube.xpos[1:] == pytest.approx([0, 0.02])
        assert 0.1 <= 2 * np.arcsin(cube.xquat[3]) <= 0.5
        assert abs(cube.xpos[0] - hand.xpos[0]) > 0.027 and np.linalg.norm(cube.xpos - hand.xpos) > 0.065


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ({"time_limt": 3}, "has no key 'time_limt'. Did you mean 'time_limit'?"),
        ({"joints": {"lift": [0.1, 0]}}, "joints.lift must give its least before its most"),
        ({"joints": {"lift": [0, 0, 0]}}, "joints.lift must be one number, or [least, most]"),
        ({"goals": {"near": "cube"}}, "goals[0].near must be two sites or bodies"),
        ({"goals": {"within": 0.1}}, "gives 'within', which needs 'near'"),
        ({"goals": [{"instruction": "a", "near": ["hand", "cube"]}, {"instruction": "b"}]}, "only some goals"),
        ({"goals": None}, "There is no instruction"),
        ({"goals": {"near": ["hand", "cube"]}, "dwell": 2}, "must hold for 2 s"),
        ({"goals": {"near": ["hand", "cube"], "within": 1}}, "already nearer"),
        ({"joints": {"lift": -0.1, "finger": 0}}, "overlapped"),
        ({"cameras": {"front": {"position": [0, 0, 1], "look_at": [0, 0, 0]}}}, "looks along its 'up'"),
        ({"cameras": {"front": {"body": "hnad"}}}, "Did you mean 'hand'?"),
        ({"cameras": {"top": {"name": "front"}}}, "'top' is none of the robot file's"),
        ({"scene": "absent.xml"}, "absent.xml cannot be read"),
    ],
)
def test_a_wrong_task_is_refused_by_its_key(tmp_path, monkeypatch, sections, words):
    monkeypatch.setattr(placement, "_TRIES", 3)
    assert words in refusal(tmp_path, task=changed(TASK, **sections))


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("", "neither MJCF nor URDF"),
        (URDF[:-3], "not valid XML"),
        ("<!-- no <robot> --><mujoco><arm/></mujoco>", "MuJoCo cannot load"),
        ('<robot xmlns:xacro="http://www.ros.org/wiki/xacro"><xacro:arm/></robot>', "Run xacro"),
    ],
    ids=["empty", "cut", "mjcf", "xacro"],
)
def test_a_file_that_is_no_model_is_refused(tmp_path, model, words):
    assert words in refusal(tmp_path, task=BARE, model=model)


def test_a_urdfs_meshes_are_found_in_its_package_and_collada_gives_way_to_the_collision_shape(tmp_path):
    (folder := tmp_path / "arm_description" / "urdf").mkdir(parents=True)
    for name, size in (("visual", 0.1), ("collision", 0.2)):
        (folder.parent / name).mkdir()
        (folder.parent / name / "base.obj").write_text(TETRAHEDRON.format(size))

    def with_meshes(visual):
        shapes = "".join(
            f'<{tag}><geometry><mesh filename="package://arm_description/{tag}/{file}"/></geometry></{tag}>'
            for tag, file in (("visual", visual), ("collision", "base.obj"))
        )
        return URDF.replace('<link name="base"/>', f'<link name="base">{shapes}</link>')

    def drawn(model):
        """The size of each of the base's shapes, and whether the cameras see it."""
        geoms = np.flatnonzero(model.geom_bodyid == model.body("base").id)
        return [
            (round(model.geom_rbound[it] / model.geom_rbound[geoms[-1]], 3), model.geom_group[it] < 3) for it in geoms
        ]

    model = gantry(folder, model=with_meshes("base.obj")).model
    assert drawn(model) == [(0.5, True), (1, False)]
    assert drawn(gantry(folder, model=with_meshes("base.dae")).model) == [(1, True)]
    assert "visual/lost.stl is not found" in refusal(folder, model=with_meshes("lost.stl"))
    assert (tmp_path / "meshes/0.stl").as_uri() in describe(model, {}, tmp_path / "meshes")
    assert (tmp_path / "meshes/0.stl").stat().st_size == 84 + 4 * 50


def test_the_published_urdf_moves_as_the_model_does_and_has_its_limits(tmp_path):
    scene = gantry(tmp_path, task=BARE, model=MJCF)
    data, urdf = world_of(scene)[1].data, parse_urdf(describe(scene.model, {}, None))
    robot = Kinematics(urdf)
    robot.move({name: data.joint(name).qpos[0] for name in ("travel", "lift", "other")})
    for link in ("hand", "left", "right"):
        pose = robot.pose(link, "world")
        assert pose[:3, 3] == pytest.approx(data.body(link).xpos, abs=1e-7)
        assert pose[:3, :3].ravel() == pytest.approx(data.body(link).xmat, abs=1e-7)
    assert joint_limits(urdf)["travel"] == (-np.inf, np.inf, np.inf)
    scene = gantry(tmp_path)
    assert joint_limits(parse_urdf(describe(scene.model, scene.speeds, None))) == joint_limits(parse_urdf(URDF))


def test_a_camera_without_an_aim_looks_along_an_optical_frame(tmp_path):
    scene = gantry(tmp_path, task=changed(TASK, cameras={"front": {"body": "hand"}}))
    camera = world_of(scene)[1].data.camera("front")
    assert camera.xmat == pytest.approx(Rotation.from_euler("x", np.pi).as_matrix().ravel())  # it looks along its -z
    assert camera.xpos == pytest.approx([0, 0, 0.17])


def test_physics_that_becomes_unstable_ends_the_episode(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bus, world = world_of(gantry(tmp_path, STREAMS))
    world.data.qvel[0] = 2 * mujoco.mjMAXVAL
    play(bus, 0.1)
    assert not world.outcome.success and "unstable" in world.outcome.text
    assert not (tmp_path / "MUJOCO_LOG.TXT").exists()
