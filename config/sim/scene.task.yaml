# The demo's task, for scene.xml. docs/sim.md explains each key.
version: 1
keyframe: [far_right, right, ahead_high, ahead_low, left, far_left]
bodies:
  red: {x: [0.16, 0.29], y: [-0.15, 0.15]}
  green: {x: [0.16, 0.29], y: [-0.15, 0.15]}
  blue: {x: [0.16, 0.29], y: [-0.15, 0.15]}
spacing: 0.07

goals:
  - {instruction: reach the red block, near: [fingertip, above_red], within: 0.02, min_travel: 0.15}
  - {instruction: reach the green block, near: [fingertip, above_green], within: 0.02, min_travel: 0.15}
  - {instruction: reach the blue block, near: [fingertip, above_blue], within: 0.02, min_travel: 0.15}
dwell: 0.5
time_limit: 8
