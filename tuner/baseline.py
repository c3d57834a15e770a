"""A plain kernel's default variant as its reference, where the user gave none in NumPy."""

import numpy as np

from kernelwright.errors import BuildError
from kernelwright.ops.dtypes import Array, is_floating
from kernelwright.tuner.pool import Worker
from kernelwright.tuner.process import Failure
from kernelwright.tuner.search_space import SearchSpace


class BaselineFailed(Exception):
    """No variant of the problem can be checked."""


def baseline_outputs(space: SearchSpace, worker: Worker) -> list[Array]:
    title = f"the baseline, {space.default},"
    if space.admit(space.default) is None:
        raise BaselineFailed(f"{title} is the reference, so it must be among the unedited sources")
    try:
        outputs = worker.outputs(space.kernel(space.default))
    except BuildError as error:
        raise BaselineFailed(f"{title} failed (build): {error}") from None
    except Failure as failure:
        raise BaselineFailed(f"{title} failed ({failure.kind}): {failure}") from None
    for tensor, array in zip(space.problem.outputs, outputs, strict=True):
        # What is not written stays NaN, and every variant that writes nothing would then pass.
        if is_floating(array.dtype) and (count := np.isnan(array).sum()):
            raise BaselineFailed(
                f"{title} leaves {count} NaNs in {tensor.name}, so it cannot be the reference. If the kernel reads "
                "that array or writes only a part, give it the role 'inout'; if random inputs are not valid, give some"
            )
    return outputs
