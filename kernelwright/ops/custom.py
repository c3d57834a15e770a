"""Users' own kernels, as problems."""

import dataclasses
import re
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, dataclass_transform

import numpy as np

from kernelwright.errors import Error, InputError
from kernelwright.ops import fields
from kernelwright.ops.dtypes import DTYPES, FLOATS, Array, Rng, dtype_name, float_tolerance, random_array
from kernelwright.ops.problem import LAYOUTS, Problem, Tensor, operators

_ROLES = ("input", "output", "constant")
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
# A template gets its fields and parameters by name, beside these of ours and of Mako's.
_TAKEN = {"signature", "target", "dialect", "ceil_div", "round_up"}
_TAKEN |= {"caller", "capture", "context", "local", "loop", "next", "parent", "self"}

# Members that the tuner and the runtime rely on, with names that a user might well choose.
_OURS = {"reference", "prepare", "inputs", "outputs", "constants", "key", "label", "replace", "to_dict"}
_OURS |= {"size_symbols", "has_open_sizes", "at_typical_sizes"}
# Members of Problem whose names an own kernel may use for its own purposes. The first two are called only for open
# sizes, which it never has, and the others through `built_in_class`.
_FREE = {"at_sizes", "with_typical", "sample_elements", "input_windows", "windowed_reference"}


class Argument(NamedTuple):
    """An array of a user's kernel. An "input" comes with each call; a "constant" is given once, to `Runtime.plan`."""

    name: str
    shape: Sequence[int]
    dtype: str = "f32"
    role: str = "input"  # or "output", or "constant"


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(field,))
@dataclass(frozen=True, kw_only=True)
class CustomProblem(Problem):
    """The base of a user's own kernel. A subclass's annotated attributes are the fields of its problems.

    It sets `op`, `language`, `template` and `parameters`, and defines `arguments`, `launch` and `expected`.
    It may define `legal`, `flops`, `tolerance` and `sample_inputs`.
    """

    language: ClassVar[str]  # "c" or "opencl"
    template: ClassVar[Path | str]  # a Mako file, or the text itself
    parameters: ClassVar[Mapping[str, Sequence[int | str | bool]]] = {}  # the first legal point is the default

    def __init_subclass__(cls) -> None:
        op = vars(cls).get("op")
        if op is not None:
            _check_name("op", op)
            if not issubclass(operators().get(op.lower(), CustomProblem), CustomProblem):
                raise InputError(f"op {op!r} is a built-in operator; give {cls.__name__} another")
        if taken := sorted(_OURS & vars(cls).keys()):
            raise InputError(
                f"{cls.__name__} cannot define {taken[0]!r}, which kernelwright uses; a kernel's own methods "
                "are arguments, launch, expected, legal and sample_inputs"
            )
        super().__init_subclass__()
        dataclass(frozen=True, kw_only=True)(cls)

    def arguments(self) -> Sequence[Argument]:
        """The kernel's arrays, in the order of its signature."""
        raise InputError(f"{type(self).__name__} must define arguments(self)")

    def legal(self, p: Any) -> bool:
        """Whether the parameters, which are the attributes of `p`, go together."""
        return True

    def launch(self, p: Any) -> Any:
        """In C, the number of tasks. In OpenCL, (global size, local size or None); the first is rounded up."""
        raise InputError(f"{type(self).__name__} must define launch(self, p)")

    def expected(self, *arrays: Any, **named: Any) -> Any:
        """The output, or a tuple of them, from the inputs and constants in the order of `arguments`."""
        raise InputError(f"{type(self).__name__} must define expected(self, ...), its NumPy reference")

    def _validate(self) -> None:
        kind = type(self).__name__
        for setting in ("op", "language", "template"):
            if not hasattr(self, setting):
                raise InputError(f"{kind} must set {setting}")
        if self.language not in ("c", "opencl"):
            raise InputError(f"{kind}.language must be 'c' or 'opencl', not {self.language!r}")
        declared = [f for f in dataclasses.fields(self) if f.compare]
        for f in declared:
            is_member = hasattr(CustomProblem, f.name) and f.name not in _FREE
            if f.name in _TAKEN or f.name in ("op", "language", "template", "fused") or is_member:
                raise InputError(f"{kind} cannot have a field named {f.name!r}; rename it, or drop its annotation")
            self._set(**{f.name: _field_value(f.name, f.type, getattr(self, f.name))})
        for name, values in self.parameters.items():
            _check_name("a parameter's name", name)
            if name in _TAKEN or name in (f.name for f in declared):
                raise InputError(f"{kind} cannot have a parameter named {name!r}, as templates have that name")
            if not isinstance(values, list | tuple | range) or not values or {*map(type, values)} - {int, str, bool}:
                raise InputError(f"parameter {name} must list whole numbers, texts or booleans, not {values!r}")

    @cached_property
    def _tensors(self) -> list[tuple[Tensor, str]]:
        tensors = []
        for argument in call_own(self.arguments):
            if not isinstance(argument, Argument):
                raise InputError(f"{self.op}: arguments() must list kw.Argument objects, not {argument!r}")
            _check_name("an argument's name", argument.name)
            sizes = argument.shape if fields.is_sequence(argument.shape) else [argument.shape]
            shape = tuple(fields.integer(f"each size of {argument.name}", size) for size in sizes)
            role = fields.choice("role", argument.role, _ROLES)
            tensors.append((Tensor(argument.name, shape, dtype_name(argument.dtype)), role))
        if len({tensor.name for tensor, _ in tensors}) < len(tensors):
            raise InputError(f"{self.op}: two arguments have the same name")
        if not {"input", "output"} <= {role for _, role in tensors}:
            raise InputError(f"{self.op} needs at least one input, and one argument with role='output'")
        return tensors

    def _with_role(self, *roles: str) -> tuple[Tensor, ...]:
        return tuple(tensor for tensor, role in self._tensors if role in roles)

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self._with_role("input")

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return self._with_role("output")

    @property
    def constants(self) -> tuple[Tensor, ...]:
        return self._with_role("constant")

    @property
    def tolerance(self) -> float:
        return max((float_tolerance(t.dtype, roundings=2) for t in self.outputs if t.dtype in FLOATS), default=0.0)

    @property
    def flushes_subnormals(self) -> bool:
        return False  # only the user knows what their kernel needs

    def prepare(self, **operands: Any) -> dict[str, Array]:
        constants = {}
        for name, shape, dtype in self.constants:
            array = operands.pop(name, None)
            if not isinstance(array, np.ndarray) or (array.shape, array.dtype) != (shape, DTYPES[dtype].numpy):
                raise InputError(f"{self.op} needs {name}=, a NumPy array of {DTYPES[dtype].numpy} and shape {shape}")
            constants[name] = np.ascontiguousarray(array)
        return constants | super().prepare(**operands)

    def sample_inputs(self, rng: Rng) -> list[Array]:
        return [Problem.sample_elements(self, rng, tensor) for tensor in self.inputs]

    def sample_operands(self, rng: Rng) -> dict[str, Any]:
        return {tensor.name: random_array(rng, tensor.shape, tensor.dtype) for tensor in self.constants}

    def reference(self, inputs: Sequence[Array], constants: Mapping[str, Array]) -> list[Array]:
        arrays = {**constants, **{tensor.name: array for tensor, array in zip(self.inputs, inputs, strict=True)}}
        # Copies, so that a reference which works in place leaves the test data as it was.
        result = call_own(self.expected, *(arrays[t.name].copy() for t in self._with_role("input", "constant")))
        results = result if isinstance(result, tuple | list) else [result]
        found, wanted = [np.shape(array) for array in results], [tensor.shape for tensor in self.outputs]
        if found != wanted:
            raise InputError(f"{self.op}: expected() gives the shapes {found}, but the outputs have {wanted}")
        return [
            np.ascontiguousarray(array, DTYPES[t.dtype].numpy) for array, t in zip(results, self.outputs, strict=True)
        ]

    def _template_text(self) -> str:
        """Read anew each time, so that an edit takes effect in a running notebook too."""
        template = vars(self).get("_carried_template", self.template)
        if isinstance(template, str):
            if re.fullmatch(r"[^\n;{]+\.\w+", template):
                raise InputError(f"{self.op}: a template's file must be given as a Path, as in Path({template!r})")
            return template
        try:
            return Path(template).read_text(encoding="utf-8-sig")
        except OSError as error:
            raise InputError(f"cannot read {self.op}'s template {template}: {error.strerror}") from error
        except UnicodeDecodeError as error:
            raise InputError(f"{self.op}'s template {template} is not UTF-8 text; save it as UTF-8") from error

    def __getstate__(self) -> dict[str, Any]:
        """A cluster's worker has no copy of the template's file."""
        return vars(self) | {"_carried_template": self._template_text()}


def built_in_class(problem: Problem) -> type[Problem]:
    """The problem's class, or for an own kernel its base. No member of a user's can hide its methods."""
    return CustomProblem if isinstance(problem, CustomProblem) else type(problem)


def call_own(method: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a user's method, and names the line at which it fails."""
    try:
        return method(*arguments)
    except (Error, MemoryError):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        place = f" at {frames[0].filename}, line {frames[0].lineno}" if frames else ""
        raise InputError(f"{method.__qualname__} failed{place}: {type(error).__name__}: {error}") from error


def _check_name(what: str, name: object) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InputError(f"{what} must be letters, digits and underscores, starting with a letter, not {name!r}")


def _field_value(name: str, annotation: Any, value: Any) -> Any:
    """The value in the one form that it has after a trip through a table."""
    kind = annotation if isinstance(annotation, str) else getattr(annotation, "__name__", "")
    if name == "dtype":
        return dtype_name(value)
    if name == "layout":
        return fields.choice(name, value, LAYOUTS)
    if kind == "int":
        return fields.integer(name, value, -(2**63), 2**63 - 1)
    if kind == "float":
        return fields.number(name, value)
    if kind == "bool":
        return fields.flag(name, value)
    if fields.is_sequence(value) and kind != "str":
        return tuple(_field_value(f"each item of {name}", "", item) for item in value)
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, str if kind == "str" else str | int | float | None):
        raise InputError(f"{name} must be {'text' if kind == 'str' else 'a number, text or a list'}, not {value!r}")
    return value
