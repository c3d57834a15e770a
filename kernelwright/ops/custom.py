"""Users' own kernels, as problems."""

import dataclasses
import re
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeGuard, cast, dataclass_transform

import numpy as np

from kernelwright.errors import Error, InputError, suggestion
from kernelwright.ops import fields
from kernelwright.ops.dtypes import ALL_DTYPES, DTYPES, FLOATS, Array, Rng, dtype_name, float_tolerance, random_array
from kernelwright.ops.problem import LAYOUTS, Problem, Tensor, field_values, operators
from kernelwright.ops.source_file import SourceFile, read_source, read_user_text

_ROLES = ("input", "output", "constant", "scalar", "inout", "scratch", "local")
# The roles of what a plan takes at each call, and of the memory whose size may depend on the parameters.
CALL_ROLES, WORKSPACE_ROLES = ("scalar", "input", "inout"), ("scratch", "local")
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
# A template gets its fields and parameters by name, beside these of ours and of Mako's.
_TAKEN = {"signature", "target", "dialect", "ceil_div", "round_up"}
_TAKEN |= {"caller", "capture", "context", "local", "loop", "next", "parent", "self"}

# Members that the tuner and the runtime rely on, with names that a user might well choose.
_OURS = {"reference", "prepare", "inputs", "outputs", "constants", "key", "label", "replace", "to_dict"}
_OURS |= {"size_symbols", "has_open_sizes", "at_typical_sizes"}
# Members of Problem whose names an own kernel may use for its own purposes. None is called on it.
_FREE = {"at_sizes", "with_typical", "sample_elements", "input_windows", "windowed_reference"}


class Argument(NamedTuple):
    """A kernel's argument. An "input" comes with each call; a "constant" is given once, to `Runtime.plan`."""

    name: str
    shape: Sequence[int | str]  # the sizes of scratch and local memory may be expressions of the parameters
    dtype: str = "f32"
    role: str = "input"  # or "output", "constant", "scalar", "inout", "scratch" or "local"


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(field,))
@dataclass(frozen=True, kw_only=True)
class CustomProblem(Problem):
    """The base of a user's own kernel. A subclass's annotated attributes are the fields of its problems.

    It sets `op`, `language`, `parameters` and either `source` or `template`, and defines `arguments`, `launch` and
    `expected`. It may define `legal`, `flops`, `tolerance` and `sample_inputs`. With a `source` it may also set
    `entry`, `flags`, `restrictions`, `baseline`, `metrics` and `objective`.
    """

    # Any public name may be a user's field, so this class can gain no member. See `setting`.

    language: ClassVar[str]  # "c", "opencl" or "cuda"
    template: ClassVar[Path | str]  # a Mako file, or the text itself
    parameters: ClassVar[Mapping[str, Sequence[int | str | bool]]] = {}  # the first legal point is the default

    def __init_subclass__(cls) -> None:
        op = vars(cls).get("op")
        if op is not None:
            check_name("op", op)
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
        """In C, the number of tasks. Else (global size, local size), which rounds it up; in OpenCL that may be None."""
        raise InputError(f"{type(self).__name__} must define launch(self, p)")

    def expected(self, *arrays: Any, **named: Any) -> Any:
        """The output, or a tuple of them, from the inputs and constants in the order of `arguments`."""
        raise InputError(f"{type(self).__name__} must define expected(self, ...), its NumPy reference")

    def _validate(self) -> None:
        kind = type(self).__name__
        for needed in ("op", "language"):
            if not hasattr(self, needed):
                raise InputError(f"{kind} must set {needed}")
        if is_plain(self) and not isinstance(setting(self, "source"), Path | str):
            raise InputError(f"{kind} must set template, or source, to a Path or a text, and without an annotation")
        taken = () if is_plain(self) else _TAKEN
        if self.language not in ("c", "opencl", "cuda"):
            raise InputError(f"{kind}.language must be 'c', 'opencl' or 'cuda', not {self.language!r}")
        declared = [f for f in dataclasses.fields(self) if f.compare]
        for f in declared:
            is_member = hasattr(CustomProblem, f.name) and f.name not in _FREE
            if f.name in taken or f.name in ("op", "language", "template", "fused") or is_member:
                raise InputError(f"{kind} cannot have a field named {f.name!r}; rename it, or drop its annotation")
            self._set(**{f.name: _field_value(f.name, f.type, getattr(self, f.name))})
        for name, values in self.parameters.items():
            check_name("a parameter's name", name)
            if name in taken or name in (f.name for f in declared):
                raise InputError(f"{kind} cannot have a parameter named {name!r}: a field or a template has that name")
            if not isinstance(values, list | tuple | range) or not values or {*map(type, values)} - {int, str, bool}:
                raise InputError(f"parameter {name} must list whole numbers, texts or booleans, not {values!r}")

    @cached_property
    def _tensors(self) -> list[tuple[Tensor, str]]:
        tensors = []
        for argument in call_own(self.arguments):
            if not isinstance(argument, Argument):
                raise InputError(f"{self.op}: arguments() must list kw.Argument objects, not {argument!r}")
            check_name("an argument's name", argument.name)
            sizes = argument.shape if fields.is_sequence(argument.shape) else [argument.shape]
            role, what = fields.choice("role", argument.role, _ROLES), f"each size of {argument.name}"
            shape = tuple(
                n if isinstance(n, str) and role in WORKSPACE_ROLES else fields.integer(what, n) for n in sizes
            )
            if role == "scalar" and shape:
                raise InputError(f"{self.op}: the scalar {argument.name} must have the shape (), not {shape}")
            # Outside the kernel, a scalar is an input of one element.
            shape = (1,) if role == "scalar" else shape
            tensors.append((Tensor(argument.name, shape, dtype_name(argument.dtype, among=ALL_DTYPES)), role))
        if len({tensor.name for tensor, _ in tensors}) < len(tensors):
            raise InputError(f"{self.op}: two arguments have the same name")
        if {"output", "inout"}.isdisjoint(role for _, role in tensors):
            raise InputError(f"{self.op} needs an argument with role='output' or 'inout'")
        return tensors

    def _with_role(self, *roles: str) -> tuple[Tensor, ...]:
        return tuple(tensor for tensor, role in self._tensors if role in roles)

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self._with_role("scalar", "input")

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        """An inout array is an output that holds data before the call."""
        return self._with_role("output", "inout")

    @property
    def constants(self) -> tuple[Tensor, ...]:
        return self._with_role("constant")

    @property
    def label(self) -> str:
        first = (*self._with_role("input", "inout"), *self.outputs)[0]
        return self.name or f"{self.op} {'x'.join(map(str, first.shape))}"

    @property
    def tolerance(self) -> float:
        return max(map(_usual_tolerance, self.outputs))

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
        scalars, given = names_with_role(self, "scalar"), field_values(self)
        samples = []
        for tensor in self._with_role(*CALL_ROLES):
            if tensor.name in scalars and tensor.name in given:
                samples.append(given[tensor.name])
            elif tensor.name in scalars and DTYPES[tensor.dtype].kind in ("integer", "quantized"):
                raise InputError(
                    f"{self.op}: the scalar {tensor.name} needs a value to test with; "
                    f"give the class a field named {tensor.name}, or define sample_inputs"
                )
            else:
                samples.append(Problem.sample_elements(self, rng, tensor))
        return samples

    def sample_operands(self, rng: Rng) -> dict[str, Any]:
        return {tensor.name: random_array(rng, tensor.shape, tensor.dtype) for tensor in self.constants}

    def reference(self, inputs: Sequence[Array], constants: Mapping[str, Array]) -> list[Array]:
        """`inputs` are what a plan takes, with the inout arrays."""
        if run_baseline := vars(self).get("_run_baseline"):
            return cast(list[Array], run_baseline(inputs, constants))
        arrays = {**constants, **call_arrays(self, inputs)}
        arrays |= {name: arrays[name][0] for name in names_with_role(self, "scalar")}
        # Copies, so that a reference which works in place leaves the test data as it was.
        result = call_own(self.expected, *(arrays[t.name].copy() for t in self._with_role(*CALL_ROLES, "constant")))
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
            if is_file_name(template):
                raise InputError(f"{self.op}: a template's file must be given as a Path, as in Path({template!r})")
            return template
        return read_user_text(Path(template), f"{self.op}'s template")

    def __getstate__(self) -> dict[str, Any]:
        """A cluster's worker has no copy of the files."""
        if is_plain(self):
            return vars(self) | {"_carried_source": source_of(self)}
        return vars(self) | {"_carried_template": self._template_text()}


def is_plain(problem: Problem) -> TypeGuard[CustomProblem]:
    """Whether it is an own kernel with a `source`, which is compiled as it is."""
    return isinstance(problem, CustomProblem) and not hasattr(problem, "template")


def setting(problem: Problem, name: str, default: Any = None) -> Any:
    """One of a plain kernel's settings. In a template's class, and as a field, the name is the user's own."""
    return getattr(problem, name, default) if is_plain(problem) and name not in field_values(problem) else default


def listed_setting(problem: Problem, name: str, kinds: Any = str) -> list[Any]:
    """A setting that is a list, or one item of it."""
    value = setting(problem, name, [])
    items = list(value) if isinstance(value, list | tuple) else [value]
    for item in items:
        if not isinstance(item, kinds):
            raise InputError(f"{problem.op}'s {name} must be text or a list of texts, not {item!r}")
    return items


def is_file_name(text: str) -> bool:
    return re.fullmatch(r"[^\n;{]+\.\w+", text) is not None


def source_of(problem: CustomProblem) -> SourceFile:
    """Read anew each time, so that an edit takes effect in a running notebook too."""
    if carried := vars(problem).get("_carried_source"):
        return cast(SourceFile, carried)
    source = setting(problem, "source")
    source = Path(source) if isinstance(source, str) and is_file_name(source) else source
    return read_source(problem.op, source, listed_setting(problem, "flags"))


def names_with_role(problem: Problem, *roles: str) -> tuple[str, ...]:
    """Of an own kernel's arguments. A built-in problem has none."""
    return tuple(tensor.name for tensor in problem._with_role(*roles)) if isinstance(problem, CustomProblem) else ()


def call_arrays(problem: CustomProblem, values: Sequence[Any]) -> dict[str, Any]:
    """What a plan takes, by name, with each scalar as an array of one element."""
    names, scalars = problem._with_role(*CALL_ROLES), problem._with_role("scalar")
    if len(values) != len(names):
        listed = ", ".join(tensor.name for tensor in names)
        raise InputError(f"this plan takes the inputs ({listed}), but was given {len(values)}")
    return {t.name: _scalar(t, value) if t in scalars else value for t, value in zip(names, values, strict=True)}


def _scalar(tensor: Tensor, value: Any) -> Array:
    dtype, what = DTYPES[tensor.dtype], f"the {tensor.dtype} scalar {tensor.name}"
    value = value.item() if isinstance(value, np.ndarray | np.generic) and value.size == 1 else value
    if dtype.kind == "bool":
        value = fields.flag(what, value)
    elif not dtype.is_float:
        value = fields.integer(what, value, *dtype.limits)
    elif not isinstance(value, float):
        value = fields.number(what, value)
    return np.array([value], dtype.numpy)


def sampled_arrays(problem: CustomProblem, rng: Rng) -> dict[str, Array]:
    """The result of `sample_inputs`, as `call_arrays` gives it."""
    samples, tensors = list(call_own(problem.sample_inputs, rng)), problem._with_role(*CALL_ROLES)
    if len(samples) != len(tensors):
        names = ", ".join(tensor.name for tensor in tensors)
        raise InputError(f"{problem.op}: sample_inputs() must give ({names}), but gives {len(samples)} values")
    arrays = call_arrays(problem, samples)
    for name, shape, dtype in tensors if is_plain(problem) else ():
        array = np.asarray(arrays[name], order="C")
        if (array.shape, array.dtype) != (shape, DTYPES[dtype].numpy):
            raise InputError(
                f"{problem.op}: the test data for {name} has the shape {array.shape} and the dtype {array.dtype}, "
                f"but the argument has {shape} and {DTYPES[dtype].numpy}"
            )
        arrays[name] = array
    return arrays


def needs_baseline(problem: Problem) -> TypeGuard[CustomProblem]:
    """Whether one of its own variants is its reference."""
    return is_plain(problem) and type(problem).expected is CustomProblem.expected


def _usual_tolerance(output: Tensor) -> float:
    return float_tolerance(output.dtype, roundings=2) if output.dtype in FLOATS else DTYPES[output.dtype].precision


def tolerances(problem: Problem) -> list[float]:
    """One for each output. An own kernel's `tolerance` may be a dict, by the outputs' names."""
    given: Any = problem.tolerance
    if is_plain(problem) and type(problem).tolerance is CustomProblem.tolerance:
        given = {}
    if not isinstance(given, Mapping):
        # In a plain kernel, one number is for the floats. A count that is off by one is wrong.
        given = {t.name: given for t in problem.outputs if DTYPES[t.dtype].is_float or not is_plain(problem)}
    names = [tensor.name for tensor in problem.outputs]
    for name, value in given.items():
        if name not in names:
            raise InputError(f"{problem.op}'s tolerance names {name!r}, which is no output; {suggestion(name, names)}")
        if fields.number(f"{problem.op}'s tolerance", value) < 0:
            raise InputError(f"{problem.op}'s tolerance must be at least 0, not {value}")
    return [given.get(tensor.name, _usual_tolerance(tensor)) for tensor in problem.outputs]


def call_own(method: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a user's method, and names the line at which it fails."""
    try:
        return method(*arguments)
    except (Error, MemoryError):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        place = f" at {frames[0].filename}, line {frames[0].lineno}" if frames else ""
        raise InputError(
            f"{getattr(method, '__qualname__', method)} failed{place}: {type(error).__name__}: {error}"
        ) from error


def check_name(what: str, name: object) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InputError(f"{what} must be letters, digits and underscores, starting with a letter, not {name!r}")


def _field_value(name: str, annotation: Any, value: Any) -> Any:
    """The value in the one form that it has after a trip through a table."""
    kind = annotation if isinstance(annotation, str) else getattr(annotation, "__name__", "")
    if name == "dtype":
        return dtype_name(value, among=ALL_DTYPES)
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
