"""C kernels of our own: for the planner on a CPU, and for shrinking frames on every host."""
