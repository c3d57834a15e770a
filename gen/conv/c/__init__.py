"""Convolutions in C.

The window's positions (see geometry.py) are cut into tiles. One task, on one thread, computes one tile in three steps:

1. It copies the tile's inputs, with their padding, into a small buffer that stays in the cache: the *patch*.
2. It multiplies them by the packed weights, with a *register tile* of sums held in vector registers.
3. It passes the sums through the *epilogue* (bias, activation or requantization) into the output.

Only steps 1 and 3 depend on the layout and the dtype. The algorithms differ in step 2.

A tile is a box of images × rows × columns. In a volume its images are neighbouring positions of z, and its patch also
holds the images in front of and behind them that they read. The taps and phases of z are counted among those of y, so
step 2 just has more vertical taps.
"""
