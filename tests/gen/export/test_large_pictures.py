"""The self-test's data does not grow with the picture, and still shows a wrong kernel."""

import shutil

import pytest

import kernelwright as kw
from kernelwright.gen.export.library import fallback
from kernelwright.ops.arrays import Elementwise
from tests.support.exported import attempt, export, make, results
from tests.support.standalone import require

HEIGHT, WIDTH = 600, 900
UP = kw.Upsample(name="up", input=(1, 2, HEIGHT // 2, WIDTH // 2), scale=2, mode="bilinear")


def layers(height, width):
    image = (1, 4, height, width)
    return [
        kw.Conv(input=image, out_channels=3, kernel=3, padding=1),
        kw.MaxUnpool(input=image, kernel=3, stride=2, index_mode="tensor"),
        Elementwise(input=image, others=[image], formula=[("div", "input0", "input1")]),
    ]


def test_the_data_of_layers_has_one_size_for_small_and_large_pictures(tmp_path):
    small, large = (export(tmp_path / str(side), layers(side, side), [fallback("c")]) for side in (20, 280))
    sizes = [(folder / "check/kernels.bin").stat().st_size for folder in (small, large)]
    assert sizes[0] <= sizes[1] < sizes[0] + 1024  # the list of windows


def test_unpooling_inputs_are_generated_alike_in_every_index_mode(tmp_path):
    fields = {"input": (2, 3, 5, 7), "kernel": 3, "stride": 2, "padding": 1}
    cases = [("plane", "NCHW", "f32"), ("image", "NHWC", "u8"), ("tensor", "NHWC", "f16"), ("window", "NCHW", "i8")]
    problems = [kw.MaxUnpool(name=m, index_mode=m, layout=layout, dtype=dtype, **fields) for m, layout, dtype in cases]
    problems.append(kw.MaxUnpool(name="volume", input=(2, 3, 3, 4, 7), kernel=2, layout="NHWC"))
    assert "5 passed, 0 failed" in make(export(tmp_path, problems, [fallback("c")]), "check", flags="-O0")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    require("gcc")
    folder = export(tmp_path_factory.mktemp("large"), [UP], [fallback("c")])
    assert results(make(folder, "check", "CC=gcc")) == {("up", "portable"): "chosen"}
    return folder


@pytest.mark.parametrize(
    "fault",
    [
        f"for (int row = 0; row < 2 * {HEIGHT}; row++) y[row * {WIDTH} + 512] = y[row * {WIDTH} + 511];",
        f"memcpy(y + 333 * {WIDTH}, y + 332 * {WIDTH}, {WIDTH} * sizeof *y);",
        f"y[2 * {HEIGHT} * {WIDTH} - 1] += 1;",
        f"memset(y + 301 * {WIDTH} + 450, 0xFF, sizeof *y);",
    ],
    ids=["a column", "a row", "the last element", "an element never written"],
)
def test_a_sampled_output_shows(project, tmp_path, fault):
    copy = shutil.copytree(project, tmp_path / "copy")
    runtime, call = copy / "src/cpu.c", "run_alone(step, plan->threads);"
    runtime.write_text(runtime.read_text().replace(call, f"{call} float *y = outputs[0]; {fault}"))
    assert results(attempt("make", "-s", "check", "CC=gcc", cwd=copy).stdout) == {("up", "portable"): "FAILED"}
