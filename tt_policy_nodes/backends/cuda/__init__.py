"""NVIDIA GPUs: Triton kernels, with a CUDA graph for each stage."""
