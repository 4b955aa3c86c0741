"""NVIDIA GPUs, as NVML, CUDA and the kernel each see them."""
