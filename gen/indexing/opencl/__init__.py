"""The algorithms of this family that need OpenCL's atomic functions."""
