"""From an ONNX file to a graph of typed tensors.

walk, tensors, refusals              the walk over the nodes, what it knows of each tensor, and why it cannot go on
source, expansion, opsets            a node as its converter sees it, a node written as others, and old versions
constant_folding, constant_windows   nodes on constants
size_arithmetic, size_tensors        nodes on open sizes
operators                            a converter or an expander for each operator
"""

import kernelwright.model.onnx_file  # noqa: F401  It explains a missing onnx package, so it is imported first.
