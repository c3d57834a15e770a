"""The data-movement algorithms in OpenCL."""
