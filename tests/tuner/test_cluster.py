import json
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import kernelwright as kw
from kernelwright.ops.sizes import symbol
from kernelwright.tuner.dask_task import _stop_if_cancelled
from tests.tuner.toy import Fatal, entries, history, wait_until, workers_under

distributed = pytest.importorskip("distributed", reason="needs the cluster extra")

PROBLEMS = [kw.Upsample(input=(1, 8, 8, width), scale=2) for width in (8, 16, 24)]


@pytest.fixture
def running_cluster(tmp_path):
    """An ordinary scheduler and two workers on loopback: its address, and the workers by their pids."""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    processes = []

    def dask(*arguments):
        common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *arguments, *common, "--scheduler-file", tmp_path / "scheduler"]
        processes.append(subprocess.Popen(command, env=environment, cwd=tmp_path, stderr=subprocess.DEVNULL))

    try:
        dask("scheduler", "--port", "0")
        dask("worker", "--no-nanny")
        dask("worker", "--no-nanny")
        wait_until((tmp_path / "scheduler").exists)
        with distributed.Client(scheduler_file=tmp_path / "scheduler", set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
        yield json.loads((tmp_path / "scheduler").read_text())["address"], {p.pid: p for p in processes[1:]}
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_lost_workers_problem_goes_to_another_and_the_table_is_complete(running_cluster, tables, scratch):
    address, workers = running_cluster
    killed = []

    def kill_the_busy_worker():
        wait_until(lambda: entries(tables) and workers_under(scratch))
        while not killed:
            for child in workers_under(scratch):
                try:
                    parent = int(Path(f"/proc/{child}/stat").read_text().rpartition(")")[2].split()[1])
                except OSError:
                    continue
                if parent in workers and not killed:
                    workers[parent].kill()
                    killed.append(parent)

    killer = threading.Thread(target=kill_the_busy_worker, daemon=True)
    killer.start()
    results = kw.tune(PROBLEMS, "cpu", tables=tables, trials=2, cluster=address)
    assert killed
    assert [(result.problem, result.trials, result.error) for result in results] == [(p, 2, None) for p in PROBLEMS]
    runtime = kw.Runtime(tables=tables)
    assert [runtime.plan(problem).origin for problem in PROBLEMS] == ["tuned"] * 3

    before = history(tables, PROBLEMS[0])
    kw.tune(PROBLEMS[:1], "cpu", tables=tables, trials=3, cluster=address)
    assert history(tables, PROBLEMS[0])[:-1] == before
    with pytest.raises(kw.DeviceError, match="none of the cluster's 1 workers"):
        kw.tune(PROBLEMS, "opencl:name=no such card", tables=tables, cluster=address)

    any_width = kw.Upsample(input=(1, 8, 8, symbol("width", 8)), scale=2)
    results = kw.tune(any_width, "cpu", tables=tables, trials=1, cluster=address, sizes=[{"width": 5}, {"width": 40}])
    assert [result.problem.size_symbols["width"] for result in results if result.variant] == [5, 40]
    assert kw.Runtime(tables=tables).plan(any_width).origin == "tuned"


def test_a_problem_that_kills_its_dask_worker_fails_and_the_others_are_tuned(tables, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.setattr("kernelwright.tuner.cluster.MAX_LOSSES", 2, raising=False)
    monkeypatch.setattr("kernelwright.tuner.cluster.WAIT_SECONDS", 60, raising=False)
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as restarting:
        # The budget only keeps the test from hanging if the task is retried for ever.
        fatal, other = kw.tune(
            [Fatal(), PROBLEMS[0]], "cpu", tables=tables, trials=1, budget=120, cluster=restarting.scheduler_address
        )
    assert "Dask worker died 2 times" in fatal.error
    assert other.variant and len(entries(tables)) == 1


def test_an_address_with_no_scheduler_is_named(tables, monkeypatch):
    from kernelwright.tuner import cluster

    monkeypatch.setattr(cluster, "WAIT_SECONDS", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(kw.DeviceError, match=address):
            kw.tune(PROBLEMS, tables=tables, cluster=address)


def test_a_dashboards_address_is_refused_before_any_connection(tables, monkeypatch):
    monkeypatch.setattr(distributed, "Client", None)
    with pytest.raises(kw.InputError, match="not a Dask scheduler's address"):
        kw.tune(PROBLEMS, tables=tables, cluster="http://127.0.0.1:8787/status")


def test_a_cluster_with_no_worker_says_how_to_start_one(tables, monkeypatch):
    monkeypatch.setattr("kernelwright.tuner.cluster.WAIT_SECONDS", 0.5)
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, **options) as empty, pytest.raises(kw.DeviceError, match="dask worker"):
        kw.tune(PROBLEMS, tables=tables, cluster=empty.scheduler_address)


def test_a_task_notices_that_its_caller_has_cancelled_it():
    """Dask has no public way to ask, so this guards what is read of the worker's state."""

    def work():
        distributed.Event("started").set()
        with pytest.raises(kw.DeviceError, match="cancelled"):
            wait_until(lambda: _stop_if_cancelled(None), seconds=10)
        distributed.Event("stopped").set()

    options = {
        "host": "127.0.0.1",
        "scheduler_port": 0,
        "dashboard_address": "127.0.0.1:0",
        "protocol": "tcp",
        "processes": False,
    }
    with distributed.LocalCluster(n_workers=1, **options) as cluster, distributed.Client(cluster) as client:
        future = client.submit(work)
        assert distributed.Event("started").wait(10)
        future.cancel()
        assert distributed.Event("stopped").wait(10)
