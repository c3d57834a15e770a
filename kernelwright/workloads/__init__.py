"""Reading workloads: TOML files, ONNX models, generated folders and the built-in ones in this folder."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernelwright.errors import InputError, suggestion
from kernelwright.ops import fields
from kernelwright.ops.dtypes import dtype_name
from kernelwright.ops.problem import LAYOUTS
from kernelwright.workloads.toml_file import read_toml
from kernelwright.workloads.workload import Workload

__all__ = ["BUILT_IN", "Workload", "read_workload"]

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}


def read_workload(
    source: str | os.PathLike[str],
    *,
    layout: str | None = None,
    dtype: Any = None,
    only: Sequence[str] = (),
    shapes: Mapping[str, tuple[int | None, ...]] | None = None,
    fallback: str | None = None,
) -> Workload:
    """`layout` (NCHW, NHWC or "both") and `dtype` replace the source's own; `shapes` and `fallback` are a model's.

    For a model, `dtype` may also be its Precisions.
    """
    layout = None if layout is None else fields.choice("layout", layout, (*LAYOUTS, "both"))
    layouts = LAYOUTS if layout == "both" else (layout,) if layout else ()
    dtype = dtype_name(dtype) if isinstance(dtype, str) else dtype
    path = _locate(os.fspath(source))
    if path.suffix.lower() == ".onnx" and not path.is_dir():
        from kernelwright.model.workload import read_model

        if fallback is not None and (parts := _parts_of_ours(path, shapes, dtype, fallback)):
            problems = [problem for part in parts for one in layouts or LAYOUTS for problem in part.problems(one)]
            return Workload(path.name, problems, layouts=layouts or LAYOUTS, parts=parts).only(only)
        model = read_model(path, shapes, dtype, partial=True)
        problems = [problem for one in layouts or LAYOUTS for problem in model.problems(one)]
        notices = [f"left out: {text}" for text in model.skipped]
        return Workload(model.name, problems, notices, model=model, layouts=layouts or LAYOUTS).only(only)
    if fallback is not None:
        raise InputError(f"--fallback is for ONNX models, and {source} is none")
    if shapes:
        raise InputError(f"--shape is for ONNX models; the problems in {source} have their own `input`")
    if path.is_dir() or path.name == "manifest.json":
        from kernelwright.workloads.generated import read_generated

        return read_generated(path if path.is_dir() else path.parent).only(only).recast(layouts, dtype)
    return read_toml(path).only(only).recast(layouts, dtype)


def _parts_of_ours(path: Path, shapes: Any, dtype: Any, fallback: str) -> list[Any]:
    """As a load with that fallback cuts the model. There are none if it needs no cut."""
    from kernelwright.model import onnx_file
    from kernelwright.model.fallback.cutting import cut, workload_of
    from kernelwright.model.fallback.runner import check_options
    from kernelwright.model.workload import read_model

    check_options(fallback, dtype)
    model = onnx_file.read_file(path)
    given = onnx_file.given_shapes(model.graph, shapes)
    with suppress(InputError):
        read_model(model, given, dtype).network(LAYOUTS[0])
        return []
    if parts := [workload_of(part, dtype) for part in cut(model, given, dtype) if part.is_ours]:
        return parts
    raise InputError(f"there is nothing to tune: with a fallback, ONNX Runtime runs all of {path.name}")


def _locate(source: str) -> Path:
    """A built-in name always means the built-in workload, so that a folder named demo changes nothing."""
    if source.lower() in BUILT_IN:
        return BUILT_IN[source.lower()]
    path = Path(source).expanduser()
    if not source or not path.exists():
        raise InputError(f"{source!r} is not a file, a folder or a built-in workload; {suggestion(source, BUILT_IN)}")
    return path
