"""Reductions, softmax and normalization. `base` explains the method that the C and the OpenCL kernels share."""
