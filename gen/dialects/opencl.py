"""OpenCL C 1.2. A launch is a grid of work items, in work groups."""

from collections.abc import Iterable
from typing import ClassVar

from kernelwright.gen.dialects.base import Dialect
from kernelwright.gen.dialects.vectors import Vectors
from kernelwright.gen.expressions import Expr, Term
from kernelwright.gen.kernel import Buffer, Launch
from kernelwright.gen.target import Target

# The functions that OpenCL has not built in.
_COMPOSED = {"sigmoid": "1.0f / (1.0f + exp(-{0}))", "softplus": "fmax({0}, 0.0f) + log1p(exp(-fabs({0})))"}
# For each dtype, the functions that load and store {} lanes as floats.
_ACCESS = {"f32": ("vload{}", "vstore{}"), "f16": ("vload_half{}", "vstore_half{}_rte")}


class OpenCLVectors(Vectors):
    def __init__(self, dialect: Dialect, lanes: int) -> None:
        super().__init__(dialect, lanes)
        self.type = f"float{lanes if lanes > 1 else ''}"

    def splat(self, scalar: str) -> str:
        return f"({self.type})({scalar})"

    def element(self, buffer: str, at: Term) -> str:
        dtype = self._dtype(buffer)
        return f"{buffer}[{at}]" if dtype == "f32" else f"{_ACCESS[dtype][0].format('')}({at}, {buffer})"

    def load(self, buffer: str, at: Term, count: int | None = None, stride: int = 1) -> str:
        count = count or self.lanes
        if count == 1 or stride == 0:
            return self.splat(self.element(buffer, at))
        if stride == 1 and count == self.lanes:
            return f"{_ACCESS[self._dtype(buffer)][0].format(count)}(0, &{buffer}[{at}])"
        lanes = [self.element(buffer, Expr(at) + lane * stride) for lane in range(count)]
        return self.splat(", ".join(lanes + ["0.0f"] * (self.lanes - count)))

    def store(self, buffer: str, at: Term, value: str, count: int | None = None) -> str:
        count, dtype = count or self.lanes, self._dtype(buffer)
        function = _ACCESS[dtype][1]
        if count == self.lanes > 1:
            return f"{function.format(count)}({value}, 0, &{buffer}[{at}]);"
        statements = []
        for lane in range(count):
            scalar, place = f"{value}.s{lane:x}" if self.lanes > 1 else value, Expr(at) + lane
            plain = f"{buffer}[{place}] = {scalar};"
            statements.append(plain if dtype == "f32" else f"{function.format('')}({scalar}, {place}, {buffer});")
        return " ".join(statements)

    def pick(self, condition: str, yes: str, no: str) -> str:
        return f"{condition} ? {yes} : {no}"

    def call(self, function: str, *arguments: str) -> str:
        return (
            _COMPOSED[function].format(*arguments) if function in _COMPOSED else f"{function}({', '.join(arguments)})"
        )


class OpenCLDialect(Dialect):
    family = "opencl"
    extension = ".cl"
    unit = "dialects/opencl/unit.mako"
    vocabulary = "/dialects/opencl/floats.mako"
    work_groups = True
    grid_index = "get_global_id(0)"
    global_ = "__global "
    infinity = "INFINITY"
    types: ClassVar = {
        "f32": "float",
        "f16": "half",  # for storage only: arithmetic is in f32
        **{"u8": "uchar", "u16": "ushort", "u32": "uint"},
        **{"i8": "char", "i16": "short", "i32": "int"},
    }

    @staticmethod
    def flags(target: Target) -> tuple[str, ...]:
        return ("-cl-std=CL1.2",)

    @staticmethod
    def with_offsets(launch: Launch, buffers: Iterable[Buffer]) -> Launch:
        placed = {buffer.name for buffer in buffers if buffer.role in ("input", "output", "scratch")}
        return launch._replace(offsets=tuple(name for name in launch.args if name in placed))

    @property
    def has_offsets(self) -> bool:
        return any(launch.offsets for launch in self.launches.values())

    def vectors(self, lanes: int) -> OpenCLVectors:
        return OpenCLVectors(self, lanes)

    def signature(self, function: str) -> str:
        launch, head = self.launches[function], "__kernel void"
        parameters = self.parameters(launch.args, launch.writes) + [f"ulong {name}_at" for name in launch.offsets]
        if launch.local:
            sizes = ", ".join(map(str, (*launch.local, 1, 1)[:3]))
            head = f"__kernel __attribute__((reqd_work_group_size({sizes})))\nvoid"
        return f"{head} {function}(\n    " + ",\n    ".join(parameters) + ")"

    def begin(self, function: str) -> str:
        launch, lines = self.launches[function], [super().begin(function)]
        for name in launch.offsets:
            lines.append(f"    ADVANCE({name}, {self._pointee(name, launch.writes)}, {name}_at);")
        return "\n".join(lines)
