"""OpenMP's binding of the calling thread does not hide the process's other cores."""

import json
import os
import subprocess
import sys

import pytest

CORES = sorted(os.sched_getaffinity(0))
pytestmark = pytest.mark.skipif(len(CORES) < 2, reason="needs two cores")

# PyTorch loads the same library, with the same effect.
SCRIPT = """
import ctypes, json, os, pathlib, sys, tempfile, threading
os.sched_setaffinity(0, json.loads(sys.argv[1]))
ctypes.CDLL("libgomp.so.1")
bound = os.sched_getaffinity(0)
import kernelwright as kw
from kernelwright.tuner.process import Process
with tempfile.TemporaryDirectory() as folder:
    worker = Process(pathlib.Path(folder), threading.Event())
    workers_cores = len(os.sched_getaffinity(worker._popen.pid))
    worker.kill()
print(json.dumps([kw.Runtime()._device.target.cores, workers_cores]))
assert len(bound) == 1 and os.sched_getaffinity(0) == bound
"""


@pytest.mark.parametrize(
    ("setting", "allowed"),
    [({"OMP_PROC_BIND": "true"}, CORES), ({"OMP_PLACES": "threads"}, CORES), ({"OMP_PROC_BIND": "true"}, CORES[1:2])],
    ids=["bound", "places", "under taskset"],
)
def test_a_runtime_and_a_tuners_worker_get_the_cores_of_the_process(setting, allowed):
    command = [sys.executable, "-c", SCRIPT, json.dumps(allowed)]
    assert json.loads(subprocess.check_output(command, env=os.environ | setting)) == [len(allowed)] * 2
