"""Models under a memory limit, with real kernels."""

import re
import tempfile
import tracemalloc
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import kernelwright as kw
from tests.support.cli import run, succeed
from tests.support.models import Builder, assert_agree, expected, random_inputs, saved

LARGE, MEDIUM, SMALL = (1, 2, 300, 231), (1, 2, 64, 64), (1, 2, 9, 7)


def upscaler(folder, shape=("n", 2, "h", "w"), gated=False, channels_last=False):
    net = Builder()
    x = net.input(shape)
    y = net.conv(net("Transpose", x, perm=[0, 3, 1, 2]) if channels_last else x, 2, 8, 3)
    y = net("Mul", y, net("GlobalMaxPool", y)) if gated else y
    return saved(net.model(net("DepthToSpace", y, blocksize=2)), folder)


def runtime(device):
    return kw.Runtime(device, threads=1 if device == "cpu" else None)


@cache
def medium_limit(device="cpu"):
    """Enough for tiles of about MEDIUM. The scratch in it depends on the machine."""
    with tempfile.TemporaryDirectory() as folder:
        model = runtime(device).load_model(upscaler(Path(folder)), layout="NCHW")
    model(random_inputs({"x": MEDIUM}))
    return model.arena_bytes + 400_000


def load(path, limit=None, device="cpu"):
    limit = medium_limit(device) if limit is None else limit
    return runtime(device).load_model(path, layout="NCHW", memory_limit=limit)


def last_piece(model):
    return model._geometry.ports.inputs[0].shape


def test_what_fits_runs_whole_and_the_rest_in_tiles(device, tmp_path):
    model = load(path := upscaler(tmp_path), device=device)
    for shape in (SMALL, LARGE, (3, 2, 70, 200), MEDIUM, (1, 2, 900, 60), SMALL):
        inputs = random_inputs({"x": shape})
        assert_agree(model(inputs), expected(path, inputs), 1e-5)
        assert (last_piece(model) == shape) == (shape in (SMALL, MEDIUM))
        assert model.arena_bytes < medium_limit(device)


def test_calls_of_any_sizes_stay_within_the_limit(tmp_path):
    model = load(upscaler(tmp_path), limit := medium_limit() + 2**21)
    (name,) = model.outputs
    sides = (*range(230, 300, 10), 500, 270, 600)  # some just fit, and leave no room for growth or for a tile's copies
    calls = [(np.ones((1, 2, n, n), np.float32), np.empty((1, 2, 2 * n, 2 * n), np.float32)) for n in sides]
    tracemalloc.start()
    try:
        for x, y in calls:
            assert model({"x": x}, out={name: y})[name] is y
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 0.8 * limit < peak < 1.1 * limit  # Python's own objects are traced too


@pytest.mark.parametrize("shape", [LARGE, ("n", *LARGE[1:]), (1, *LARGE[2:], 2)], ids=["fixed", "batch", "NHWC"])
def test_sizes_that_the_file_fixes_are_tiled_too_and_stay_fixed(shape, tmp_path):
    model = load(path := upscaler(tmp_path, shape, channels_last=shape[-1] == 2))
    batch = None if shape[0] == "n" else 1
    assert [*model.inputs.values(), *model.outputs.values()] == [(batch, *shape[1:]), (batch, 2, 600, 462)]
    inputs = random_inputs({"x": (1, *shape[1:])})
    assert_agree(model(inputs), expected(path, inputs), 1e-5)
    assert last_piece(model) != inputs["x"].shape
    with pytest.raises(kw.InputError, match="must have"):
        model({"x": inputs["x"][:, :, 1:]})


def test_a_fixed_input_that_fits_keeps_its_fixed_kernels(tmp_path):
    assert not any(problem.has_open_sizes for problem in load(upscaler(tmp_path, SMALL)).problems)


def test_a_limit_that_is_too_small_says_how_much_is_needed(tmp_path):
    path, inputs = upscaler(tmp_path), random_inputs({"x": (1, 2, 20, 20)})
    with pytest.raises(kw.InputError, match=r"the smallest tile, \(1, 2, 3, 3\), needs") as refusal:
        load(path, 100)(inputs)
    with pytest.warns(UserWarning, match="times the work"):
        outputs = load(path, re.search(r"needs (.*) with", str(refusal.value))[1])(inputs)
    assert_agree(outputs, expected(path, inputs), 1e-5)


def test_a_model_that_cannot_be_tiled_names_the_node_and_still_runs_what_fits(tmp_path):
    model = load(path := upscaler(tmp_path, gated=True))
    with pytest.raises(kw.InputError, match=r"(?s)one piece.*node 'globalmaxpool1' prevents exact tiling"):
        model(random_inputs({"x": LARGE}))
    inputs = random_inputs({"x": (1500, *SMALL[1:])})
    assert_agree(model(inputs), expected(path, inputs), 1e-5)


def test_a_limit_below_the_smallest_tile_is_not_blamed_on_the_channels(tmp_path):
    with pytest.raises(kw.InputError, match=r"does not fit.*raise the limit to that or more$"):
        load(upscaler(tmp_path), 1000)(random_inputs({"x": LARGE}))


def test_a_graph_that_is_bound_to_its_size_is_refused_at_loading(tmp_path):
    net = Builder()
    y = net("Add", net.conv(net.input(LARGE), 2, 8, 3), net.random(*LARGE[2:]))
    with pytest.raises(kw.InputError, match=r"(?s)does not fit.*'add1'"):
        load(saved(net.model(net("DepthToSpace", y, blocksize=2)), tmp_path))


def test_bad_arguments_are_refused(tmp_path):
    path = upscaler(tmp_path)
    for limit in ("much", 0, -1, True, float("nan"), [1]):
        with pytest.raises(kw.InputError, match="memory_limit"):
            load(path, limit)
    model, y = load(path), np.zeros((1, 2, 600, 462), np.float32)
    x, (name,) = y.ravel()[: np.prod(LARGE)].reshape(LARGE), model.outputs
    for given, out, text in (
        (x.astype(float), None, "dtype float64"),
        (x.tolist(), None, "NumPy array"),
        (x, {name: y[..., 1:]}, "has shape"),
        (x, {name: y}, "overlaps x"),
    ):
        with pytest.raises(kw.InputError, match=text):
            model({"x": given}, out=out)


def test_run_takes_a_memory_limit(tmp_path):
    path, inputs = upscaler(tmp_path), random_inputs({"x": LARGE})
    np.save(tmp_path / "x.npy", inputs["x"])
    command = "run", path, tmp_path / "x.npy", "--out", tmp_path / "y.npz", "--layout", "nchw"
    command, limit = (*command, "--threads", "1", "--memory-limit"), f"{medium_limit() // 1024}K"
    succeed(*command, limit, "--profile")
    assert_agree(dict(np.load(tmp_path / "y.npz")), expected(path, inputs), 1e-5)
    assert "the smallest tile" in " ".join(run(*command, "100").err.split())
    inputs["x"][0, :, -3:, -3:] = 3e38
    np.save(tmp_path / "x.npy", inputs["x"])
    assert "conv0 is the first layer" in succeed(*command, limit).err
