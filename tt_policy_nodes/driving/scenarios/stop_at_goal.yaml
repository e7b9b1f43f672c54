description: The car has to come to rest within 2 m of its goal.
map: town
route: [1, 2, 3, 5, 8]
start: {along: 70, speed: 7}
goal: {along: 133}
finish: stop
time_limit: 30
