"""CUDA C, for NVRTC. It renders the OpenCL algorithms: a work item is a thread, and a work group a block."""

from collections.abc import Iterable
from typing import ClassVar, NamedTuple

from kernelwright.gen.dialects.base import Dialect
from kernelwright.gen.dialects.opencl import OpenCLDialect
from kernelwright.gen.dialects.opencl_vectors import OpenCLVectors
from kernelwright.gen.kernel import Launch
from kernelwright.gen.target import Target
from kernelwright.ops.dtypes import DTYPES

# Opens each built-in kernel, and no user's.
NAMESPACE = "namespace kernelwright {"
# What a user's own template calls the types that only the built-in kernels define.
_PLAIN_TYPES = {"char": "signed char", "half": "unsigned short"}
_PLAIN_TYPES |= {f"u{name}": f"unsigned {name}" for name in ("char", "short", "int", "long")}


class CudaVectors(OpenCLVectors):
    """The vectors are those of OpenCL, as templates/dialects/cuda defines them, but `?:` cannot take one."""

    def pick(self, condition: str, yes: str, no: str) -> str:
        return f"select<{self.type}>({no}, {yes}, {condition})" if self.lanes > 1 else super().pick(condition, yes, no)

    def truncate(self, value: str) -> str:
        return f"convert_{self.type}_sat({value})"

    def call(self, function: str, *arguments: str) -> str:
        if function == "nearest_quotient":
            return f"{function}({', '.join(arguments)})"
        return super().call(function, *arguments)


class CudaDialect(Dialect):
    family = "opencl"
    own_language = "cuda"
    extension = ".cu"
    unit = "dialects/cuda/unit.mako"
    vocabulary = OpenCLDialect.vocabulary
    plain = "dialects/cuda/plain.mako"
    plain_flags = ()
    local_role = "local"
    work_groups = needs_local_size = True
    grid_index = "thread_index()"
    global_ = ""
    unroll = "#pragma unroll"
    infinity = "__int_as_float(0x7f800000)"
    int64, uint64 = "long", "ulong"
    types: ClassVar = OpenCLDialect.types

    @staticmethod
    def flags(target: Target) -> tuple[str, ...]:
        """The templates were written for OpenCL's division and square root, which may be two units off."""
        return "--std=c++20", "--prec-div=false", "--prec-sqrt=false"

    @classmethod
    def source_flags(cls, target: Target, source: str) -> tuple[str, ...]:
        return cls.flags(target) if NAMESPACE in source else ()

    @staticmethod
    def own_limits(target: Target) -> tuple[int, int]:
        """The most that any GPU of the profile allows. The build refuses what the one at hand does not."""
        return 1024, (227 if target.has("sm_80") else 64) * 1024

    def type(self, dtype: str) -> str:
        name = super().type(dtype)
        return _PLAIN_TYPES.get(name, name) if self.own else name

    def vectors(self, lanes: int, dtype: str = "f32") -> CudaVectors:
        return CudaVectors(self, lanes, dtype)

    def multiply_high(self, a: str, b: str) -> str:
        return f"__umulhi({a}, {b})"

    @staticmethod
    def local_address(pointer: str) -> str:
        return f"(uint)__cvta_generic_to_shared({pointer})"

    def signature(self, function: str) -> str:
        launch = self.launches[function]
        parameters = self.parameters(launch.args, launch.writes)
        parameters += ["SIZES_PARAMETER"] * launch.takes_sizes + ["const int repeat"] * launch.is_repeated
        head = f'extern "C" __global__ void __launch_bounds__({launch.group_items})'
        return f"{head}\n{function}(\n    " + ",\n    ".join(parameters) + ")"

    def parameters(self, names: Iterable[str], writes: Iterable[str] = ()) -> list[str]:
        """Local memory is no parameter: it is the block's dynamic shared memory."""
        passed = (name for name in names if self.buffers[name].role != "local")
        return [parameter.replace("*restrict ", "*__restrict__ ") for parameter in super().parameters(passed, writes)]


class ParameterCheck(NamedTuple):
    """What templates/dialects/cuda/plain.mako asks of one parameter of a user's function."""

    bytes: int
    kind: int
    declared: str


def parameter_checks(dialect: Dialect, launch: Launch) -> list[ParameterCheck]:
    checks = []
    for name, dtype, _, role in map(dialect.buffers.__getitem__, launch.args):
        size, is_scalar = DTYPES[dtype].itemsize, name in dialect.scalars
        kind = size if DTYPES[dtype].is_float and size >= 4 else -size  # a 16-bit float may be held as its bits
        if role != "local":
            declared = f"{'the scalar' if is_scalar else 'the array'} {name} of {dtype}"
            checks.append(ParameterCheck(size * is_scalar, kind, declared))
    return checks
