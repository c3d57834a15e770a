"""Models of which ONNX Runtime runs the nodes that we cannot.

`survey` finds those nodes and every tensor's shape, `cutting` divides the graph into parts, and `runner` runs them.
"""
