"""Whole networks: from an ONNX file to a list of kernels and the memory that they share.

onnx_file, onnx_import   the file, as a graph of fixed shapes (graph)
folding, fusion          fewer and larger nodes
lowering, layout         problems, in the layout that is faster
arena, runner            memory, and the callable Model
"""
