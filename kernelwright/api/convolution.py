"""kw.conv and kw.conv_transpose."""

from typing import Any

import numpy as np

from kernelwright.api.oneshot import image_fields, run_once
from kernelwright.errors import InputError
from kernelwright.ops import Conv, ConvTranspose, Quant, fields, problem_from_dict
from kernelwright.ops.convolution import Convolution, checked_order
from kernelwright.ops.dtypes import QUANTIZED, Array, dtype_name


def conv_transpose(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    *,
    layout: str = "NCHW",
    device: str = "cpu",
    **options: Any,
) -> Array:
    """Transposed convolution, with weights (Cin, Cout/groups, kh, kw) unless `weights_order` is given.

    If x has five axes it is a batch of volumes, and the weights have (kd, kh, kw).
    Options: stride, padding, output_padding, dilation, groups, activation, precision, weights_order, and for
    8-bit data input_quant, weight_quant and output_quant. Each call packs the weights; a plan does so once.
    """
    return _convolve(ConvTranspose, x, weights, bias, layout, device, options)


def conv(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    *,
    layout: str = "NCHW",
    device: str = "cpu",
    **options: Any,
) -> Array:
    """Convolution, with weights (Cout, Cin/groups, kh, kw). Options are conv_transpose's, less output_padding."""
    return _convolve(Conv, x, weights, bias, layout, device, options)


def _convolve(
    kind: type[Convolution],
    x: Array,
    weights: Array,
    bias: Any,
    layout: str,
    device: str,
    options: dict[str, Any],
) -> Array:
    inferred = image_fields(x, layout)
    if not isinstance(weights, np.ndarray) or weights.ndim != x.ndim:
        found = f"shape {weights.shape}" if isinstance(weights, np.ndarray) else type(weights).__name__
        raise InputError(f"weights must be a NumPy array with {'four' if x.ndim == 4 else 'five'} axes, not {found}")
    names = ("weights_order", "input_quant", "weight_quant", "output_quant")
    operands = {name: options.pop(name, None) for name in names}
    order = checked_order(operands["weights_order"] or kind.weights_order)
    groups = fields.integer("groups", options.get("groups", 1))
    inferred |= {
        "out_channels": weights.shape[order.index("O")] * (groups if order == "IOHW" else 1),
        "kernel": weights.shape[order.index("H") :][: x.ndim - 2],
    }
    if inferred["dtype"] in QUANTIZED:
        dtype, quant = dtype_name(weights.dtype, "the weights' dtype"), operands["weight_quant"]
        symmetric = dtype == "i8" and not (isinstance(quant, Quant) and quant.zero_point)
        inferred |= {"weight_dtype": dtype, "weight_symmetric": symmetric}
    inferred["op"] = kind.op
    for key in options.keys() & inferred.keys():
        raise InputError(f"{kind.op} takes {key} from its arrays; leave it out")
    y: Array = run_once(problem_from_dict(options | inferred), device, x, weights=weights, bias=bias, **operands)
    return y
