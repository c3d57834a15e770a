"""Whole networks: from an ONNX file to a list of kernels and the memory that they share.

onnx_file, importer     the file, as a graph of typed tensors (graph)
passes                  fewer and larger nodes, and each tensor's dtype
lowering                problems and buffers, in one layout (network)
workload                all of the above, for a device
choices                 what the tables or the estimates answer where the best form depends on the device
precisions, tolerance   each layer's precision, as the caller names it or as a table holds it
tuning                  choices, variants and precisions, measured in the network
arena, stages, runner   memory, the sequences between which sizes are read, and the callable Model
tiling, fallback        a Model under a memory limit, and one that leaves some nodes to ONNX Runtime
"""
