"""The convolution algorithms for OpenCL.

`direct`, `tiled` and `tensor` are implicit GEMMs, and gemm.py has what they share. `winograd` and `upscale` put
transforms around one of those. `depthwise` stands alone.

All take open sizes. Tiles, unrolling and local memory stay literal; only counts of tiles, strides and bounds become
arguments. A variant that suits only small or only large images is legal for an open problem whatever its typical
sizes, because a table may keep it for one range of sizes. estimates.py says how the default is chosen.
"""
