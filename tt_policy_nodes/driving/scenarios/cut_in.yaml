description: A slower car in the lane to the left pulls in close ahead.
map: town
route: [1, 2, 3, 5, 8]
start: {along: 25, speed: 7}
goal: {along: 100}
time_limit: 40
objects:
  - name: the car that cuts in
    along: 45
    left: 4
    speed: 4
    begins_within: 13
    script:
      - {time: 2.5, left: 0}
