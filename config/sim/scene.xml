<!-- The demo's arm and its three blocks, for `tt-policy sim`. Joints and cameras have the names of robot.yaml. -->
<mujoco model="demo_arm">
  <compiler angle="radian"/>
  <option integrator="implicitfast"/>
  <visual>
    <headlight ambient="0.6 0.6 0.6" diffuse="0.55 0.55 0.55" specular="0 0 0"/>
  </visual>

  <default>
    <default class="arm">
      <joint axis="0 1 0" armature="0.028"/>
      <geom type="cylinder" mass="0.05" rgba="0.92 0.92 0.9 1" conaffinity="0"/>
      <position kp="50" kv="4" forcerange="-5 5"/>
      <default class="dark">
        <geom rgba="0.2 0.22 0.26 1"/>
      </default>
    </default>
    <default class="block">
      <geom type="box" size="0.018 0.018 0.018"/>
      <site pos="0 0 0.028"/> <!-- 1 cm above its top -->
    </default>
    <site group="3"/> <!-- which the cameras do not draw -->
  </default>

  <worldbody>
    <geom name="table" type="plane" size="2 2 0.1" rgba="0.53 0.52 0.5 1"/>
    <camera name="front" pos="0.62 0 0.5" xyaxes="0 1 0 -0.7643 0 0.6449" fovy="25.06"/>
    <camera name="film" pos="0.85 -0.55 0.55" xyaxes="0.6178 0.7863 0 -0.3547 0.2787 0.8925" fovy="27.6"/>

    <body name="base_link" childclass="arm">
      <body name="shoulder_pan_link">
        <joint name="shoulder_pan" axis="0 0 1" range="-1.9 1.9"/>
        <geom class="dark" size="0.028" fromto="0 0 0.001 0 0 0.08"/>
        <body name="shoulder_lift_link" pos="0 0 0.08">
          <joint name="shoulder_lift" range="-1.5 1.7"/>
          <geom size="0.013" fromto="0 0 0 0 0 0.18"/>
          <body name="elbow_flex_link" pos="0 0 0.18">
            <joint name="elbow_flex" range="-0.2 2.8"/>
            <geom size="0.011" fromto="0 0 0 0 0 0.18"/>
            <body name="wrist_flex_link" pos="0 0 0.18">
              <joint name="wrist_flex" range="-1 2.4"/>
              <geom size="0.01" fromto="0 0 0 0 0 0.03"/>
              <body name="wrist_roll_link" pos="0 0 0.03">
                <joint name="wrist_roll" axis="0 0 1" range="-1.9 1.9"/>
                <geom class="dark" size="0.012" fromto="0 0 0 0 0 0.03"/>
                <geom class="dark" size="0.004" fromto="0 0 0.03 0 0 0.07"/>
                <site name="fingertip" pos="0 0 0.07"/>
                <body name="gripper_link" pos="0 0 0.03">
                  <joint name="gripper" range="0 1"/>
                  <geom class="dark" size="0.004" fromto="0 0 0 0 0 0.04"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>

    <body name="red" pos="0.22 -0.1 0.018" childclass="block">
      <freejoint/>
      <geom rgba="0.88 0.18 0.16 1"/>
      <site name="above_red"/>
    </body>
    <body name="green" pos="0.22 0 0.018" childclass="block">
      <freejoint/>
      <geom rgba="0.16 0.75 0.27 1"/>
      <site name="above_green"/>
    </body>
    <body name="blue" pos="0.22 0.1 0.018" childclass="block">
      <freejoint/>
      <geom rgba="0.16 0.35 0.92 1"/>
      <site name="above_blue"/>
    </body>
  </worldbody>

  <actuator>
    <position class="arm" joint="shoulder_pan"/>
    <position class="arm" joint="shoulder_lift"/>
    <position class="arm" joint="elbow_flex"/>
    <position class="arm" joint="wrist_flex"/>
    <position class="arm" joint="wrist_roll"/>
    <position class="arm" joint="gripper"/>
  </actuator>

  <!-- The finger points down, from all over the space in which the demo starts. -->
  <keyframe>
    <key name="far_right" qpos="-0.852 0.185 1.313 1.643 -0.052 0.1"/>
    <key name="right" qpos="-0.519 0.374 1.406 1.361 0.281 0.1"/>
    <key name="ahead_high" qpos="-0.197 0.136 1.37 1.636 0.603 0.1"/>
    <key name="ahead_low" qpos="0.278 -0.156 1.995 1.302 1.078 0.1"/>
    <key name="left" qpos="0.519 0.359 1.093 1.69 1.319 0.1"/>
    <key name="far_left" qpos="0.818 0.252 1.568 1.322 1.618 0.1"/>
  </keyframe>
</mujoco>
