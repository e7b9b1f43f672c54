description: The light is red as the car comes up to it. The car has to wait, and drive on at green.
map: town
route: [1, 2, 3, 5, 8]
measured_from: stop_line
start: {along: -45, speed: 7}
goal: {along: 35}
time_limit: 40
lights:
  - phases:
      - {time: 0, colour: red}
      - {time: 14, colour: green}
