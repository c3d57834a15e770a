from kernelwright.gen.kernel import Variant
from kernelwright.ops.reduction import Reduce
from tests.support.draws import fault, places


def test_running_totals_of_many_columns_stay_off_the_stack():
    """With them on the stack, GCC 12 gave this kernel a misaligned vector store for AVX-512."""
    problem = Reduce(input=(2, 64, 20, 10), dtype="i16", axes=(1, 3), operation="prod")
    assert not fault(*places("c")[0], problem, Variant("lines", {"share": 2048, "parts": 8}))
