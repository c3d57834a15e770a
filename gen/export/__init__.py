"""A self-contained C project: kernels, their lookup table, a small runtime, build files and a self-test."""
