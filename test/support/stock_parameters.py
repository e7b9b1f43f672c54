"""The names and values in Autoware's stock parameter files, by tag or commit of autoware_launch."""

import yaml

_MODELS = "$(var data_path)/diffusion_planner"
_ALWAYS = {
    "plugins_path": "$(find-pkg-share autoware_tensorrt_plugins)/plugins/libautoware_tensorrt_plugins.so",
    "planning_frequency_hz": 10.0,
    "ignore_neighbors": False,
    "traffic_light_group_msg_timeout_seconds": 0.2,
    "batch_size": 1,
    "temperature": [0.0],
    "velocity_smoothing_window": 8,
    "stopping_threshold": 0.3,
    "turn_indicator_keep_offset": -1.25,
    "turn_indicator_hold_duration": 1.0,
    "shift_x": False,
    "delay_step": 0,
    "line_string_max_step_m": 5.0,
    "use_time_interpolation": False,
    "planning_factor.enable_stop": True,
    "planning_factor.enable_slowdown": False,
    "planning_factor.stop_keep_duration_threshold": 1.0,
    "planning_factor.stop_velocity_threshold": 0.1,
    "planning_factor.slowdown_accel_threshold": -0.3,
    **{f"debug_params.publish_debug_{what}": what != "map" for what in ("route", "map", "linestrings")},
}
_SINCE_052 = {
    **_ALWAYS,
    "model.type": "multi_step",
    "model.backend": "tensorrt",
    "model.precision": "fp32",
    "model.use_cuda_graph": False,
    "model.multi_step_model.dpm_solver_steps": 10,
    "guidance.start_guidance.reference_distance_m": 10.0,
    "guidance.start_guidance.max_scale": 30.0,
    "guidance.stop_guidance.stop_acceleration_mps2": 1.0,
    "guidance.centerline_guidance.start_time_s": 2.0,
}
_FILES = {
    "model.args": "diffusion_planner.param.json",
    "model.single_step_model.onnx_model": "diffusion_planner.onnx",
    **{
        f"model.multi_step_model.{part}_onnx_model": f"diffusion_planner_{part}.onnx"
        for part in ("encoder", "decoder", "turn_indicator")
    },
}
_JULY = {**_SINCE_052, **{f"{name}_path": f"{_MODELS}/v5.0/{file}" for name, file in _FILES.items()}}
_AUGUST = {
    **_SINCE_052,
    "model.base_model_directory": f"{_MODELS}/v5.0",
    **{f"{name}_filename": file for name, file in _FILES.items()},
}
_RESAMPLING = {"object_motion_resampling.enable": True, "object_motion_resampling.max_extrapolation_time": 0.5}
_SNAP = {"enable": False, "max_position_error_m": 0.3, "max_yaw_error_deg": 5.0, "max_search_segment_count": 5}

STOCK = {
    "0.51.0": {
        **_ALWAYS,
        "onnx_model_path": f"{_MODELS}/v4.0/diffusion_planner.onnx",
        "args_path": f"{_MODELS}/v4.0/diffusion_planner.param.json",
        "ignore_unknown_neighbors": True,
    },
    "0.52.0": {**_JULY, "ignore_unknown_neighbors": True},
    "8efd062a": _JULY,
    "3abd1a32": _AUGUST,
    "58f7d27f": {**_AUGUST, **_RESAMPLING},
    "170efe74": {**_AUGUST, **_RESAMPLING, **{f"ego_snap_to_prev_trajectory.{key}": it for key, it in _SNAP.items()}},
}


def write_stock_file(path, version, **changes):
    path.write_text(yaml.safe_dump({"/**": {"ros__parameters": {**STOCK[version], **changes}}}))
    return path
