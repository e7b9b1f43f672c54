"""C kernels of our own: for the planner on a CPU, and for resizing frames on every host."""
