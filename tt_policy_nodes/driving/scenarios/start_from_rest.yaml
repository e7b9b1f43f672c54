description: The car stands on an empty road, and has to set off and follow its lane through a bend.
map: town
route: [1, 2, 3, 5, 8]
start: {along: 5}
goal: {along: 70}
time_limit: 30
