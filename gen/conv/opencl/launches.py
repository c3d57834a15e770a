"""The launches and buffers that the OpenCL convolutions have in common."""

from collections.abc import Iterable

from kernelwright.gen.conv.opencl.gemm import Tiling
from kernelwright.gen.kernel import Buffer, Launch, round_up
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Convolution


def sum_dtype(problem: Convolution) -> str:
    return "i32" if problem.quantized else "f32"


def zero_points(problem: Convolution) -> tuple[str, ...]:
    """The constant that holds them, if the problem has any."""
    return ("quant",) if problem.quantized else ()


def flat_launch(function: str, reads: Iterable[str], output: str, items: int, target: Target) -> Launch:
    """One work item for each of `items`; the function returns at once from those beyond."""
    local = min(128, target.max_work_group)
    return Launch(function, (*reads, output), (output,), (round_up(items, local),), (local,))


def epilogue_reads(problem: Convolution) -> tuple[str, ...]:
    """What a function needs to turn sums into outputs: all but the image and the weights."""
    return tuple(tensor.name for tensor in problem.inputs + problem.constants if tensor.name not in ("x", "weights"))


def packed_weights(problem: Convolution, size: int, dtype: str | None = None) -> Buffer:
    """By default 8-bit weights are packed less their zero point, which takes 16 bits."""
    return Buffer("packed", dtype or ("i16" if problem.quantized else problem.dtype), size, "packed")


def pack_launch(problem: Convolution, target: Target, tiling: Tiling) -> Launch:
    items = tiling.gemm.products * tiling.column_tiles * tiling.columns * tiling.chunks * tiling.channels
    return flat_launch("pack_weights", ("weights", *zero_points(problem)), "packed", items, target)


def product_launches(
    problem: Convolution, target: Target, tiling: Tiling, reads: tuple[str, ...], local: tuple[int, ...]
) -> tuple[tuple[Launch, ...], tuple[Buffer, ...]]:
    """`convolve` and, where work groups share the depth, `add_slices` with the scratch between the two.

    Work groups are numbered along the first dimension alone, because some devices allow few in the others.
    """
    grid = (tiling.work_groups * local[0], *local[1:])
    finishing = epilogue_reads(problem)
    if tiling.split == 1:
        return (Launch("convolve", (*reads, *finishing, "y"), ("y",), grid, local),), ()
    gemm = tiling.gemm
    runs = gemm.products * gemm.rows * gemm.columns // gemm.store_lanes(4)
    launches = (
        Launch("convolve", (*reads, *zero_points(problem), "slices"), ("slices",), grid, local),
        flat_launch("add_slices", ("slices", *finishing), "y", runs, target),
    )
    return launches, (Buffer("slices", sum_dtype(problem), tiling.split * tiling.padded_outputs, "scratch"),)
