"""The back end of `torch.compile`. Nothing here is public: PyTorch finds it through its entry point.

backend         the entry point and its options
interpolation   keeps `interpolate` in one piece while PyTorch lowers the graph to ATen
values          what tracing knows of each node
partition       cuts the graph into our parts and what stays in PyTorch
translation     a part as an ONNX model, with the table of operators in `aten`
parts           runs a part, and builds it again when its weights change
"""
