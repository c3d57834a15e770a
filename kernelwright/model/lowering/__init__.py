"""Turns a fused graph into problems, for one layout.

Each tensor is a strided view of a buffer. So reshaping, transposing and slicing cost nothing until a kernel needs
the tensor dense in some order of its axes, and then one copy does all of them, with any change of dtype.

Open sizes that are required to be equal may be written differently in a buffer and in a problem that reads it.
"""
