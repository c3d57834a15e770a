"""What users of the first release have keeps working. That release made or ran these fixtures: never make them anew."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from kernelwright.backends import open_device
from kernelwright.backends.cache import Cache
from kernelwright.ops import problem_from_dict
from kernelwright.tuned.lookup import Lookup
from kernelwright.tuned.table import read_folder, read_table
from kernelwright.tuner.check import Bench, Case
from kernelwright.tuner.journal import read_history
from kernelwright.workloads import read_workload
from tests.support import cli
from tests.support.checkout import ROOT
from tests.support.exported import make, require_opencl_for_c, succeed

FIXTURES = Path(__file__).parent / "fixtures" / "release1"
PROGRAMS = FIXTURES / "programs"


@pytest.mark.parametrize("path", sorted((FIXTURES / "shipped_tables").iterdir()), ids=lambda path: path.stem)
def test_every_entry_of_a_shipped_table_still_chooses_its_variant(path):
    table, rows = read_table(path), json.loads(path.read_text())["entries"]
    lookup = Lookup(table.hardware, [table])
    assert len(table.entries) == len(rows)
    for row in rows:
        variant, origin = lookup.choose(problem_from_dict(row["problem"]))
        assert (origin, variant.algorithm) == ("tuned", row["algorithm"]), row
        assert row["params"].items() <= variant.params.items(), row


def test_a_generated_convolution_still_builds_and_runs(device):
    workload = read_workload(FIXTURES / ("generated_c" if device == "cpu" else "generated_opencl"))
    ((problem, (kernel,)),), device = workload.kernels.items(), open_device(device)
    assert kernel.setup and not workload.notices
    assert Bench(device, Case.draw(problem)).check(device.build(kernel, Cache()))[1] is None


def test_a_journal_keeps_its_trials_and_is_reported(tmp_path):
    folder = shutil.copytree(FIXTURES / "tuned", tmp_path / "tables")
    (table,) = read_folder(folder).values()
    (entry,) = table.entries.values()
    variants = [trial.variant for trial in read_history(folder, table.hardware, entry.problem)]
    assert len(set(variants)) == 3 and entry.variant in variants
    assert entry.variant.algorithm in cli.succeed("show", "--tables", folder).out
    cli.succeed("report", "--tables", folder, "--out", tmp_path / "report.html")
    assert entry.variant.algorithm in (tmp_path / "report.html").read_text()


def run_python(*arguments):
    path = os.pathsep.join([str(ROOT), *sys.path])
    assert succeed(sys.executable, PROGRAMS / "program.py", *arguments, PYTHONPATH=path) == "done\n"


def test_a_python_program_still_runs(device, tmp_path):
    pytest.importorskip("onnx")
    run_python(device, tmp_path)


def test_a_pytorch_program_still_runs(tmp_path):
    pytest.importorskip("torch")
    run_python("cpu", tmp_path, "torch")


def test_a_c_program_still_builds_and_runs(device, tmp_path):
    pytest.importorskip("onnx")
    options, flags = ["--no-fallback", "--device", "portable"], []
    if device == "opencl":
        require_opencl_for_c()
        options, flags = [*options, "--device", "cpu-driver"], ["-DWITH_OPENCL", "-lOpenCL"]
    layers, model = tmp_path / "kw", tmp_path / "net"
    cli.succeed("export", PROGRAMS / "layers.toml", "--out", layers, *options)
    cli.succeed("export", PROGRAMS / "model.onnx", "--shape", "x=1,2,3,3", "--prefix", "net", "--out", model, *options)
    command = ["gcc", "-Wall", "-Wextra", "-Werror", PROGRAMS / "program.c", "-o", tmp_path / "program"]
    for folder in (layers, model):
        make(folder, library := f"build/lib{folder.name}_kernels.a")
        command += [f"-I{folder}/include", folder / library]
    succeed(*command, "-fopenmp", "-lm", *flags)
    assert succeed(tmp_path / "program", model / "model.weights") == "done\n"
