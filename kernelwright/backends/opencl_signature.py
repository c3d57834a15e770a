"""Comparing the arguments that a user declared with the signature that the driver found in their kernel."""

from typing import Any

from kernelwright.backends.opencl_devices import cl
from kernelwright.errors import BuildError
from kernelwright.gen.kernel import Kernel, Launch

# The dtypes that each of OpenCL's types can hold. Drivers give a typedef's own name, which is not checked.
_DTYPES = {
    "float": ("f32",),
    "double": ("f64",),
    "half": ("f16",),
    "char": ("i8", "u8", "bool"),
    "short": ("i16", "u16", "f16", "bf16"),
    "int": ("i32", "u32"),
    "long": ("i64", "u64"),
}
_SPACES = {"GLOBAL": "an array", "CONSTANT": "an array", "LOCAL": "local memory", "PRIVATE": "a scalar"}


def check_signature(function: Any, launch: Launch, kernel: Kernel) -> None:
    if function.num_args != len(launch.args):
        raise BuildError(
            f"{launch.function} takes {function.num_args} arguments, but {len(launch.args)} are declared for it "
            f"({', '.join(launch.args)}); list the kernel's own, in their order"
        )
    buffers, info = {buffer.name: buffer for buffer in kernel.buffers}, cl.kernel_arg_info
    for index, (name, dtype, _, role) in enumerate(map(buffers.__getitem__, launch.args)):
        try:
            space, spelling, own_name = (
                function.get_arg_info(index, key) for key in (info.ADDRESS_QUALIFIER, info.TYPE_NAME, info.NAME)
            )
        except cl.Error:  # the driver does not tell
            return
        kind = "a scalar" if name in kernel.scalars else "local memory" if role == "local" else "an array"
        own_kind = _SPACES[cl.kernel_arg_address_qualifier.to_string(space)]
        element = spelling.removeprefix("unsigned ").removeprefix("u").rstrip("* 0123456789")
        if kind != own_kind or dtype not in _DTYPES.get(element, (dtype,)):
            raise BuildError(
                f"argument {index + 1} of {launch.function} is {own_kind}, `{spelling} {own_name}`, but {name} is "
                f"declared as {kind} of {dtype}; correct its role, its dtype or its place among the arguments"
            )
