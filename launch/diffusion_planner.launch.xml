<?xml version="1.0" encoding="UTF-8"?>
<!-- Takes the place of autoware_diffusion_planner's file of this name. See docs/autoware.md. -->
<launch>
  <arg name="data_path" default="$(env HOME)/autoware_data/ml_models" description="Holds diffusion_planner/v5.0"/>
  <arg name="diffusion_planner_param_path" default="$(find-pkg-share tt_policy_nodes)/config/diffusion_planner.param.yaml"/>
  <arg name="vehicle_info_param_path" default="" description="Not needed where Autoware sets the vehicle's measures for all nodes"/>
  <arg name="build_only" default="false" description="Load the model, build its kernels and exit"/>

  <arg name="input_odometry" default="/localization/kinematic_state"/>
  <arg name="input_acceleration" default="/localization/acceleration"/>
  <arg name="input_tracked_objects" default="/perception/object_recognition/tracking/objects"/>
  <arg name="input_traffic_signals" default="/perception/traffic_light_recognition/traffic_signals"/>
  <arg name="input_turn_indicators" default="/vehicle/status/turn_indicators_status"/>
  <arg name="input_route" default="/planning/mission_planning/route"/>
  <arg name="input_vector_map" default="/map/vector_map"/>
  <arg name="output_trajectory" default="~/output/trajectory"/>
  <arg name="output_trajectories" default="/planning/generator/diffusion_planner/candidate_trajectories"/>
  <arg name="output_predicted_objects" default="~/output/predicted_objects"/>
  <arg name="output_turn_indicators" default="/planning/turn_indicators_cmd"/>
  <arg name="debug/output_traffic_signal" default="/planning/scenario_planning/lane_driving/behavior_planning/debug/traffic_signal"/>

  <arg name="python" default="python3" description="The interpreter that has this package's dependencies"/>
  <arg name="policy_params" default="" description="A parameter file for groot_policy, which then shares the card"/>
  <arg name="policy_namespace" default="/" description="The namespace of groot_policy, in full"/>

  <group>
    <include file="$(find-pkg-share tt_policy_nodes)/launch/diffusion_planner_settings.py"/>
    <!-- The node has no name here, since that would rename the policy node too. Its own is diffusion_planner_node. -->
    <node pkg="tt_policy_nodes" exec="$(var tt_executable)" launch-prefix="$(var tt_python)" output="both" ros_args="-r groot_policy:__ns:=$(var policy_namespace)">
      <param name="model.base_model_directory" value="$(var data_path)/diffusion_planner/v5.0" type="str"/>
      <param from="$(var tt_policy_params)"/>
      <param from="$(var tt_planner_params)" allow_substs="true"/>
      <param from="$(var tt_vehicle_params)" allow_substs="true"/>
      <param name="build_only" value="$(var build_only)"/>
      <remap from="~/input/odometry" to="$(var input_odometry)"/>
      <remap from="~/input/acceleration" to="$(var input_acceleration)"/>
      <remap from="~/input/tracked_objects" to="$(var input_tracked_objects)"/>
      <remap from="~/input/traffic_signals" to="$(var input_traffic_signals)"/>
      <remap from="~/input/turn_indicators" to="$(var input_turn_indicators)"/>
      <remap from="~/input/route" to="$(var input_route)"/>
      <remap from="~/input/vector_map" to="$(var input_vector_map)"/>
      <remap from="~/output/trajectory" to="$(var output_trajectory)"/>
      <remap from="~/output/trajectories" to="$(var output_trajectories)"/>
      <remap from="~/output/predicted_objects" to="$(var output_predicted_objects)"/>
      <remap from="~/output/turn_indicators" to="$(var output_turn_indicators)"/>
      <remap from="~/output/debug/traffic_signal" to="$(var debug/output_traffic_signal)"/>
    </node>
  </group>
</launch>
