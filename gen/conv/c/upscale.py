"""The Arm Compute Library's method: zeros between the samples, then a GEMM with the flipped weights.

The baseline for the other algorithms. Its scratch is a whole image, so it is offered only up to a size.
"""

import dataclasses

from kernelwright.gen.algorithm import Blueprint, Space
from kernelwright.gen.conv.c.gemm import Gemm
from kernelwright.gen.conv.geometry import Geometry, upscaled_geometry
from kernelwright.gen.kernel import Buffer, Launch, Params
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Convolution

MAX_SCRATCH = 256 << 20


def _scratch(problem: Convolution) -> Buffer:
    shape = upscaled_geometry(problem)
    return Buffer(
        "upscaled", problem.dtype, shape.batch * problem.input[1] * shape.y.inputs * shape.x.inputs, "scratch"
    )


class Upscale(Gemm):
    name = "upscale"

    def applies(self, problem: Convolution, target: Target) -> bool:
        return _scratch(problem).nbytes <= MAX_SCRATCH

    def geometry(self, problem: Convolution, fold: bool = False) -> Geometry:
        return upscaled_geometry(problem)

    def space(self, problem: Convolution, target: Target) -> Space:
        # A baseline deserves few of the tuner's trials.
        full = super().space(problem, target)
        return {
            **full,
            "tile": full["tile"][::4],
            "width": full["width"][:1],
            "split": (1,),
            "prefetch": (True,),
            "lookahead": (False,),
            "direct": (False,),
        }

    def cost(self, problem: Convolution, target: Target, params: Params) -> float:
        filling = target.rates.launch + _scratch(problem).nbytes / target.rates.unit_bandwidth
        return super().cost(problem, target, params) + filling

    def blueprint(self, problem: Convolution, target: Target, params: Params) -> Blueprint:
        gemm, scratch = super().blueprint(problem, target, params), _scratch(problem)
        rows = (
            problem.input[0]
            * upscaled_geometry(problem).y.inputs
            * (problem.input[1] if problem.layout == "NCHW" else 1)
        )
        fill = Launch("insert_zeros", ("x", *["quant"] * problem.quantized, "upscaled"), ("upscaled",), (rows,))
        return dataclasses.replace(
            gemm, template="conv/c/upscale.mako", launches=(fill, *gemm.launches), buffers=(*gemm.buffers, scratch)
        )
