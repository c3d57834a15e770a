"""Keeps a quantized file's tensors in 8 bits.

The importer writes every such file in one form: steps that quantize and dequantize, around operators on floats. These
modules move those steps into their neighbours. What no neighbour takes is still right, as arithmetic on floats.

    clamps          clamps floats instead of the bytes that they are rounded to
    signs           stores signed tensors as unsigned ones
    movement        moves the steps past operators that only move or choose elements, which then run on bytes
    convolutions    lets a convolution of a dequantized tensor multiply bytes
    averages        lets an average pooling, a mean or a norm of such a tensor read bytes
    formulas        merges the scales in a fused formula, and with them those of its convolution
    tables          turns the parts of a formula that go from one byte to another into look-ups
"""
