"""Generated folders: sources for people to read and for `tune` to measure, with a manifest of how to run them."""

import hashlib
import json
import os
import re
import shutil
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, PositiveInt, ValidationError, model_validator

from kernelwright.errors import InputError
from kernelwright.files import write_atomically
from kernelwright.gen.custom import with_own_settings
from kernelwright.gen.dialects import DIALECTS, compiler_flags
from kernelwright.gen.kernel import Buffer, BufferImage, Kernel, Launch, Role, Value, Variant
from kernelwright.gen.target import Target
from kernelwright.ops import CustomProblem, Problem
from kernelwright.ops.custom import is_plain, source_of
from kernelwright.ops.dtypes import ALL_DTYPES, dtype_name
from kernelwright.ops.sizes import Extent, parse, symbols
from kernelwright.tuned.layers import readable_json
from kernelwright.workloads.toml_file import MAX_FILE_BYTES, read_problems, read_text
from kernelwright.workloads.workload import Workload

# A folder has the first format unless it has open sizes, so that the first release can read it.
FORMAT, FIXED_FORMAT = 2, 1
MANIFEST = "manifest.json"
MAX_MANIFEST_BYTES = 512 * 2**20


def _inside(name: str) -> str:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise ValueError("a file must lie inside the folder")
    return name


_File = Annotated[str, AfterValidator(_inside)]


class _Buffer(BaseModel):
    name: str
    dtype: Annotated[str, AfterValidator(lambda name: dtype_name(name, among=ALL_DTYPES))]
    size: PositiveInt | str  # text is an open size, here and in `grid` and `extents`
    role: Role


class _Launch(BaseModel):
    function: str
    args: tuple[str, ...]
    writes: tuple[str, ...]
    grid: tuple[int | str, ...]
    local: tuple[PositiveInt, ...] | None
    offsets: tuple[str, ...] = ()


class _Image(BaseModel):
    buffer: str
    dtype: Literal["f32", "f16", "i16", "u32"]
    width: PositiveInt
    height: PositiveInt


class _Source(BaseModel):
    file: _File
    sha256: str
    algorithm: str
    version: int
    params: dict[str, Value]
    buffers: list[_Buffer]
    setup: list[_Launch]
    launches: list[_Launch]
    extents: list[int | str] = []
    images: list[_Image] = []
    checksum: str | None = None  # of the variant, the buffers and the launches. The first release wrote none

    def fields_checksum(self) -> str:
        fields = self.model_dump(exclude={"file", "sha256", "checksum"}, exclude_unset=True)
        return _checksum(json.dumps(fields, sort_keys=True).encode())[:16]

    @model_validator(mode="after")
    def _launches_name_buffers(self) -> "_Source":
        used = {name for launch in self.setup + self.launches for name in launch.args}
        if unknown := used - {buffer.name for buffer in self.buffers}:
            raise ValueError(f"a launch takes {min(unknown)!r}, which is not among the buffers")
        if unknown := {image.buffer for image in self.images} - {b.name for b in self.buffers if b.role == "packed"}:
            raise ValueError(f"an image lies over {min(unknown)!r}, which is not among the packed buffers")
        return self


class _Row(BaseModel):
    name: str
    problem: dict[str, Any]
    variants: list[_Source] = Field(min_length=1)


class _Version(BaseModel):
    format: int


class _Manifest(_Version):
    target: Target
    flags: tuple[str, ...]  # for people to read: a build derives its flags from the target
    kernels: list[_File]
    sizes: list[dict[str, PositiveInt]] = []
    problems: list[_Row] = Field(min_length=1)


def file_stem(text: str) -> str:
    """A recognisable start of a user's text, in characters that every file system and shell accepts."""
    return re.sub(r"[^A-Za-z0-9.]+", "_", text).strip("._")[:60]


def write_generated(
    folder: Path, workload: Workload, target: Target, rendered: Iterable[tuple[Problem, Sequence[Kernel]]]
) -> Path:
    """Writes the sources and then the manifest, and removes the unedited sources that are no longer listed."""
    earlier = _earlier_sources(folder)
    suffix = DIALECTS[target.language].extension
    rows = []
    for number, (problem, kernels) in enumerate(rendered, 1):
        subfolder = f"{number:02}-{file_stem(problem.name) or problem.op}"
        sources = [
            _write_source(folder, f"{subfolder}/{index:02}-{kernel.variant.algorithm}{suffix}", kernel, earlier)
            for index, kernel in enumerate(kernels)
        ]
        rows.append(_Row(name=problem.name, problem=problem.to_dict(), variants=sources))
    scripts = [_copy_script(folder, number, path, workload) for number, path in enumerate(workload.scripts, 1)]
    manifest = _Manifest(
        format=FORMAT if any(problem.has_open_sizes for problem in workload.problems) else FIXED_FORMAT,
        target=target,
        flags=compiler_flags(target),
        kernels=scripts,
        sizes=list(workload.sizes),
        problems=rows,
    )
    write_atomically(folder / MANIFEST, _to_json(manifest.model_dump() | {"target": target.to_dict()}).encode() + b"\n")
    current = {source.file for row in rows for source in row.variants}
    for name, checksum in earlier.items():
        path = folder / name
        if name not in current and path.is_file() and _checksum(path.read_bytes()) == checksum:
            path.unlink()
            if not any(path.parent.iterdir()):
                path.parent.rmdir()
    return folder / MANIFEST


def _earlier_sources(folder: Path) -> dict[str, str]:
    """The files that an earlier `generate` wrote into the folder, with their checksums at that time."""
    if not (folder / MANIFEST).exists():
        return {}
    try:
        return {source.file: source.sha256 for row in _read_manifest(folder).problems for source in row.variants}
    except InputError as error:
        raise InputError(f"{folder / MANIFEST} is in the way; remove it or choose another folder ({error})") from error


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _write_source(folder: Path, name: str, kernel: Kernel, earlier: Mapping[str, str]) -> _Source:
    path, content = folder / name, kernel.source.encode()
    if path.is_file() and (found := _checksum(path.read_bytes())) not in (earlier.get(name), _checksum(content)):
        kept = path.replace(path.with_name(f"{path.name}.{found[:8]}.bak"))
        warnings.warn(f"{path} was edited or is your own, so it is kept as {kept.name}", stacklevel=1)
    write_atomically(path, content, durable=False)
    parts = {key: [row._asdict() for row in getattr(kernel, key)] for key in ("buffers", "setup", "launches", "images")}
    parts = json.loads(json.dumps({**parts, "extents": kernel.extents}, default=repr))
    variant = {"algorithm": kernel.variant.algorithm, "version": kernel.version, "params": kernel.variant.params}
    source = _Source.model_validate({"file": name, "sha256": _checksum(content), **variant, **parts})
    source.checksum = source.fields_checksum()
    return source


def _copy_script(folder: Path, number: int, script: Path, workload: Workload) -> str:
    """Copies a user's kernel file and the files that it needs into the folder: tuning there needs the reference."""
    script = script.resolve()
    own = [problem for problem in workload.problems if isinstance(problem, CustomProblem)]
    templates = {p.template.resolve() for p in own if not is_plain(p) and isinstance(p.template, Path)}
    plain = {f.resolve() for p in own if is_plain(p) for f in (*source_of(p).files, *getattr(p, "_data_files", ()))}
    # A plain file's headers may lie above the script's folder.
    home, copy = Path(os.path.commonpath([path.parent for path in (script, *plain)])), Path("kernels", str(number))
    for path in (script, *templates, *plain):
        if path.is_relative_to(home) and (destination := folder / copy / path.relative_to(home)).resolve() != path:
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, destination)
    return (copy / script.relative_to(home)).as_posix()


def _to_json(value: Any, indent: str = "") -> str:
    """Indented JSON, in which an object or a list that contains no object stays on one line."""
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    if not any(isinstance(child, dict) for child in children):
        return readable_json(value)
    inner = indent + "  "
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + _to_json(child, inner) for child in value) + f"\n{indent}]"
    return "{\n" + ",\n".join(f'{inner}"{k}": {_to_json(v, inner)}' for k, v in value.items()) + f"\n{indent}}}"


def _read_manifest(folder: Path) -> _Manifest:
    path = folder / MANIFEST
    if not path.exists():
        raise InputError(f"{folder} has no {MANIFEST}; a workload that is a folder comes from `kernelwright generate`")
    text = read_text(path, MAX_MANIFEST_BYTES)
    try:
        if (found := _Version.model_validate_json(text).format) > FORMAT:
            raise InputError(f"{path} has format {found}, from a newer kernelwright; this one reads up to {FORMAT}")
        return _Manifest.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        raise InputError(f"{path} is damaged ({cause}); generate the folder again") from error


def read_generated(folder: Path) -> Workload:
    manifest = _read_manifest(folder)
    scripts = [folder / name for name in manifest.kernels]
    problems = read_problems(folder / MANIFEST, [r.problem | {"name": r.name} for r in manifest.problems], scripts)
    kernels: dict[Problem, list[Kernel]] = {problem: [] for problem in problems}
    notices, edited = [], {}
    for problem, row in zip(problems, manifest.problems, strict=True):
        for source in row.variants:
            text = read_text(folder / source.file, 8 * MAX_FILE_BYTES)
            kernels[problem].append(kernel := _kernel(problem, manifest.target, source, text))
            if what := _edited_part(source, text):
                edited[kernel] = source.file
                notices.append(
                    f"{what} was edited. The edit will not ship, because plans and exports render their kernels from "
                    "the templates. `tune` times it but stores no time for it; to ship it, make it your own kernel"
                )
    name, target, sizes = folder.resolve().name, manifest.target, manifest.sizes
    return Workload(name, problems, notices, scripts, target=target, kernels=kernels, edited=edited, sizes=sizes)


def _edited_part(source: _Source, text: str) -> str | None:
    """Compares with the manifest's checksums. Rendering again would not do: later templates give other text."""
    if _checksum(text.encode()) != source.sha256:
        return source.file
    if source.checksum not in (None, source.fields_checksum()):
        return f"the entry for {source.file} in {MANIFEST}"
    return None


def _kernel(problem: Problem, target: Target, source: _Source, text: str) -> Kernel:
    def extent(value: int | str) -> Extent:
        size = parse(value) if isinstance(value, str) else value
        if not symbols(size).keys() <= problem.size_symbols.keys():
            raise InputError(f"{MANIFEST} gives {source.file} the unknown size {value}; generate again")
        return size

    def launch(row: _Launch, takes_sizes: bool) -> Launch:
        return Launch(**dict(row))._replace(grid=tuple(map(extent, row.grid)), takes_sizes=takes_sizes)

    buffers = tuple(Buffer(row.name, row.dtype, extent(row.size), row.role) for row in source.buffers)
    tensors = [(t.name, t.dtype, t.size) for t in problem.inputs + problem.outputs + problem.constants]
    if [buffer[:3] for buffer in buffers[: len(tensors)]] != tensors:
        raise InputError(
            f"{source.file} was not generated for {problem.label} as {MANIFEST} now has it; generate again"
        )
    setup = tuple(launch(row, False) for row in source.setup)
    launches = tuple(launch(row, problem.has_open_sizes) for row in source.launches)
    # The opening comment is split off, so that the binary is cached under the key that a plan looks for.
    header = text[: text.find(" */\n") + 4] if text.startswith("/* Generated") and " */\n" in text else ""
    variant = Variant(source.algorithm, source.params)
    body = text.removeprefix(header)
    flags, flushes = DIALECTS[target.language].source_flags(target, body), problem.flushes_subnormals
    version, extents = source.version, tuple(map(extent, source.extents))
    code = target.language, flags, header, body, buffers, setup, launches
    images = tuple(BufferImage(**dict(row)) for row in source.images)
    return with_own_settings(Kernel(variant, version, *code, flushes, extents, images), problem)
