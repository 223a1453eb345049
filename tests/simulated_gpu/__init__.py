"""CUDA devices, simulated on the CPU. They show order and placement, and nothing about speed.

`streams` and `memory` are the devices, `tensors` puts PyTorch's operations on them, `cuda` stands in for `torch.cuda`,
`kernels` for nvJPEG and the Triton kernel, and `nvml` for the driver's side. The product knows of none of it.
"""
