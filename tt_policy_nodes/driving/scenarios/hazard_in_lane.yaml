description: >-
  Debris that perception labels HAZARD lies in the lane. The car may pass it or wait. The planner is shown it only
  with remap_unsupported_objects_to_pedestrian.
map: town
route: [1, 2, 3, 5, 8]
start: {along: 25, speed: 7}
goal: {along: 100}
finish: reach_or_wait
time_limit: 30
objects:
  - name: the hazard
    label: hazard
    shape: polygon
    length: 0.8
    width: 0.8
    along: 72
