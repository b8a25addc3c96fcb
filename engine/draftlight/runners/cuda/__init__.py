"""The tuned runner for NVIDIA GPUs. It also runs on the CPU, without graphs, so that its arithmetic can be tested."""
