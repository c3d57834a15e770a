"""Other libraries, each at its best.

A peer's module has `runs(layer, threads)`, which yields every way that the library has to compute the layer
from and to the layer's layout. The benchmark checks each and keeps the fastest.
"""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import NamedTuple


class Peer(NamedTuple):
    title: str
    module: str  # in this package
    needs: tuple[str, ...]

    @property
    def installed(self) -> bool:
        return all(find_spec(package) for package in self.needs)

    def load(self) -> ModuleType:
        return import_module(f"{__name__}.{self.module}")


PEERS = {
    "pytorch": Peer("PyTorch", "pytorch", ("torch",)),
    "onnxruntime": Peer("ONNX Runtime", "onnx_runtime", ("onnxruntime", "onnx")),
    "openvino": Peer("OpenVINO", "open_vino", ("openvino", "onnx")),
    "litert": Peer("LiteRT", "litert", ("ai_edge_litert",)),
}
