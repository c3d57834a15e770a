"""Convolution and transposed convolution in OpenCL C."""
