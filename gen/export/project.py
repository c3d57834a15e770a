"""The files of an exported project.

Most are plain C from templates/export, which an export copies with its prefix in place of `kw`. What varies is a Mako
template beside them, named for the file that it gives.
"""

import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kernelwright.errors import InputError
from kernelwright.gen.export import literals, self_test
from kernelwright.gen.export.library import Library
from kernelwright.gen.export.model_part import MARK, TITLE_BYTES, ModelPart, title
from kernelwright.gen.kernel import ALIGNMENT
from kernelwright.gen.render import TEMPLATES, render_template
from kernelwright.ops.dtypes import ALL_DTYPES, DType


class _Files(NamedTuple):
    """Paths in the project."""

    copied: tuple[str, ...]
    rendered: tuple[str, ...] = ()


# The threads and the launch loop are the very files that Python's plans use.
_FROM_BACKENDS = ("src/threads.c", "src/sequence.c", "src/sequence.h")
_RUNTIME = "src/internal.h", "src/dtype.h", "src/sequence.h", "src/lookup.c", "src/operands.c", "src/memory.c"
_OPENCL = "src/opencl.c", "src/opencl_cache.c", "src/opencl_api.c", "src/opencl_api.h", "src/opencl_loader.h"
_MODEL = "src/model.h", "src/model.c", "src/model_layout.c", "src/sizes.h", "src/sizes.c", "check/model.c"
_SELF_TEST = "check/kernels.c", "check/kernel_test.h", "check/support.h", "check/arrays.h", "check/samples.h"

# An export gets a row's files if it has all the parts that the row names.
_FILES = {
    (): _Files((*_RUNTIME, *_SELF_TEST, "bench/timing.h"), ("src/config.h", "src/table.c")),
    ("cpu",): _Files(("src/cpu.c", "src/threads.c", "src/thread_pool.c", "src/sequence.c")),
    ("opencl",): _Files(_OPENCL),
    ("cuda",): _Files(("src/cuda.c", "src/cuda_plan.h", "src/cuda_api.c", "src/cuda_api.h")),
    ("model",): _Files(_MODEL, ("src/model_table.c",)),
    ("model", "cpu"): _Files(("src/model_cpu.c", "examples/model.c")),
    ("model", "opencl"): _Files(("src/model_opencl.c",)),
    ("model", "cuda"): _Files(("src/model_cuda.c",)),
}
_EXAMPLES = {"c": "examples/cpu.c", "opencl": "examples/opencl.c"}


class _DTypeRow(NamedTuple):
    """A `struct dtype`."""

    name: str
    bytes: int
    fraction_bits: int = 0
    low: str = "0"
    high: str = "0"

    @classmethod
    def of(cls, dtype: DType) -> "_DTypeRow":
        if dtype.is_float:
            return cls(dtype.name, dtype.itemsize, fraction_bits=dtype.fraction_bits)
        low, high = dtype.limits
        # C has no literal for the least int64_t.
        return cls(dtype.name, dtype.itemsize, low="INT64_MIN" if low == -(2**63) else str(low), high=f"{high}u")


class _Group(NamedTuple):
    """Kernels that are compiled alike."""

    architecture: str
    flags: tuple[str, ...]
    paths: list[str]


def checked_prefix(prefix: str) -> str:
    if not re.fullmatch("[a-z][a-z0-9]*(_[a-z0-9]+)*", prefix) or len(prefix) > 32:
        raise InputError(
            f"the prefix {prefix!r} starts C names, so it must be up to 32 lower-case letters, digits and "
            "inner underscores, with a letter first"
        )
    if prefix in ("cl", "f", "r", "w", "x"):  # cl_kernel, R_OK and the like
        raise InputError(f"the prefix {prefix!r} would give names that OpenCL or <unistd.h> has; choose another")
    return prefix


def project_files(
    library: Library, prefix: str, flags: Sequence[str], model: ModelPart | None = None
) -> dict[str, bytes]:
    """Each file's content by its path. `flags` are the C compiler's, for every file."""
    context = _context(library, checked_prefix(prefix), model)
    data = _test_data(library, model)
    digest = hashlib.sha256(b"".join(data.values())).hexdigest()[:16]
    context["test_data_title"] = data_title = f"{MARK}: self-test data {digest}\n"

    def rendered(path: str, **more: Any) -> str:
        return render_template(f"export/{path}.mako", **context, **more)

    # Users get one header, so its lists go into it.
    header = _copied("include/kw_kernels.h", prefix)
    lists = rendered("include/kw_contents.h")
    sources = {f"include/{prefix}_kernels.h": header.replace(f'#include "{prefix}_contents.h"\n', lists)}
    for parts, files in _FILES.items():
        if all(context[part] for part in parts):
            sources |= {path: _copied(path, prefix) for path in files.copied}
            sources |= {path: rendered(path) for path in files.rendered}
    for language, path in _EXAMPLES.items():
        if entry := library.first_entry(language):
            sources[path] = rendered(path, entry=entry)
    bench = "bench/model.c" if model else "bench/kernels.c"
    sources[bench] = _copied(bench, prefix)
    for unit in library.units:
        sources[unit.path] = rendered(f"kernels/{unit.kernel.language}", unit=unit)
    build = _build_context(library, list(sources), flags)
    sources |= {path: rendered(path, **build) for path in ("Makefile", "CMakeLists.txt")}

    binaries = {path: title(data_title) + content for path, content in data.items()}
    binaries |= {"model.weights": model.weights} if model else {}
    return {path: text.encode() for path, text in sources.items()} | binaries


def _copied(path: str, prefix: str) -> str:
    source = (
        TEMPLATES.with_name("backends") / Path(path).name if path in _FROM_BACKENDS else TEMPLATES / "export" / path
    )
    names = {"kw_": f"{prefix}_", "KW_": f"{prefix.upper()}_"}
    return f"/* {MARK}. */\n" + re.sub(r"\b(kw|KW)_", lambda match: names[match[0]], source.read_text(encoding="utf-8"))


def _context(library: Library, prefix: str, model: ModelPart | None) -> dict[str, Any]:
    """What every template sees."""
    kernels = [unit.kernel for unit in library.units]
    return {
        "kw": prefix,
        "KW": prefix.upper(),
        "cpu": library.has("c"),
        "opencl": library.has("opencl"),
        "cuda": library.has("cuda"),
        "model": model,
        "devices": library.devices,
        "units": library.units,
        "entries": library.entries,
        "dtypes": [_DTypeRow.of(dtype) for dtype in ALL_DTYPES.values()],
        "alignment": ALIGNMENT,
        "title_bytes": TITLE_BYTES,
        "max_buffers": 1 + max(len(kernel.buffers) for kernel in kernels),
        "max_extents": max(1, *(len(kernel.extents) for kernel in kernels)),
        "max_launches": max(len(kernel.setup + kernel.launches) for kernel in kernels),
        "text": literals.text,
        "data": literals.data,
        "braces": literals.braces,
        "flag": literals.flag,
        "real": literals.real,
    }


def _test_data(library: Library, model: ModelPart | None) -> dict[str, bytes]:
    distinct = {entry.problem: entry for entry in library.entries}
    tests = {problem: self_test.kernel_test(entry) for problem, entry in distinct.items()}
    data = {"check/kernels.bin": b"".join(tests[entry.problem] for entry in library.entries)}
    return data | ({"check/model.bin": model.test_data} if model else {})


def _build_context(library: Library, paths: Sequence[str], flags: Sequence[str]) -> dict[str, Any]:
    """What the build files list. Programs go by their paths without ".c"."""
    groups: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for unit in library.units:
        groups.setdefault((unit.architecture, unit.compiler_flags), []).append(unit.path)

    def c_files(folder: str) -> list[str]:
        return [path for path in paths if path.startswith(f"{folder}/") and path.endswith(".c")]

    return {
        "flags": flags,
        "groups": [_Group(*key, members) for key, members in groups.items()],
        "sources": c_files("src"),
        "examples": [path.removesuffix(".c") for path in c_files("examples")],
        "checks": [path.removesuffix(".c") for path in c_files("check")],
        "bench": c_files("bench")[0].removesuffix(".c"),
    }


def write_project(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replaces an earlier export in the folder, but none of the user's own files."""
    for path in files:
        if (folder / path).exists() and not _generated(folder / path):
            raise InputError(f"{folder / path} is not from an earlier export and would be lost; choose another folder")
    patterns = "kernels/*.c", "src/*.[ch]", "examples/*.c", "bench/*.[ch]", "check/*.[ch]", "check/*.bin"
    earlier = [path for pattern in patterns for path in folder.glob(pattern)]
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        # A file that stays the same keeps its time, so that make builds only what has changed.
        if not (folder / path).exists() or (folder / path).read_bytes() != content:
            (folder / path).write_bytes(content)
    for stale in earlier:
        if stale.relative_to(folder).as_posix() not in files and _generated(stale):
            stale.unlink()


def _generated(path: Path) -> bool:
    """An empty file counts: it is what a full disk leaves, and holds nothing to lose."""
    with path.open("rb") as file:
        start = file.read(80)
    return not start or MARK.encode() in start
