"""Every test gets its own tables folder and shares one cache. In CI a skip is a failure."""

import os
import signal

import pytest

import kernelwright as kw
from kernelwright.backends import open_device
from kernelwright.backends.cpu import CpuDevice


def pytest_addoption(parser):
    parser.addoption("--long", type=int, default=1, metavar="N", help="run the seeded tests on N times as many seeds")
    parser.addoption("--seed", type=int, action="append", help="run the seeded tests on this seed alone")


def pytest_configure(config):
    # A background job ignores SIGINT. The processes that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Building kernels is most of the tests' time, and PoCL builds a quarter faster if it optimizes less.
    if config.getoption("long") == 1:
        os.environ.setdefault("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")
    config.addinivalue_line("markers", "seeds(count): run the test for each `seed` below count; see --long and --seed")


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("seeds"):
        option = metafunc.config.getoption
        metafunc.parametrize("seed", option("seed") or range(marker.args[0] * option("long")))


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    if "KERNELWRIGHT_CACHE" not in os.environ:
        os.environ["KERNELWRIGHT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    # Threads that spin between calls would starve the other test processes.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")


@pytest.fixture(autouse=True)
def own_tables(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("KERNELWRIGHT_TABLES", str(tmp_path_factory.mktemp("tables")))


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_calm():
    """Beside other tests the machine is never calm."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kernelwright.tuner.run.RETRY_SECONDS_PER_SLICE", 0)
        yield


@pytest.fixture(scope="session")
def opencl():
    """The spec of an OpenCL device."""
    try:
        open_device("opencl")
    except kw.DeviceError as error:
        pytest.skip(str(error))
    return "opencl"


@pytest.fixture(scope="session")
def on_mobile_driver():
    """Calls a function in a process whose OpenCL driver has what the kernels for mobile GPUs use."""
    from tests.support.mobile import driver_process

    with driver_process() as call:
        yield call


@pytest.fixture(params=["cpu", "opencl"])
def device(request):
    """The spec of each back end's device."""
    return request.getfixturevalue("opencl") if request.param == "opencl" else "cpu"


@pytest.fixture
def builds(monkeypatch):
    """The C kernels that are built during the test, whether by the compiler or from the cache."""
    kernels, build = [], CpuDevice.build

    def counted(device, kernel, cache):
        kernels.append(kernel)
        return build(device, kernel, cache)

    monkeypatch.setattr(CpuDevice, "build", counted)
    return kernels


@pytest.fixture(params=["NCHW", "NHWC"])
def layout(request):
    return request.param


def _fail_if_skipped(report):
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"CI may skip nothing: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))
