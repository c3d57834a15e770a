"""A layer on a device: a program for each range of its sizes, and one copy of its packed weights."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kernelwright.backends.device import Device, DeviceArray, Program
from kernelwright.ops import Problem
from kernelwright.ops.dtypes import Array
from kernelwright.ops.sizes import Extent, typical
from kernelwright.tuned.layers import elements
from kernelwright.tuned.lookup import Choice

# A further variant may hold this share of the weights' bytes, or a page, for itself: a bias in another form, say.
_OWN_SHARE, OWN_BYTES = 1 / 8, 4096


class Built(NamedTuple):
    start: int  # of its range, as in SizeRange
    program: Program
    choice: Choice


class Port(NamedTuple):
    number: int  # among the caller's inputs and then outputs


class InArena(NamedTuple):
    block: int


class Layer(NamedTuple):
    problem: Problem
    variants: Sequence[Built]  # by their starts. The first also serves all below its own
    packed: Sequence[Mapping[str, DeviceArray]]  # for each variant
    places: Sequence[Port | InArena | DeviceArray]  # of its inputs and then its outputs
    when: Extent = 1  # or 0, at the sizes where its outputs are empty and it does not run

    @classmethod
    def pack(
        cls,
        problem: Problem,
        variants: Sequence[Built],
        constants: Mapping[str, Array],
        places: Sequence[Port | InArena | DeviceArray],
    ) -> "Layer":
        """Packs the weights for the variant of the typical size. Another variant stays only if it can share them."""
        if len(variants) == 1:
            return cls(problem, variants, [variants[0].program.pack(constants)], places)
        main = [variant for variant in variants if variant.start <= typical(elements(problem))][-1]
        shared = main.program.pack(constants, zeroed=True)
        kept = []
        for variant in variants:
            if variant is main:
                kept.append((variant, shared))
            elif (arrays := _sharing(variant.program, constants, list(shared.values()))) is not None:
                kept.append((variant, arrays))
        return cls(problem, [variant for variant, _ in kept], [arrays for _, arrays in kept], places)


def _sharing(
    program: Program, constants: Mapping[str, Array], shared: Sequence[DeviceArray]
) -> dict[str, DeviceArray] | None:
    """The program's packed arrays, with `shared` ones in place of their equals; or None if too much is left over."""
    arrays, own_bytes = program.pack(constants, zeroed=True), 0
    for name, array in arrays.items():
        arrays[name] = next((other for other in shared if _same_bytes(program.device, array, other)), array)
        own_bytes += array.nbytes if arrays[name] is array else 0
    return arrays if own_bytes <= max(OWN_BYTES, _OWN_SHARE * sum(array.nbytes for array in shared)) else None


def _same_bytes(device: Device, a: DeviceArray, b: DeviceArray) -> bool:
    return bool(a.nbytes == b.nbytes) and device.to_host(a).tobytes() == device.to_host(b).tobytes()
