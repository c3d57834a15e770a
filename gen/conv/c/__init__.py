"""Convolutions in C.

All of them work alike. A task copies the inputs of a tile of cells into a patch that stays in the cache,
with its padding and in the form that the multiplier takes; sums products in a tile of registers; and
passes the sums through the epilogue into the output. Only the first and last step know layouts and dtypes.
"""
