"""Whatever arrays a caller brings give the right result or a clear refusal."""

import numpy as np
import pytest

import kernelwright as kw

PROBLEM = kw.ConvTranspose(input=(1, 3, 6, 6), out_channels=3, kernel=3, padding=1)
RNG = np.random.default_rng(0)
X = RNG.standard_normal(PROBLEM.input_shape, np.float32)
WEIGHTS = RNG.standard_normal((3, 3, 3, 3), np.float32)
(EXPECTED,) = PROBLEM.reference([X], PROBLEM.prepare(weights=WEIGHTS))


def unaligned(array):
    copy = np.ndarray(array.shape, array.dtype, np.empty(array.nbytes + 1, np.uint8), 1)
    copy[...] = array
    return copy


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


FORMS = {
    "strided": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    "reversed": lambda array: array[..., ::-1].copy()[..., ::-1],
    "fortran": np.asfortranarray,
    "unaligned": unaligned,
    "read-only": read_only,
}


@pytest.fixture
def plan(device):
    return kw.Runtime(device).plan(PROBLEM, WEIGHTS)


@pytest.mark.parametrize("form", FORMS)
def test_inputs_and_weights_may_lie_anyhow_in_memory(device, form):
    y = kw.conv_transpose(FORMS[form](X), FORMS[form](WEIGHTS), padding=1, device=device)
    np.testing.assert_allclose(y, EXPECTED, atol=1e-5)


def test_an_out_that_cannot_be_written_in_place_is_refused_untouched(plan):
    for form in FORMS.values():
        out = form(np.zeros_like(EXPECTED))
        with pytest.raises(kw.InputError, match=r"^out (is read-only|must be C-contiguous)"):
            plan(X, out=out)
        assert not out.any()


def test_an_out_that_overlaps_the_input_is_refused_and_one_beside_it_is_not(plan):
    memory = np.concatenate([X.ravel(), X.ravel()])
    x = memory[: X.size].reshape(X.shape)
    for start in (0, 1, X.size - 1):
        with pytest.raises(kw.InputError, match="overlaps x"):
            plan(x, out=memory[start : start + X.size].reshape(X.shape))
    beside = memory[X.size :].reshape(X.shape)
    assert plan(x, out=beside) is beside
    np.testing.assert_allclose(beside, EXPECTED, atol=1e-5)


def test_a_wrong_array_is_refused_with_what_the_plan_needs(plan):
    calls = {
        r"x has shape \(1, 6, 6, 3\).*\(1, 3, 6, 6\) \(NCHW\)": lambda: plan(X.transpose(0, 2, 3, 1)),
        "x has dtype float64.*float32": lambda: plan(X.astype(np.float64)),
        "x has dtype >f4": lambda: plan(X.astype(">f4")),
        "NumPy array, not list": lambda: plan(X.tolist()),
        r"out \(y\) has shape": lambda: plan(X, out=np.empty((1, 3, 6, 5), np.float32)),
        r"takes the inputs \(x\), but was given 2": lambda: plan(X, X),
    }
    for message, call in calls.items():
        with pytest.raises(kw.InputError, match=message):
            call()


def test_a_plan_keeps_its_own_copy_of_the_weights(device):
    weights = WEIGHTS.copy()
    plan = kw.Runtime(device).plan(PROBLEM, weights)
    weights[...] = np.nan
    np.testing.assert_allclose(plan(X), EXPECTED, atol=1e-5)


def test_device_arrays_stay_on_the_device_and_may_not_overlap(opencl):
    runtime = kw.Runtime(opencl)
    plan, x = runtime.plan(PROBLEM, WEIGHTS), runtime.to_device(X)
    y = plan(x)
    assert plan(x, out=y) is y
    runtime.finish()
    np.testing.assert_allclose(y.get(), EXPECTED, atol=1e-5)
    with pytest.raises(kw.InputError, match="overlaps x"):
        plan(x, out=x)


def test_a_problem_beyond_the_devices_memory_is_refused_by_name():
    runtime = kw.Runtime()
    runtime._device.memory = 2**20
    with pytest.raises(kw.DeviceError, match=r"poster needs 0\.3 GiB"):
        runtime.plan(kw.Upsample(name="poster", input=(1, 1, 4096, 4096), scale=2))


def test_packed_weights_and_scratch_count_against_the_devices_memory(device):
    runtime = kw.Runtime(device)
    runtime._device.memory = PROBLEM.bytes_moved
    with pytest.raises(kw.DeviceError, match=r"tight needs .* in all"):
        runtime.plan(PROBLEM.replace(name="tight"), WEIGHTS)


def test_a_device_array_on_another_queue_or_with_the_wrong_access_is_refused(opencl):
    import pyopencl as cl
    from pyopencl.array import Array

    runtime = kw.Runtime(opencl)
    plan, x = runtime.plan(PROBLEM, WEIGHTS), runtime.to_device(X)
    elsewhere = x.with_queue(cl.CommandQueue(x.context))
    with pytest.raises(kw.InputError, match="x is on another OpenCL queue"):
        plan(elsewhere)
    np.testing.assert_allclose(plan(elsewhere.with_queue(None)).get(), EXPECTED, atol=1e-5)

    def restricted(flags):
        return Array(x.queue, X.shape, X.dtype, data=cl.Buffer(x.context, flags, X.nbytes))

    with pytest.raises(kw.InputError, match="y's buffer is READ_ONLY"):
        plan(x, out=restricted(cl.mem_flags.READ_ONLY))
    with pytest.raises(kw.InputError, match="x's buffer is WRITE_ONLY"):
        plan(restricted(cl.mem_flags.WRITE_ONLY))


def test_arrays_from_a_memory_pool_are_taken(opencl):
    from pyopencl import array, tools

    runtime = kw.Runtime(opencl)
    queue = runtime.to_device(X).queue
    x = array.to_device(queue, X, allocator=tools.MemoryPool(tools.ImmediateAllocator(queue)))
    np.testing.assert_allclose(runtime.plan(PROBLEM, WEIGHTS)(x, out=array.empty_like(x)).get(), EXPECTED, atol=1e-5)


def test_buffers_in_the_hosts_memory_must_be_aligned_and_apart(opencl):
    import pyopencl as cl
    from pyopencl.array import Array

    runtime = kw.Runtime(opencl)
    plan, queue = runtime.plan(PROBLEM, WEIGHTS), runtime.to_device(X).queue
    memory = kw.Runtime().to_device(np.resize(X, 3 * X.size + 16)).view(np.uint8)

    def at(start):
        buffer = cl.Buffer(queue.context, cl.mem_flags.USE_HOST_PTR, hostbuf=memory[start : start + X.nbytes])
        return Array(queue, X.shape, X.dtype, data=buffer)

    with pytest.raises(kw.InputError, match="overlaps x"):
        plan(at(0), out=at(64))
    with pytest.raises(kw.InputError, match="does not start on a multiple"):
        plan(at(1))
    np.testing.assert_allclose(plan(at(0), out=at(-(-X.nbytes // 64) * 64)).get(), EXPECTED, atol=1e-5)


def test_a_containers_memory_limit_counts_as_the_machines(device, tmp_path, monkeypatch):
    (tmp_path / "none").write_text("max\n")
    (tmp_path / "limit").write_text(f"{2**28}\n")
    monkeypatch.setattr("kernelwright.backends.cpu._MEMORY_LIMITS", [tmp_path / n for n in ("none", "absent", "limit")])
    runtime = kw.Runtime(device)
    if not runtime._device.target.has("gpu"):
        with pytest.raises(kw.DeviceError, match=r"poster needs .* allows 0\.2 GiB"):
            runtime.plan(kw.Upsample(name="poster", input=(1, 1, 4096, 4096), scale=2))
