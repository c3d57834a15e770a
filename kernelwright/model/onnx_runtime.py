"""ONNX Runtime on the CPU: the fallback, and what `check` compares with."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import onnx

from kernelwright.backends.cores import available_cores
from kernelwright.errors import InputError
from kernelwright.model.onnx_file import ModelSource

ADVICE = "install ONNX Runtime: pip install onnxruntime"


def is_installed() -> bool:
    return find_spec("onnxruntime") is not None


@contextmanager
def _failing_as(summary: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its errors have no base class of their own
        raise InputError(f"ONNX Runtime cannot {summary}: {' '.join(str(error).split())}") from error


def _shapes(ports: Iterable[Any]) -> dict[str, tuple[int | None, ...]]:
    return {port.name: tuple(size if isinstance(size, int) else None for size in port.shape or ()) for port in ports}


class Session:
    """If it `shares_cores`, its threads spin only within a call. After it they would take the cores from ours."""

    def __init__(self, source: ModelSource, threads: int | None = None, shares_cores: bool = True) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads or available_cores(), 4
        options.add_session_config_entry("session.force_spinning_stop", str(int(shares_cores)))
        with _failing_as("load it"):
            if isinstance(source, str | os.PathLike):
                given: Path | bytes = Path(source).expanduser()
            else:
                given = source.SerializeToString() if isinstance(source, onnx.ModelProto) else bytes(source)
            self._session = onnxruntime.InferenceSession(given, options, providers=["CPUExecutionProvider"])
        self.inputs, self.outputs = _shapes(self._session.get_inputs()), _shapes(self._session.get_outputs())

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        with _failing_as("run it"):
            return dict(zip(self.outputs, self._session.run(list(self.outputs), inputs), strict=True))
