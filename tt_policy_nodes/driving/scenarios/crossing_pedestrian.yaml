description: A pedestrian steps out from the right as the car comes near, and crosses at 1.2 m/s.
map: town
route: [1, 2, 3, 5, 8]
start: {along: 25, speed: 7}
goal: {along: 100}
time_limit: 40
objects:
  - name: the pedestrian
    label: pedestrian
    shape: cylinder
    along: 72
    left: -3.5
    turned: 90
    begins_within: 21
    script:
      - {time: 9, left: 7.3}
