"""A failure that comes from the machine, and not from the kernel, is never stored as a fact about the kernel."""

import itertools
import signal

import pytest

import kernelwright as kw
from kernelwright.backends import open_device
from kernelwright.gen.kernel import Variant
from kernelwright.gen.render import render
from kernelwright.tuned.table import store
from kernelwright.tuner.journal import Journal, journal_path
from kernelwright.tuner.process import Process
from kernelwright.tuner.results import Trial
from tests.tuner.toy import Toy, entries, history

SLOW, FAST = 2000, 5


def digest(how):
    return render(Toy(), open_device().target, Variant("twice", {"how": how})).digest


@pytest.fixture
def signal_worker(monkeypatch):
    """Sends a signal to the worker just before a step on one variant, so many times."""

    def install(how, step, sent, times):
        key, count, call = digest(how), itertools.count(), Process.call

        def disturbed(process, method, *arguments, **options):
            if (method, *arguments[:1]) == (step, key) and next(count) < times:
                process._popen.send_signal(sent)
            return call(process, method, *arguments, **options)

        monkeypatch.setattr(Process, "call", disturbed)

    return install


@pytest.mark.parametrize(
    ("step", "sent", "times"),
    [("sample", signal.SIGKILL, 1), ("build", signal.SIGTERM, 1000), ("sample", signal.SIGSEGV, 1)],
    ids=["killed once", "killed every time", "crashed once"],
)
def test_a_stored_entry_outlives_the_loss_of_the_worker_that_times_it(
    variants, tables, signal_worker, step, sent, times
):
    variants(SLOW, FAST)
    kw.tune([Toy()], tables=tables)
    before = entries(tables)
    signal_worker(FAST, step, sent, times)
    (result,) = kw.tune([Toy()], tables=tables)
    assert entries(tables) == before and result.variant.params == {"how": FAST}


def test_a_candidate_whose_worker_is_killed_is_tried_again_at_once(variants, tables, signal_worker):
    variants(SLOW, FAST)
    signal_worker(FAST, "check", signal.SIGKILL, 1)
    (result,) = kw.tune([Toy()], tables=tables)
    assert (result.variant.params, result.failures) == ({"how": FAST}, {})


def test_a_later_run_retries_the_failures_that_may_not_recur(variants, tables):
    earlier = {
        1: [("crash", "the worker ended (Killed)")] * 2,
        2: [("timeout", "its check did not end within 2.0 s")],
        3: [("build", "cc1: out of memory")],
        4: [("timeout", "its check did not end within 2.0 s")] * 2,
        5: [("crash", "the worker ended (Segmentation fault)")],
        6: [("wrong", "1 of 64 values differ")],
    }
    variants(SLOW, *earlier)
    device = open_device()
    path = journal_path(tables, device.hardware, Toy().to_dict())
    journal = Journal(path, f"{device.toolchain}, tolerance {Toy().tolerance}", None)
    journal.add(Trial(Variant("twice", {"how": SLOW}), 1.0, digest=digest(SLOW)))
    for how, failures in earlier.items():
        for kind, message in failures:
            journal.add(Trial(Variant("twice", {"how": how}), None, kind, message, digest(how)))
    kw.tune([Toy()], tables=tables)
    assert [trial.variant.params["how"] for trial in history(tables) if trial.failure] == [4, 5, 6]


def test_an_entry_gets_the_time_of_a_default_that_failed_only_before(variants, tables):
    variants(SLOW, FAST)
    (first,) = kw.tune([Toy()], tables=tables / "first")
    store(tables, first.hardware, [entries(tables / "first")[0]._replace(default_time=None)])
    (second,) = kw.tune([Toy()], tables=tables)
    assert second.time == first.time < second.default_time
