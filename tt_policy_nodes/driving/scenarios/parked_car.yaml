description: A parked car takes the right third of the lane. There is room to pass it.
map: town
route: [1, 2, 3, 5, 8]
start: {along: 25, speed: 7}
goal: {along: 100}
time_limit: 30
objects:
  - name: the parked car
    along: 72
    left: -1.6
