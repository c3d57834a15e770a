"""Workload files: TOML with a [[problem]] table for each problem."""

import os
import runpy
import tomllib
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kernelwright.errors import InputError, suggestion
from kernelwright.ops import Problem, problem_from_dict
from kernelwright.workloads.declared import kernel_class
from kernelwright.workloads.toml_errors import explain
from kernelwright.workloads.workload import MAX_PROBLEMS, Workload

MAX_FILE_BYTES = 8 * 2**20
_KEYS = ("problem", "kernel", "kernels")
_MOST_FAULTS_SHOWN = 10


def read_text(path: Path, limit: int) -> str:
    """Reads a UTF-8 file that people may have edited, with or without a BOM, of at most `limit` characters."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    if len(text) > limit:
        raise InputError(f"{path} is larger than the limit of {limit // 2**20} MiB; split the workload")
    return text


def _parsed(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_FILE_BYTES)
    try:
        data = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {explain(text, str(error))}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    for key in data:
        if key not in _KEYS:
            raise InputError(
                f"{path}: a workload has no key {key!r} outside a [[problem]] table; {suggestion(key, _KEYS)}"
            )
    return data


def _define_kernels(path: Path, data: Mapping[str, Any]) -> list[str]:
    """Registers an operator for each [[kernel]] table, and returns their names."""
    ops: list[str] = []
    for number, table in enumerate(_listed(data.get("kernel", [])), 1):
        try:
            ops.append(kernel_class(table, path.parent).op)
        except InputError as error:
            raise InputError(f"{path}, kernel {number}: {error}") from error
        if ops[-1] in ops[:-1]:
            raise InputError(f"{path} has two kernels named {ops[-1]}; give each an `op` of its own")
    return ops


def read_toml(path: Path) -> Workload:
    data = _parsed(path)
    rows, names = _listed(data.get("problem", [])), _listed(data.get("kernels", []))
    # A kernel that no problem names is a problem itself.
    ops, named = _define_kernels(path, data), [str(row.get("op")).lower() for row in rows if isinstance(row, dict)]
    rows += [{"op": op} for op in ops if op.lower() not in named]
    if not rows or not all(isinstance(row, dict) for row in rows):
        raise InputError(f"{path} has no problems; start each with a line [[problem]]")
    if any(".py" in str(row.get("kernels")) for row in rows):
        raise InputError(f"{path}: move the line `kernels = ...` above the first [[problem]], or it belongs to that")
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{path}: kernels must be a list of Python files, not {data['kernels']!r}")
    scripts = [path.parent / os.path.expanduser(name) for name in names]
    return Workload(path.stem, read_problems(path, rows, scripts), scripts=scripts + [path] * bool(ops))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def read_problems(path: Path, rows: Sequence[Mapping[str, Any]], scripts: Sequence[Path]) -> list[Problem]:
    """Runs the scripts, which may define operators, and turns the rows into problems. An error lists the bad rows."""
    if len(rows) > MAX_PROBLEMS:
        raise InputError(f"{path} has {len(rows):,} problems; the limit is {MAX_PROBLEMS:,}. Split the workload")
    for script in scripts:
        run_script(script)
    problems, faults = [], []
    for number, row in enumerate(rows, 1):
        try:
            problems.append(problem_from_dict(row))
        except InputError as error:
            name = f" ({row['name']!r})" if "name" in row else ""
            faults.append(f"{path}, problem {number}{name}: {error}")
    if more := faults[_MOST_FAULTS_SHOWN:]:
        faults[_MOST_FAULTS_SHOWN:] = [f"and {len(more)} more problems have faults"]
    if faults:
        raise InputError("\n".join(faults))
    return problems


def run_script(script: Path) -> None:
    """Runs a user's Python file, or reads a workload's [[kernel]] tables. Each kernel registers its operator."""
    if not script.is_file():
        raise InputError(f"the kernel file {script} does not exist")
    if script.suffix.lower() == ".toml":
        _define_kernels(script, _parsed(script))
        return
    filename = str(script.absolute())
    try:
        runpy.run_path(filename, run_name="kernelwright_script")
    except (Exception, SystemExit) as error:  # a script that exits must not end the command as a success
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == filename]
        place = f"{script}, line {lines[-1]}" if lines else script
        raise InputError(f"{place}: {type(error).__name__}: {error}") from error
