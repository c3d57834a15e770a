"""How C and OpenCL C spell types, numbers and the head of a launched function."""

import math
from collections.abc import Iterable

import numpy as np

from kernelwright.gen.kernel import Buffer, Launch
from kernelwright.gen.target import Target

_TYPES = {
    "f32": ("float", "float"),
    "f16": ("uint16_t", "half"),  # storage only, in both: arithmetic is in f32
    "u8": ("uint8_t", "uchar"),
    "i8": ("int8_t", "char"),
    "u16": ("uint16_t", "ushort"),
    "i16": ("int16_t", "short"),
    "u32": ("uint32_t", "uint"),
    "i32": ("int32_t", "int"),
}

# A compiler folds a plain `x += n` into every later address. On an H100 that made some kernels a quarter slower.
_ADVANCE = "#define ADVANCE(p, type, bytes) p = (__global type *)((__global const char *)p + bytes)\n"
_ADVANCE_IN_PTX = """#ifndef PTX_PROVIDED
#define ADVANCE(p, type, bytes) __asm__("add.u64 %0, %0, %1;" : "+l"(p) : "l"(bytes))
#endif
"""


class Dialect:
    """Every template has one, as `dialect`."""

    def __init__(self, target: Target, buffers: Iterable[Buffer], launches: Iterable[Launch]) -> None:
        self.opencl = target.language == "opencl"
        self.buffers = {buffer.name: buffer for buffer in buffers}
        self.launches = {launch.function: launch for launch in launches}
        # What `begin` needs above the template's text.
        placed = any(launch.offsets for launch in self.launches.values())
        self.prelude = (_ADVANCE_IN_PTX if target.has("sm_80") else _ADVANCE) if placed else ""

    def type(self, dtype: str) -> str:
        return _TYPES[dtype][self.opencl]

    def number(self, value: float) -> str:
        """A float32 literal."""
        if math.isinf(value):
            return ("-" if value < 0 else "") + ("INFINITY" if self.opencl else "__builtin_inff()")
        return f"{np.float32(value)!s}f"

    def parameters(self, names: Iterable[str], writes: Iterable[str] = ()) -> list[str]:
        """Declarations of the named buffers."""
        space = "__global " if self.opencl else ""
        return [f"{space}{self._pointee(name, writes)} *restrict {name}" for name in names]

    def _pointee(self, name: str, writes: Iterable[str]) -> str:
        return f"{'' if name in writes else 'const '}{self.type(self.buffers[name].dtype)}"

    def signature(self, function: str) -> str:
        """The head of a launched function. In C its last parameter is `task`."""
        launch = self.launches[function]
        parameters = self.parameters(launch.args, launch.writes) + [f"ulong {name}_at" for name in launch.offsets]
        if not self.opencl:
            head, parameters = "static void", [*parameters, "ptrdiff_t task"]
        elif launch.local:
            sizes = ", ".join(map(str, (*launch.local, 1, 1)[:3]))
            head = f"__kernel __attribute__((reqd_work_group_size({sizes})))\nvoid"
        else:
            head = "__kernel void"
        return f"{head} {function}(\n    " + ",\n    ".join(parameters) + ")"

    def begin(self, function: str) -> str:
        """The head and the opening brace, after which each buffer's name points at its data."""
        launch, lines = self.launches[function], [f"{self.signature(function)} {{"]
        for name in launch.offsets:
            lines.append(f"    ADVANCE({name}, {self._pointee(name, launch.writes)}, {name}_at);")
        return "\n".join(lines)
