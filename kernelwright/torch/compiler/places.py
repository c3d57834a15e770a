"""Where a compiled graph's tensors lie, and how a model gets them: on the host or on a GPU."""

import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from kernelwright.api.runtime import Runtime
from kernelwright.backends.checksum import Checksum
from kernelwright.backends.threads import taking_turns_with
from kernelwright.errors import InputError
from kernelwright.torch.arrays import as_array

# Of the weights and the number of threads. It differs if the weights' content does.
WeightChecksum = Callable[[Sequence[Any], int], bytes]
_GPU_ALIGNMENT = 16


class Host:
    """A model gets NumPy's views of the tensors."""

    def __init__(self, device: Any) -> None:
        self.device = device

    def default_threads(self) -> int | None:
        return int(torch.get_num_threads())

    def running(self) -> AbstractContextManager[Any]:
        return taking_turns_with(torch._C.__file__)

    def is_capturing(self) -> bool:
        return False

    def model_dtype(self, tensors: Iterable[Any]) -> str:
        """For the inside of a part that has these tensors."""
        return "f32"

    def array(self, tensor: Any, order: Sequence[int]) -> Any:
        """The tensor with its axes in that order. A dense one that lies so in memory is not copied."""
        return as_array(tensor).transpose(order)

    def checksum(self, runtime: Runtime, lengths: Sequence[int]) -> WeightChecksum:
        checksum = Checksum(lengths)
        return lambda weights, threads: checksum([tensor.data_ptr() for tensor in weights], threads)


class Gpu(Host):
    """A model gets the tensors themselves, through DLPack, and runs on PyTorch's present stream."""

    def __init__(self, device: Any) -> None:
        if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
            raise InputError(f"PyTorch {torch.__version__} does not tell its stream; for a GPU, use 2.11 or later")
        super().__init__(device)

    def default_threads(self) -> None:
        return None

    def running(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def is_capturing(self) -> bool:
        return bool(torch.cuda.is_current_stream_capturing())

    def model_dtype(self, tensors: Iterable[Any]) -> str:
        """In f32, a module of halves would lose most of the tensor cores' speed."""
        return "f16" if {t.dtype for t in tensors if t.is_floating_point()} == {torch.float16} else "f32"

    def array(self, tensor: Any, order: Sequence[int]) -> Any:
        view = tensor.detach().permute(order)
        is_usable = view.is_contiguous() and view.data_ptr() % _GPU_ALIGNMENT == 0
        return view if is_usable else view.clone(memory_format=torch.contiguous_format)

    def checksum(self, runtime: Runtime, lengths: Sequence[int]) -> WeightChecksum:
        checksum, lock = runtime._device.checksum(lengths), threading.Lock()

        def of(weights: Sequence[Any], _: int) -> bytes:
            with lock:
                return checksum([tensor.data_ptr() for tensor in weights], weights[0] if weights else None)

        return of


def place_for(runtime: Runtime) -> Host:
    kind, _, index = runtime._device.spec.partition(":")
    return Gpu(torch.device(kind, int(index))) if index else Host(torch.device(kind))
