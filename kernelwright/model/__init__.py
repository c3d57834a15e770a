"""Whole networks: from an ONNX file to a list of kernels and the memory that they share.

onnx_file, importer     the file, as a graph of typed tensors (graph)
passes                  fewer and larger nodes, and each tensor's dtype
lowering                problems and buffers, in one layout (network)
workload                all of the above, and the choice of the layout
arena, stages, runner   memory, the sequences between which sizes are read, and the callable Model
tiling, fallback        a Model under a memory limit, and one that leaves some nodes to ONNX Runtime
"""
