"""Files as the first release wrote them. Later releases must keep reading them, so they are never made anew."""

from pathlib import Path

import kernelwright as kw
from kernelwright.backends import open_device
from kernelwright.backends.cache import Cache
from kernelwright.tuned.lookup import Lookup
from kernelwright.tuned.table import read_folder
from kernelwright.tuner.check import Bench, Case
from kernelwright.workloads import read_workload

FIXTURES = Path(__file__).parent / "fixtures" / "format1"
UP = kw.ConvTranspose(
    input=(1, 4, 6, 5),
    out_channels=8,
    kernel=(3, 2),
    stride=2,
    padding=(1, 0, 0, 1),
    output_padding=(1, 0),
    groups=2,
    activation=("leaky_relu", 0.25),
    dtype="f16",
    layout="NHWC",
)
SHUFFLE = kw.DepthToSpace(input=(1, 8, 3, 5), block=2, order="CRD")


def test_a_workload_file_gives_the_same_problems():
    assert read_workload(FIXTURES / "workload.toml").problems == [UP, SHUFFLE]


def test_a_table_still_answers_for_its_problems():
    (table,) = read_folder(FIXTURES / "tables").values()
    lookup = Lookup(table.hardware, [table])
    assert [lookup.measured(problem).name for problem in (UP, SHUFFLE)] == ["up", "shuffle"]
    assert lookup.choose(SHUFFLE).origin == "tuned"


def test_a_generated_folder_still_builds_and_runs():
    workload, device = read_workload(FIXTURES / "generated"), open_device("cpu")
    (kernel,) = workload.kernels[SHUFFLE]
    _, fault = Bench(device, Case.draw(SHUFFLE)).check(device.build(kernel, Cache()))
    assert fault is None and not workload.notices
