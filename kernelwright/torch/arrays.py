"""A tensor's memory as a NumPy array."""

from typing import Any

import torch

from kernelwright.ops.dtypes import DTYPES, Array


def as_array(tensor: Any) -> Array:
    """It shares the memory. PyTorch knows no NumPy type for bfloat16, so such a tensor passes as its bits."""
    is_bf16 = tensor.dtype == torch.bfloat16
    array: Array = (tensor.detach().resolve_neg().view(torch.int16) if is_bf16 else tensor).numpy(force=True)
    return array.view(DTYPES["bf16"].numpy) if is_bf16 else array
