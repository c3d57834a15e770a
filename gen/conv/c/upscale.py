"""The textbook transposed convolution, as in the Arm Compute Library: insert zeros, then convolve.

One launch writes the input into the buffer `upscaled`, with zeros between its samples and around them. A second
runs `gemm` on that, with the flipped weights. It is the baseline for the other algorithms. Its scratch is a whole
image, so it is offered only up to a size, and with open sizes it is never the default.
"""

from kernelwright.gen.algorithm import Blueprint, Space
from kernelwright.gen.conv.c.gemm import Gemm
from kernelwright.gen.conv.geometry import Geometry, upscaled_geometry
from kernelwright.gen.kernel import Buffer, Launch, Params
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Convolution
from kernelwright.ops.sizes import typical

MAX_SCRATCH = 256 << 20


def _scratch(problem: Convolution) -> Buffer:
    shape = upscaled_geometry(problem)
    return Buffer(
        "upscaled", problem.dtype, shape.batch * problem.input[1] * shape.y.inputs * shape.x.inputs, "scratch"
    )


class Upscale(Gemm):
    name = "upscale"
    scratch_grows = True

    def applies(self, problem: Convolution, target: Target) -> bool:
        return (
            problem.spatial_rank == 2
            and not problem.assembles_input
            and typical(_scratch(problem).nbytes) <= MAX_SCRATCH
        )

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
        filling = target.rates.launch + typical(_scratch(problem).nbytes) / target.rates.unit_bandwidth
        return super().cost(problem, target, params) + filling

    def blueprint(self, problem: Convolution, target: Target, params: Params) -> Blueprint:
        gemm, scratch = super().blueprint(problem, target, params), _scratch(problem)
        planes, pixel = (problem.input[1], 1) if problem.layout == "NCHW" else (1, problem.input[1])
        rows = problem.input[0] * planes * upscaled_geometry(problem).y.inputs
        zero_point = ("quant",) if problem.quantized else ()
        fill = Launch("insert_zeros", ("x", *zero_point, "upscaled"), ("upscaled",), (rows,))
        top, left = (problem.extent[axis] - 1 - problem.pads[axis] for axis in (0, 1))
        context = {**gemm.context, "top": top, "left": left, "pixel": pixel}
        return Blueprint("conv/c/upscale.mako", context, (fill, *gemm.launches), gemm.setup, (*gemm.buffers, scratch))
