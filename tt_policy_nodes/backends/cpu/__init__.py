"""Kernels of our own for the planner on a CPU, where dispatching torch's small operations takes half of a plan."""
