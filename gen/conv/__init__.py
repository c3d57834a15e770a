"""Algorithms for conv and conv_transpose."""
