"""Results in T4, the JSON format that several autotuners share. Its times are in milliseconds."""

import json
from pathlib import Path
from typing import Any

from kernelwright.errors import InputError
from kernelwright.files import write_atomically
from kernelwright.ops import CustomProblem
from kernelwright.tuner.objective import Objective
from kernelwright.tuner.results import Measurement, Result

_INVALIDITY = {
    None: "correct",
    "build": "compile",
    "crash": "runtime",
    "device": "runtime",
    "timeout": "timeout",
    "wrong": "correctness",
}


def write_t4(result: Result, path: Path) -> None:
    objective, is_own = Objective(result.problem).name, isinstance(result.problem, CustomProblem)
    data = {
        "schema_version": "1.0.0",
        "metadata": {"timeunit": "milliseconds", "problem": result.problem.to_dict(), "device": result.hardware.name},
        "results": [_row(measurement, objective, is_own) for measurement in result.measurements],
    }
    try:
        write_atomically(path, json.dumps(data, indent=1).encode() + b"\n")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def _row(measurement: Measurement, objective: str, is_own: bool) -> dict[str, Any]:
    variant, times = measurement.variant, [1e3 * measurement.time] if measurement.time else []
    return {
        "configuration": ({} if is_own else {"algorithm": variant.algorithm}) | dict(variant.params),
        "times": {"runtimes": times},
        "invalidity": _INVALIDITY[measurement.failure],
        "correctness": int(measurement.failure is None),
        "measurements": [
            *({"name": "time", "value": time, "unit": "ms"} for time in times),
            *({"name": name, "value": value, "unit": ""} for name, value in measurement.metrics.items()),
        ],
        "objectives": [objective],
    }
