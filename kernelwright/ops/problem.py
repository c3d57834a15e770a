"""What every problem has: tensors, a reference, test data and a form for files."""

import dataclasses
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from kernelwright.errors import InputError, suggestion
from kernelwright.ops import fields
from kernelwright.ops.dtypes import DTYPES, FLOATS, QUANTIZED, Array, Rng, dtype_name, random_array
from kernelwright.ops.requirements import Requirement, assume, gathering
from kernelwright.ops.sizes import Extent, Size, parsed, substituted, symbol, symbols
from kernelwright.ops.windows import LazyArray, Period, Window, WindowedReference, relative, shape_of, whole

LAYOUTS = fields.LAYOUTS
_T = TypeVar("_T")

# Kernels hold element offsets in 32-bit integers, which GPUs need to be fast. This is twice a
# 3840 × 2160 image of 128 channels, and leaves headroom for a tile that overhangs the end.
MAX_ELEMENTS = 2**31 - 2**24

OPERATORS: dict[str, type["Problem"]] = {}
FUSED: dict[str, type["Problem"]] = {}  # the twins of some of those that only models use; see fused.py
SCALED: dict[str, type["Problem"]] = {}  # their twins in quantized models; see scaled.py
_FUSED_FIELDS = ("fused", "computed_weights", "joined", "prologue", "stored_dtypes", "placements", "pooled")


class Tensor(NamedTuple):
    """One array that a kernel reads or writes. `name` is also its name in generated code."""

    name: str
    shape: tuple[Any, ...]  # of Extents
    dtype: str

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> Any:
        return self.size * DTYPES[self.dtype].itemsize


@dataclass(frozen=True, kw_only=True)
class Problem:
    """An operator with all its shapes and attributes. Frozen and hashable; `name` is only a label."""

    op: ClassVar[str]

    name: str = field(default="", compare=False)

    def __init_subclass__(cls) -> None:
        if "op" in vars(cls):
            OPERATORS[cls.op] = cls

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise InputError(f"name must be text, not {self.name!r}")
        with gathering() as requirements:
            self._validate()
            for tensor in self.inputs + self.outputs + self.constants:
                if not assume(tensor.size, "<=", MAX_ELEMENTS, "the number of elements in a tensor"):
                    raise InputError(
                        f"{self.op}: {tensor.name} of shape {tensor.shape} has {tensor.size:,} elements; "
                        f"the limit is {MAX_ELEMENTS:,}. Split the batch or the image"
                    )
        self._set(_size_requirements=tuple(requirements))

    def _validate(self) -> None:
        """Checks the fields and stores their canonical forms with `_set`."""

    def _set(self, **values: object) -> None:
        for key, value in values.items():
            object.__setattr__(self, key, value)

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """What a plan takes at each call."""
        raise NotImplementedError

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        raise NotImplementedError

    @property
    def constants(self) -> tuple[Tensor, ...]:
        """What a plan takes once, as `prepare` returns it."""
        return ()

    @property
    def flops(self) -> int:
        """Useful arithmetic in one call; 0 for an operator that moves data."""
        return 0

    @property
    def bytes_moved(self) -> int:
        """The least traffic of one call: each tensor once."""
        return sum(tensor.nbytes for tensor in self.inputs + self.outputs + self.constants)

    @property
    def tolerance(self) -> float:
        """The relative L2 error that a kernel may have; 0 demands the reference's very values."""
        return 0.0

    @property
    def needed_abilities(self) -> set[str]:
        """Only the algorithms that list these among their `abilities` get the problem."""
        return set()

    @property
    def flushes_subnormals(self) -> bool:
        """Whether its kernels take subnormal f32 numbers for zero, as these are very slow to multiply on some CPUs.

        By default, those with rounded arithmetic do. A kernel that only moves or compares data must keep every bit.
        """
        return self.flops != 0 and self.tolerance > 0

    def prepare(self, **operands: Any) -> dict[str, Array]:
        """Checks what the caller gave to `Runtime.plan` and turns it into `constants`, by name."""
        for key in operands:
            raise InputError(f"{self.op} with these fields takes no {key}")
        return {}

    def _take_constants(self, operands: dict[str, Any], tensors: Iterable[Tensor]) -> dict[str, Array]:
        """For `prepare`: removes from the operands an array for each tensor, which must have its shape."""
        taken = {}
        for name, shape, dtype in tensors:
            if np.shape(given := operands.pop(name, None)) != shape:
                raise InputError(f"this {self.op} needs {name}: an array of shape {shape}")
            taken[name] = np.ascontiguousarray(given, DTYPES[dtype].numpy)
        return taken

    def check_inputs(self, inputs: Sequence[Any]) -> None:
        """Refuses input values that can be checked cheaply on the host, such as a run-time block."""

    def sample_inputs(self, rng: Rng) -> list[Array]:
        """Random valid inputs."""
        return [sample_tensor(self, rng, tensor) for tensor in self.inputs]

    def sample_elements(self, rng: Rng, tensor: Tensor) -> Array:
        """Random valid values for the input of that name. They are independent, so the shape may be any."""
        return random_array(rng, tensor.shape, tensor.dtype)

    def sample_operands(self, rng: Rng) -> dict[str, Any]:
        """Random valid arguments for `prepare`."""
        return {}

    def reference(self, inputs: Sequence[Array], constants: Mapping[str, Array]) -> list[Array]:
        """The outputs, computed with NumPy."""
        raise NotImplementedError

    def input_windows(self, window: Window) -> list[Window]:
        """The window of each input on which that window of an output depends. By default, all of it."""
        return [whole(tensor.shape) for tensor in self.inputs]

    def windowed_reference(self, inputs: Sequence[LazyArray], constants: Mapping[str, Array]) -> WindowedReference:
        """`reference` a window at a time, for tensors too large to hold. It may read only the `input_windows`.

        By default the whole outputs are computed in memory, once.
        """
        outputs = self.reference([array.read() for array in inputs], constants)
        return lambda output, window: outputs[output][window]

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    @cached_property
    def size_symbols(self) -> dict[str, int]:
        """The typical value of each symbol in its open sizes, by name. Empty if all sizes are fixed."""
        found: dict[str, int] = {}
        waiting = list(field_values(self).values())
        while waiting:
            if isinstance(value := waiting.pop(), Size):
                found |= symbols(value)
            elif type(value) is tuple:
                waiting += value
        return dict(sorted(found.items()))

    @property
    def has_open_sizes(self) -> bool:
        return bool(self.size_symbols)

    @property
    def size_requirements(self) -> tuple[Requirement, ...]:
        """What its open sizes must meet for it to be a valid problem."""
        requirements: tuple[Requirement, ...] = vars(self)["_size_requirements"]
        return requirements

    def at_sizes(self, values: Mapping[str, Extent]) -> Self:
        """The problem with these values for its symbols."""
        return self.replace(**{name: substituted(value, values) for name, value in field_values(self).items()})

    def with_typical(self, values: Mapping[str, int]) -> Self:
        """The same open problem with other typical values."""
        return self.at_sizes({name: symbol(name, value) for name, value in values.items()})

    @cached_property
    def at_typical_sizes(self) -> Self:
        """The fixed problem that stands for it in estimates. A fixed problem stands for itself."""
        return self.at_sizes(self.size_symbols) if self.has_open_sizes else self

    def to_dict(self) -> dict[str, Any]:
        """The problem as JSON data, less its name and unset fields. `problem_from_dict` reverses it."""
        data: dict[str, Any] = json.loads(self.key)
        return data

    @cached_property
    def key(self) -> str:
        """Text that two problems share only if they are equal."""
        return json.dumps(
            {"op": self.op} | {k: v for k, v in field_values(self).items() if v is not None}, default=repr
        )

    @property
    def label(self) -> str:
        """How messages refer to the problem. It may hold a user's text."""
        return self.name or f"{self.op} {'x'.join(map(str, self.inputs[0].shape))}"


@dataclass(frozen=True, kw_only=True)
class ImageProblem(Problem):
    """An operator from one batch of images to another. `input` is (N, C, H, W) in either layout.

    If the operator `takes_volumes`, it may also be (N, C, D, H, W). The layouts keep their names: the channels come
    before the spatial axes in NCHW, and after them in NHWC.
    """

    dtypes: ClassVar[tuple[str, ...]] = (*FLOATS, *QUANTIZED, "u16", "i16", "u32", "i32")
    takes_volumes: ClassVar[bool] = False

    input: Any
    dtype: str = "f32"
    layout: str = "NCHW"

    def _validate(self) -> None:
        if not fields.is_sequence(self.input) or len(self.input) not in (4, 4 + self.takes_volumes):
            volumes = "has five (N, C, D, H, W)" if self.takes_volumes else "is not supported"
            raise InputError(
                f"input must be four sizes (N, C, H, W), not {self.input!r}; 1-D data has H = 1, and 3-D data {volumes}"
            )
        self._set(
            input=tuple(
                (fields.integer if axis == 1 else fields.extent)("each size in input", size)
                for axis, size in enumerate(self.input)
            ),
            dtype=dtype_name(self.dtype, among=dict.fromkeys(ImageProblem.dtypes + self.dtypes)),
            layout=fields.layout(self.layout),
        )
        if self.dtype not in self.dtypes:
            raise InputError(f"{self.op} does not support dtype {self.dtype}; use {', '.join(self.dtypes)}")

    @property
    def spatial_rank(self) -> int:
        """2 for images and 3 for volumes."""
        return len(self.input) - 2

    @property
    def side_names(self) -> tuple[str, ...]:
        return ("depth", "height", "width")[-self.spatial_rank :]

    @property
    def output(self) -> tuple[int, ...]:
        """The result's sizes, in the order of `input`."""
        raise NotImplementedError

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.in_layout(self.input)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.in_layout(self.output)

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (Tensor("x", self.input_shape, self.dtype),)

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return (Tensor("y", self.output_shape, self.dtype),)

    @property
    def input_layouts(self) -> tuple[str, ...]:
        """How each of `inputs` lies in memory. NCHW stands for the order that a model's file gives its axes."""
        return (self.layout,) * len(self.inputs)

    def in_layout(self, sizes: Sequence[_T]) -> tuple[_T, ...]:
        """(N, C, H, W) in the order of this problem's arrays."""
        n, c, *sides = sizes
        return (n, *sides, c) if self.layout == "NHWC" else (n, c, *sides)

    def from_layout(self, window: Window) -> Window:
        """A window of one of this problem's arrays, in the order (N, C, H, W)."""
        return (window[0], window[-1], *window[1:-1]) if self.layout == "NHWC" else window

    def to_nchw(self, array: Array) -> Array:
        return np.moveaxis(array, -1, 1) if self.layout == "NHWC" else array

    def from_nchw(self, array: Array) -> Array:
        return np.ascontiguousarray(np.moveaxis(array, 1, -1) if self.layout == "NHWC" else array)

    @property
    def periods(self) -> Sequence[Period | None]:
        """How the operator repeats along each axis of `input`, with None where it does not.

        A window of the output is then computed by the same operator on a crop of the input.
        """
        return (None,) * len(self.input)

    def _crop(self, window: Window) -> tuple[Window, Window]:
        """The crop of the input that gives a window of the output, and the larger window that it gives in all."""
        spans = [
            period.crop(wanted, size, output_size) if period else (slice(0, size), slice(0, output_size))
            for period, wanted, size, output_size in zip(
                self.periods, self.from_layout(window), self.input, self.output, strict=True
            )
        ]
        return self.in_layout([read for read, _ in spans]), self.in_layout([given for _, given in spans])

    def input_windows(self, window: Window) -> list[Window]:
        read, given = self._crop(window)
        return [read, *(given if t.shape == self.output_shape else whole(t.shape) for t in self.inputs[1:])]

    def windowed_reference(self, inputs: Sequence[LazyArray], constants: Mapping[str, Array]) -> WindowedReference:
        if not any(self.periods):
            return super().windowed_reference(inputs, constants)

        def compute(output: int, window: Window) -> Array:
            read, given = self._crop(window)
            arrays = [array[part] for array, part in zip(inputs, self.input_windows(window), strict=True)]
            result = self.replace(input=shape_of(self.from_layout(read))).reference(arrays, constants)[output]
            return result[relative(window, given)]

        return compute


def field_values(problem: Problem) -> dict[str, Any]:
    """The fields that tell problems apart, which are all but `name`."""
    return {f.name: getattr(problem, f.name) for f in dataclasses.fields(problem) if f.compare}


def operators() -> dict[str, type[Problem]]:
    """Every operator by name. OPERATORS has only those whose modules have been loaded."""
    for module in (
        "convolution",
        "pooling",
        "upsample",
        "blocks",
        "arrays",
        "attention",
        "averaging",
        "resample",
        "grid_sample",
        "roi_align",
        "reduction",
        "indexing",
        "scans",
        "resized_argmax",
        "matmul",
        "recurrent",
        "generators",
        "fused",
        "depthwise_block",
        "scaled",
    ):
        import_module(f"kernelwright.ops.{module}")
    return dict(sorted(OPERATORS.items()))


def sample_tensor(problem: Problem, rng: Rng, tensor: Tensor) -> Array:
    """Its `sample_elements` in the tensor's dtype. With ml_dtypes 0.5, bf16 times a Python float is f32."""
    return problem.sample_elements(rng, tensor).astype(DTYPES[tensor.dtype].numpy, copy=False)


def problem_from_dict(data: Mapping[str, Any]) -> Problem:
    """The problem that a workload entry or `to_dict` describes."""
    values = dict(data)
    if "op" not in values:
        for key in values:
            if key.lower() in ("op", "operator", "op_type", "type"):
                raise InputError(f"a problem has no key {key!r}; did you mean 'op'?")
        raise InputError(f"the key 'op' is missing; choose from {', '.join(operators())}")
    op = values.pop("op")
    is_fused = not values.keys().isdisjoint((*_FUSED_FIELDS, "output_dtype"))
    classes = OPERATORS if op in list(OPERATORS) and not is_fused else operators()
    cls = classes[fields.choice("op", op, list(classes))]
    if is_fused:
        cls = (SCALED if "output_dtype" in values else FUSED).get(cls.op, cls)
    known = {f.name: f for f in dataclasses.fields(cls)}
    for key in values:
        if key not in known:
            raise InputError(f"{cls.op} has no key {key!r}; {suggestion(key, known)}")
    for key, declared in known.items():
        if key not in values and declared.default is declared.default_factory is dataclasses.MISSING:
            raise InputError(f"{cls.op} needs the key {key!r}")
    if cls.__module__.startswith(__package__):  # in a user's own kernel, and in a name, text stays text
        values |= {key: parsed(value) for key, value in values.items() if key != "name"}
    return cls(**values)
