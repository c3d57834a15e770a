"""The threads of an exported library that is built without OpenMP."""

import os
from pathlib import Path

from kernelwright.gen.render import TEMPLATES
from tests.support.exported import attempt, succeed
from tests.support.standalone import WARNINGS


def test_each_task_runs_once_and_every_worker_joins_even_after_a_fork(tmp_path):
    backends, program = TEMPLATES.with_name("backends"), tmp_path / "pool"
    sources = Path(__file__).with_name("thread_pool.c"), backends / "threads.c", TEMPLATES / "export/src/thread_pool.c"
    succeed("gcc", *WARNINGS, "-O2", "-DKW_THREAD_POOL", "-pthread", f"-I{backends}", *sources, "-o", program)
    for wanted, threads in {"3": 3, "": len(os.sched_getaffinity(0))}.items():
        run = attempt(program, OMP_NUM_THREADS=wanted)
        assert (run.returncode, run.stderr) == (threads % 256, "")
