import pytest

import kernelwright as kw
from bench import gpu, gpu_check
from kernelwright.gen.kernel import Variant
from kernelwright.tuner.ceilings import Ceilings
from kernelwright.tuner.check import Case

WORKLOAD = '[[problem]]\nname = "tiny"\nop = "conv_transpose"\ninput = [1, 2, 3, 3]\nout_channels = 2\nkernel = 2\n'


@pytest.fixture
def workload(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu, "measure_ceilings", lambda device: Ceilings(1e9, 1e9))
    (tmp_path / "tiny.toml").write_text(WORKLOAD)
    return str(tmp_path / "tiny.toml")


def test_the_benchmark_prints_a_row_for_each_problem(opencl, workload, capsys):
    gpu.main([workload, "--layout", "nchw", "--rounds", "1", "--no-peer"])
    (row,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("| tiny"))
    assert float(row.split("|")[2]) > 0


def test_the_benchmark_stops_at_a_wrong_result(opencl, workload, monkeypatch):
    outputs = gpu.Ours.outputs
    monkeypatch.setattr(gpu.Ours, "outputs", lambda run: [array + 1 for array in outputs(run)])
    with pytest.raises(SystemExit, match="tiny NCHW: the result of 'ours' is wrong"):
        gpu.main([workload, "--layout", "nchw", "--rounds", "1", "--no-peer"])


@pytest.mark.parametrize("flags", [[], ["--open"]], ids=["fixed", "open"])
def test_the_check_counts_its_pairs(opencl, workload, capsys, flags):
    assert gpu_check.main([workload, "--pairs", "1", "--workers", "1", *flags]) == 0
    assert capsys.readouterr().out.splitlines()[-1].replace(" ", "") == "|All|1|0|"


def test_the_check_reports_a_mismatch(opencl, tmp_path, monkeypatch):
    problem = kw.Conv(input=(1, 2, 3, 3), out_channels=2, kernel=1)
    case = Case.draw(problem)
    case.expected[0][0, 1, 2, 0] += 1
    monkeypatch.setattr(Case, "draw", lambda problem: case)
    pair = gpu_check.Pair(problem, Variant("direct", {"local_rows": 32}))
    assert "at (0, 1, 2, 0)" in gpu_check.check(opencl, str(tmp_path), pair)
