"""The kernels: products and picks in CUDA C++, compiled by NVRTC, and the smaller steps in Triton."""
