"""Whole networks: from an ONNX file to a list of kernels and the memory that they share.

onnx_*                            the file, as a graph of typed tensors (graph)
norms, precision                  norms that the file spells out, and each tensor's dtype
folding, fusion                   fewer and larger nodes
lowering, array_problems, views   problems, in one layout
workload                          all of the above, and the choice of the layout
arena, stages, runner             memory, the sequences between which sizes are read, and the callable Model
tiling*                           a Model under a memory limit, which runs large inputs in tiles
"""
