"""The convolution algorithms for OpenCL.

`direct`, `tiled` and `tensor` are implicit GEMMs, and gemm.py has what they share. `winograd` and `upscale` put
transforms around one of those. `depthwise` stands alone.
"""
