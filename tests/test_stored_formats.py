"""Files as the first release wrote them. Later releases must keep reading them, so they are never made anew."""

from pathlib import Path

import kernelwright as kw
from kernelwright.backends import open_device
from kernelwright.backends.cache import Cache
from kernelwright.model.choices import Subject, stored_option
from kernelwright.model.profiles import read_profiles
from kernelwright.model.tolerance import stored_precisions
from kernelwright.ops import problem_from_dict
from kernelwright.tuned.lookup import Lookup
from kernelwright.tuned.table import read_folder
from kernelwright.tuner.ceilings import stored_ceilings
from kernelwright.tuner.check import Bench, Case
from kernelwright.tuner.journal import read_history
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


def test_every_operator_still_finds_its_entry_and_its_trials():
    folder = FIXTURES / "every_operator" / "tables"
    (table,) = read_folder(folder).values()
    lookup, problems = Lookup(table.hardware, [table]), read_workload(folder.parent / "workload.toml").problems
    assert len(problems) == len(table.entries) == 10
    for problem in problems:
        entry, trials = lookup.measured(problem), read_history(folder, table.hardware, problem.to_dict())
        assert entry.name == problem.name
        assert len(trials) == 2 and entry.variant in [trial.variant for trial in trials]
    # An own kernel's version is a hash of its template, which must come out the same.
    assert lookup.choose(problems[-1]).origin == "tuned"


def test_the_operators_that_only_models_use_still_find_their_entries():
    (table,) = read_folder(FIXTURES / "model_tables").values()
    lookup, problems = Lookup(table.hardware, [table]), [problem_from_dict(e.problem) for e in table.entries.values()]
    assert {problem.op for problem in problems} == {"average_pool", "concat", "conv", "copy", "elementwise", "pad"}
    assert {lookup.choose(problem).origin for problem in problems} == {"tuned"}


def test_a_stored_choice_still_decides():
    (table,) = read_folder(FIXTURES / "choices").values()
    lookup = Lookup(table.hardware, [table])
    subject = Subject.of("example", [UP, SHUFFLE])
    assert stored_option(lookup, subject, ["apart", "fused"]) == "fused" and not table.entries


def test_a_model_still_finds_its_precisions():
    (table,) = read_folder(FIXTURES / "precisions").values()
    found = stored_precisions(FIXTURES.parent / "segnet/fixed.onnx", 0.01, Lookup(table.hardware, [table]))
    assert found.layers == {"node_conv2d": "f16"}


def test_ceilings_and_a_models_profile_are_still_read():
    folder = FIXTURES / "every_operator" / "tables"
    (table,), (profile,) = read_folder(folder).values(), read_profiles(folder)
    assert stored_ceilings(folder, table.hardware).flops > 1e9
    assert (profile.model, [layer.name for layer in profile.layers]) == ("tiny.onnx", ["shuffle"])


def test_a_generated_folder_still_builds_and_runs(device):
    workload = read_workload(FIXTURES / ("generated" if device == "cpu" else "generated_opencl"))
    device = open_device(device)
    (kernel,) = workload.kernels[SHUFFLE]
    _, fault = Bench(device, Case.draw(SHUFFLE)).check(device.build(kernel, Cache()))
    assert fault is None and not workload.notices
