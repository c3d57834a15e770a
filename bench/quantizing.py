"""8-bit forms of models, as ONNX Runtime's quantizer writes them."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from onnxruntime import quantization

from kernelwright.ops.dtypes import Array


class Samples:
    """The quantizer's reader of calibration data."""

    def __init__(self, samples: Iterable[Mapping[str, Array]]) -> None:
        self._samples = iter(samples)

    def get_next(self) -> Mapping[str, Array] | None:
        return next(self._samples, None)


def quantize(source: Path, target: Path, samples: Iterable[Mapping[str, Array]], **options: Any) -> Path:
    """By default in the form that the peers run fastest: QDQ, u8 activations, and i8 weights scaled by channel."""
    settings = {"activation_type": quantization.QuantType.QUInt8, "per_channel": True} | options
    quantization.quant_pre_process(source, target, skip_symbolic_shape=True)
    quantization.quantize_static(target, target, Samples(samples), **settings)
    return target
