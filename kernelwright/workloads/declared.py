"""Plain kernels that are declared as data, with no class: by a workload's [[kernel]] table, or by `kw.tune_kernel`.

A declaration becomes a subclass of CustomProblem. Its fields are the scalars and the `sizes`, which shapes and
launches may use in expressions.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernelwright.errors import InputError, suggestion
from kernelwright.gen.dialects import DIALECTS
from kernelwright.ops import Argument, CustomProblem, fields
from kernelwright.ops.arithmetic import whole_size
from kernelwright.ops.custom import CALL_ROLES, WORKSPACE_ROLES, call_own, check_name, is_file_name
from kernelwright.ops.dtypes import ALL_DTYPES, Array, Rng, dtype_name, random_array
from kernelwright.ops.problem import field_values, operators

_SETTINGS = ("entry", "flags", "restrictions", "baseline", "tolerance", "metrics", "objective")
KEYS = ("op", "language", "source", "arguments", "parameters", "sizes", "launch", "expected", "flops", *_SETTINGS)
_ARGUMENT_KEYS = ("shape", "dtype", "role", "value", "range")


class _Declared(NamedTuple):
    argument: Argument  # whose shape may hold expressions
    value: Any  # its test data, or None for random
    limits: Sequence[Any] | None  # of the random data


def kernel_class(table: Mapping[str, Any], folder: Path) -> type[CustomProblem]:
    """Files are named from `folder`. A key whose value is None counts as missing."""
    table = _with_keys("a kernel", table, KEYS, ("source", "arguments"))
    source, data_files = table["source"], list[Path]()
    if isinstance(source, os.PathLike) or (isinstance(source, str) and is_file_name(source)):
        source = _path(folder, source)
    elif not isinstance(source, str):
        raise InputError(f"source must name a file, not {source!r}")

    def loaded(value: Any) -> Any:
        if not isinstance(value, str | os.PathLike):
            return value
        data_files.append(path := _path(folder, value))
        try:
            with path.open("rb") as file:
                return np.lib.format.read_array(file, allow_pickle=False)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {path} as a .npy file: {getattr(error, 'strerror', error)}") from error

    declared = [_declared(name, given, loaded) for name, given in _mapping("arguments", table["arguments"]).items()]
    values = {d.argument.name: d.value for d in declared if d.argument.role == "scalar"}
    for name, size in _mapping("sizes", table.get("sizes", {})).items():
        values[name] = fields.integer(f"the size {name}", size, 0, 2**63 - 1)
    # Two declarations with one name must not share a table's entry.
    values["declaration"] = (source.name if isinstance(source, Path) else "") + _summary(declared)
    for name in values:
        check_name("a size's name", name)
        if name != "declaration" and (hasattr(CustomProblem, name) or name in KEYS):
            raise InputError(f"a scalar or a size cannot be named {name!r}; the name need not be the one in the source")
    members = {key: table[key] for key in _SETTINGS if key in table} | values | _methods(declared)
    members |= {
        "__annotations__": {name: _field_type(value) for name, value in values.items()},
        "__module__": __name__,
        "op": table.get("op") or _op(table),
        "language": _language(table, source),
        "source": source,
        "parameters": _parameters(table),
        "_data_files": data_files,
    }
    if "launch" in table:
        members["launch"] = _launch(table["launch"], members["language"], [*members["parameters"], *values])
    elif DIALECTS[members["language"]].work_groups:
        raise InputError("""an OpenCL or CUDA kernel needs the key 'launch', as in {global = "n", local = "GROUP"}""")
    if callable(expected := table.get("expected")):
        members["expected"] = lambda self, *arrays: call_own(expected, *arrays)
    elif expected is not None:
        outputs = [loaded(output) for output in (expected if isinstance(expected, list | tuple) else [expected])]
        members["expected"] = lambda self, *arrays: outputs
    if "flops" in table:
        members["flops"] = property(
            lambda self: fields.integer("flops", _size(self, table["flops"], "flops"), 0, 2**63)
        )
    return type(str(members["op"]), (CustomProblem,), members)


def _mapping(what: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{what} must be a dict, or in TOML a table, not {type(value).__name__}")
    return dict(value)


def _with_keys(what: str, value: Any, known: Sequence[str], needed: Sequence[str] = ()) -> dict[str, Any]:
    table = {key: item for key, item in _mapping(what, value).items() if item is not None}
    for key in table:
        if key not in known:
            raise InputError(f"{what} has no key {key!r}; {suggestion(key, known)}")
    for key in needed:
        if key not in table:
            raise InputError(f"{what} needs the key {key!r}")
    return table


def _path(folder: Path, name: Any) -> Path:
    return Path(os.path.abspath(folder / os.path.expanduser(name)))


def _listed(value: Any) -> list[Any]:
    return list(value) if fields.is_sequence(value) or isinstance(value, range) else [value]


def _field_type(value: Any) -> str:
    return next((kind.__name__ for kind in (bool, int, float, str) if isinstance(value, kind)), "")


def _op(table: Mapping[str, Any]) -> str:
    """By default its first function's name, which a built-in operator may have too."""
    entries = _listed(table.get("entry", []))
    if not entries:
        raise InputError("a kernel needs the key 'entry', the name of its function")
    name = str(entries[0]).partition("(")[0].strip()
    is_free = issubclass(operators().get(name.lower(), CustomProblem), CustomProblem) and name[:1] != "_"
    return name if is_free else f"own_{name}"


def _language(table: Mapping[str, Any], source: Path | str) -> str:
    by_suffix = {dialect.extension: name for name, dialect in DIALECTS.items()}
    language = table.get("language") or by_suffix.get(source.suffix.lower() if isinstance(source, Path) else "")
    if language is None:
        raise InputError(f"give the kernel's language, or a source whose name ends in {' or '.join(by_suffix)}")
    return fields.choice("language", language, list(DIALECTS))


def _parameters(table: Mapping[str, Any]) -> dict[str, list[Any]]:
    return {
        name: [value.item() if isinstance(value, np.generic) else value for value in _listed(values)]
        for name, values in _mapping("parameters", table.get("parameters", {})).items()
    }


def _declared(name: str, given: Any, loaded: Callable[[Any], Any]) -> _Declared:
    """A number is a scalar and an array an input. A dict has the argument's keys."""
    keys = _with_keys(f"the argument {name}", given if isinstance(given, Mapping) else {"value": given}, _ARGUMENT_KEYS)
    value, limits = loaded(keys.get("value")), keys.get("range")
    if not isinstance(value, np.ndarray | np.generic | int | float | None):
        raise InputError(f"the value of {name} must be a number or a NumPy array, not {type(value).__name__}")
    if value is None and ("shape" not in keys or keys.get("role") == "scalar"):
        raise InputError(f"the argument {name} needs a shape or, if it is a scalar, a value")
    usual = getattr(value, "dtype", "bool" if isinstance(value, bool) else "i32" if isinstance(value, int) else "f32")
    dtype = dtype_name(keys.get("dtype", usual), f"{name}'s dtype", ALL_DTYPES)
    is_number = value is not None and not np.ndim(value)
    if is_number:
        value = np.asarray(value).item()
        value = float(value) if ALL_DTYPES[dtype].is_float else value
    shape = _listed(keys.get("shape", np.shape(value)))
    role = str(keys.get("role", "input" if shape or not is_number else "scalar")).strip().lower()
    if limits is not None and not (fields.is_sequence(limits) and len(limits) == 2):
        raise InputError(f"the range of {name} must be [low, high], not {limits!r}")
    return _Declared(Argument(name, shape, dtype, role), value, limits)


def _summary(declared: Sequence[_Declared]) -> str:
    forms = (f"{dtype}[{','.join(map(str, shape))}]" if shape else dtype for (_, shape, dtype, _), _, _ in declared)
    return f"({', '.join(forms)})"


def _size(problem: CustomProblem, value: Any, what: str) -> Any:
    given = field_values(problem)
    return whole_size(value, what, given, given)


def _methods(declared: Sequence[_Declared]) -> dict[str, Any]:
    def arguments(self: CustomProblem) -> list[Argument]:
        return [
            argument._replace(shape=[_size(self, size, f"the size of {argument.name}") for size in argument.shape])
            if argument.role not in WORKSPACE_ROLES
            else argument
            for argument, _, _ in declared
        ]

    def samples(self: CustomProblem, rng: Rng, roles: Sequence[str]) -> Iterator[tuple[str, Any]]:
        for ((name, shape, dtype), role), (_, value, limits) in zip(self._tensors, declared, strict=True):
            if role == "scalar" and role in roles:
                yield name, getattr(self, name)
            elif role in roles and value is not None:
                yield name, value if np.ndim(value) else np.full(shape, value, ALL_DTYPES[dtype].numpy)
            elif role in roles and limits:
                yield (
                    name,
                    _within([_size(self, limit, f"the range of {name}") for limit in limits], rng, name, shape, dtype),
                )
            elif role in roles:
                yield name, random_array(rng, shape, dtype)

    def sample_inputs(self: CustomProblem, rng: Rng) -> list[Any]:
        return [value for _, value in samples(self, rng, CALL_ROLES)]

    def sample_operands(self: CustomProblem, rng: Rng) -> dict[str, Any]:
        return dict(samples(self, rng, ["constant"]))

    # With the base class's own random data, an export stores only seeds.
    if all(d.argument.role == "scalar" or (d.value is None and d.limits is None) for d in declared):
        return {"arguments": arguments}
    return {"arguments": arguments, "sample_inputs": sample_inputs, "sample_operands": sample_operands}


def _within(limits: Sequence[Any], rng: Rng, name: str, shape: tuple[int, ...], dtype: str) -> Array:
    element = ALL_DTYPES[dtype]
    try:
        if element.is_float:
            return rng.uniform(limits[0], limits[1], shape).astype(element.numpy)
        return rng.integers(limits[0], limits[1], shape, element.numpy)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"the range of {name} must rise and fit in {dtype}, not {list(limits)}") from error


def _launch(given: Any, language: str, known: Sequence[str]) -> Callable[[CustomProblem, Any], Any]:
    """From a function of `p`, or from a table of expressions for each launch."""
    if callable(given):
        return lambda self, p: call_own(given, p)
    keys = ("global", "local") if DIALECTS[language].work_groups else ("tasks",)
    tables = [_with_keys("a launch", table, keys, keys[:1]) for table in _listed(given)]

    def sizes(table: Mapping[str, Any], p: Any) -> Any:
        found = {
            key: [whole_size(n, f"the launch's {key}", p._values, known) for n in _listed(table[key])] for key in table
        }
        if "global" in found:
            return found["global"], found.get("local")
        if len(found["tasks"]) != 1:
            raise InputError(f"a launch's tasks must be one number, such as 'rows * columns', not {table['tasks']!r}")
        return found["tasks"][0]

    return lambda self, p: [sizes(table, p) for table in tables]
