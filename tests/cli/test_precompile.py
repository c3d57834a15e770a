"""A cache that is filled for a model with open sizes."""

import numpy as np

import kernelwright as kw
from kernelwright.gen.space import VariantSpace
from kernelwright.model.workload import read_model
from kernelwright.ops.sizes import symbol
from kernelwright.tuned.table import store
from tests.support.cli import succeed
from tests.support.entries import entry
from tests.support.models import Builder, saved


def test_it_serves_every_size_and_every_ranges_variant_with_no_compiler(tmp_path, monkeypatch):
    net = Builder()
    path, tables = saved(net.model(net("Relu", net.input(("n", 2, "h", "w")))), tmp_path), tmp_path / "tables"
    hardware, entries = kw.Runtime(threads=2)._device.hardware, []
    for number, side in enumerate((4, 100)):
        (problem,) = read_model(path, {"x": (1, 2, symbol("h", side), symbol("w", side))}).problems("NCHW")
        entries.append(entry(problem, hardware, list(VariantSpace(problem, hardware.target).all())[-number]))
    store(tables, hardware, entries)
    options = "--shape", "x=1,2,any,any", "--threads", 2, "--tables", tables
    succeed("precompile", path, *options, "--out", tmp_path / "cache")

    for name, value in {"KERNELWRIGHT_CACHE": tmp_path / "cache", "PATH": tmp_path, "CC": ""}.items():
        monkeypatch.setenv(name, str(value))
    model, used = kw.Runtime(threads=2, tables=tables).load_model(path, {"x": (1, 2, None, None)}), []
    for shape in ((1, 2, 3, 5), (1, 2, 91, 120)):
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        np.testing.assert_array_equal(*model({"x": x}).values(), np.maximum(x, 0))
        used.append(model.profile(1)[0].variant)
    assert used == [stored.variant for stored in entries] and used[0] != used[1]
