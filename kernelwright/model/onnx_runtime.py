"""ONNX Runtime on the CPU: the fallback, and what `check` compares with."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx

from kernelwright.backends.cores import available_cores
from kernelwright.errors import InputError
from kernelwright.model.onnx_file import ModelSource
from kernelwright.ops.dtypes import DTYPES, Array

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


def _is_bf16(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.name == "bfloat16"


def _ort_value(array: Array) -> Any:
    """ONNX Runtime knows no NumPy type for bfloat16, so such an array passes as its bits."""
    from onnxruntime import OrtValue

    array = np.asarray(array, order="C")
    if _is_bf16(array):
        return OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(np.uint16), onnx.TensorProto.BFLOAT16)
    return OrtValue.ortvalue_from_numpy(array)


def _array(value: Any) -> Any:
    if value.element_type() != onnx.TensorProto.BFLOAT16:
        return value.numpy()
    bits = {"data": (value.data_ptr(), True), "shape": tuple(value.shape()), "typestr": "<u2", "version": 3}
    return np.array(SimpleNamespace(__array_interface__=bits)).view(DTYPES["bf16"].numpy)


class Session:
    """If it `shares_cores`, its threads spin only within a call. After it they would take the cores from ours.

    If `exact`, it runs a QDQ file in floats, as that is written. Its usual byte products saturate on x86 without VNNI,
    so it takes slower ones there, unless it is `for_timing`.
    """

    def __init__(
        self,
        source: ModelSource,
        threads: int | None = None,
        shares_cores: bool = True,
        exact: bool = False,
        for_timing: bool = False,
    ) -> None:
        import onnxruntime

        def load(given: Path | bytes, in_floats: bool, unsaturated: bool) -> Any:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = threads or available_cores(), 4
            options.add_session_config_entry("session.force_spinning_stop", str(int(shares_cores)))
            options.add_session_config_entry("session.disable_quant_qdq", str(int(in_floats)))
            options.add_session_config_entry("session.x64quantprecision", str(int(unsaturated)))
            return onnxruntime.InferenceSession(given, options, providers=["CPUExecutionProvider"])

        with _failing_as("load it"):
            if isinstance(source, str | os.PathLike):
                given: Path | bytes = Path(source).expanduser()
            else:
                given = source.SerializeToString() if isinstance(source, onnx.ModelProto) else bytes(source)
            try:
                self._session = load(given, in_floats=exact, unsaturated=not for_timing)
            except Exception:  # the slower products fail where layers share their weights or a zero point
                self._session = load(given, in_floats=True, unsaturated=False)
        self.inputs, self.outputs = _shapes(self._session.get_inputs()), _shapes(self._session.get_outputs())
        self._gives_bf16 = any(port.type == "tensor(bfloat16)" for port in self._session.get_outputs())

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        with _failing_as("run it"):
            if self._gives_bf16:
                given = {name: _ort_value(value) for name, value in inputs.items()}
                results = map(_array, self._session.run_with_ort_values(list(self.outputs), given))
            else:
                given = {name: _ort_value(value) if _is_bf16(value) else value for name, value in inputs.items()}
                results = self._session.run(list(self.outputs), given)
            return dict(zip(self.outputs, results, strict=True))
