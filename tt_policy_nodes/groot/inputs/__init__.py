"""Frames and the instruction, made ready for the network on the caller's side."""
