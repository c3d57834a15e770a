"""What the benchmark gives a contender, and what it gets back."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kernelwright import Quant
from kernelwright.ops.dtypes import DTYPES, Array


class Run(NamedTuple):
    """One way to compute a layer, with its weights prepared."""

    call: Callable[[], object]
    outputs: Callable[[], list[Array]]  # of the last call, as our own plan would give them; not timed
    window: Any = ...  # the index of the part of the outputs that can be compared


class Layer(NamedTuple):
    """A problem with random data and the right answer."""

    problem: Any
    inputs: list[Array]
    operands: dict[str, Any]
    expected: list[Array]

    @classmethod
    def draw(cls, problem: Any) -> "Layer":
        rng = np.random.default_rng(0)
        inputs, operands = problem.sample_inputs(rng), problem.sample_operands(rng)
        if getattr(problem, "weight_symmetric", False):
            # What every peer takes: one scale, and 7-bit weights, with which 16-bit partial sums cannot saturate.
            scale = 2 * float(np.mean(operands["weight_quant"].scale))
            operands |= {"weights": operands["weights"] // 2, "weight_quant": Quant(scale)}
        return cls(problem, inputs, operands, problem.reference(inputs, problem.prepare(**operands)))

    def in_layout(self, layout: str) -> "Layer":
        problem = self.problem.replace(layout=layout)
        if getattr(problem, "index_mode", None) == "image":  # such indices depend on the layout
            return Layer.draw(problem)

        def moved(arrays: list[Array]) -> list[Array]:
            return [problem.from_nchw(self.problem.to_nchw(a)) if a.ndim == 4 else a for a in arrays]

        return Layer(problem, moved(self.inputs), self.operands, moved(self.expected))

    def in_dtype(self, dtype: str) -> "Layer":
        """The same real numbers: f16 as f32, or 8-bit data with the other sign. `expected` stays as it is."""
        if dtype == self.problem.dtype:
            return self
        operands = dict(self.operands)
        for name, value in self.operands.items():
            if name in ("input_quant", "output_quant"):
                operands[name] = dataclasses.replace(value, zero_point=value.zero_point + _SHIFTS[dtype])
            elif dtype == "f32":
                operands[name] = value.astype(np.float32)
        inputs = [convert(self.inputs[0], dtype), *self.inputs[1:]]
        return Layer(self.problem.replace(dtype=dtype), inputs, operands, self.expected)

    @property
    def quantized(self) -> bool:
        return "output_quant" in self.operands

    @property
    def ordinary(self) -> bool:
        """Whether the peers' plain operators compute it: one of the library's, with nothing fused or unusual."""
        problem = self.problem
        return (
            hasattr(problem, "layout")
            and not getattr(problem, "activation", None)
            and getattr(problem, "index_mode", "plane") == "plane"
            and (problem.dtype in ("f32", "f16") or bool(getattr(problem, "weight_symmetric", False)))
        )


_SHIFTS = {"u8": 128, "i8": -128}


def convert(array: Array, dtype: str) -> Array:
    """Data in another dtype; between u8 and i8 the zero point moves with it."""
    if array.dtype == DTYPES[dtype].numpy:
        return array
    return (array.astype(np.int16) + _SHIFTS[dtype] if dtype in _SHIFTS else array).astype(DTYPES[dtype].numpy)


def coordinates(problem: Any) -> str:
    """An upsampling's convention by ONNX's name for it."""
    usual = "asymmetric" if problem.mode == "nearest" else "half_pixel"
    return "align_corners" if problem.align_corners else problem.coordinates or usual


def shuffle_steps(problem: Any) -> tuple[list[int], list[int], list[int]]:
    """batch_to_space or depth_to_space as a reshape, a transpose and a reshape, in the layout and before any crop."""
    (h, w), (bh, bw) = problem.input[2:], problem.block
    sizes = {"n": problem.output[0], "c": problem.output[1], "h": h, "w": w, "y": bh, "x": bw}
    source, result = problem.layout.lower(), problem.layout.lower().replace("hw", "hywx")
    if problem.op == "batch_to_space":
        source = "yx" + source
    else:
        source = source.replace("c", "cyx" if problem.order == "CRD" else "yxc")
    whole = problem.in_layout((sizes["n"], sizes["c"], h * bh, w * bw))
    return [sizes[axis] for axis in source], [source.index(axis) for axis in result], list(whole)
