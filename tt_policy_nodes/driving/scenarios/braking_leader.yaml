description: The car ahead brakes at 3.5 m/s² to a stop, stands for 4 s, and drives on.
map: town
route: [1, 2, 3, 5, 8]
start: {along: 25, speed: 7}
goal: {along: 100}
time_limit: 40
objects:
  - name: the car ahead
    along: 45
    speed: 7
    script:
      - {time: 2, speed: 7}
      - {time: 4, speed: 0}
      - {time: 8, speed: 0}
      - {time: 12, speed: 7}
