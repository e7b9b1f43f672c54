"""A policy behind Isaac-GR00T's ZeroMQ protocol, for NVIDIA's clients of N1.5, N1.6 and N1.7."""
