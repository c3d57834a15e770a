"""A C kernel as a program of its own, for sanitizers and emulators. Each buffer is one allocation of its exact size."""

import shutil
import subprocess

import numpy as np
import pytest

from kernelwright.backends.compiler import FLAGS
from kernelwright.errors import BuildError
from kernelwright.gen.kernel import ALIGNMENT
from kernelwright.tuner.check import difference

WARNINGS = ("-Wall", "-Wextra", "-Werror")

_MAIN = """
#include <stdio.h>
#include <stdlib.h>

static void in_reverse(kw_task *function, void *const *buffers, ptrdiff_t tasks, int threads) {
    (void)threads;
    while (tasks--) function(buffers, tasks, 0);
}

int main(void) {
    static const struct { size_t bytes, skew; int given, wanted; } specs[] = {SPECS};
    enum { COUNT = sizeof specs / sizeof *specs };
    static void *buffers[COUNT];
    for (int i = 0; i < COUNT; i++) {
        if (posix_memalign(&buffers[i], ALIGN, specs[i].skew + specs[i].bytes)) return 2;
        buffers[i] = memset((char *)buffers[i] + specs[i].skew, 0xff, specs[i].bytes);
        if (specs[i].given && fread(buffers[i], specs[i].bytes, 1, stdin) != 1) return 2;
    }
    kw_setup(buffers, in_reverse, 1);
    kw_run(buffers, in_reverse, 1);
    for (int i = 0; i < COUNT; i++)
        if (specs[i].wanted) fwrite(buffers[i], specs[i].bytes, 1, stdout);
    return 0;
}
"""


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def compile_fault(compiler, kernel, source, *options):
    """The compiler's complaints, warnings included, or None."""
    command = [*compiler, *FLAGS, *WARNINGS, *kernel.flags, "-x", "c", "-", *map(str, options)]
    run = subprocess.run(command, input=source, text=True, capture_output=True)
    return f"{kernel.header}{run.stderr[:3000]}" if run.returncode else None


def standalone_outputs(kernel, case, folder, compiler, options=(), runner=()):
    """The kernel's outputs when it is built and run so. Raises BuildError if either fails."""
    specs = []
    for buffer in kernel.buffers:
        # The caller's arrays are aligned to an element and no more.
        skew = buffer.nbytes // buffer.size if buffer.role in ("input", "output") else 0
        specs.append(
            f"{{{buffer.nbytes}, {skew}, {int(buffer.role in ('input', 'constant'))}, {int(buffer.role == 'output')}}}"
        )
    source = kernel.source + _MAIN.replace("SPECS", ", ".join(specs)).replace("ALIGN", str(ALIGNMENT))
    if complaint := compile_fault(compiler, kernel, source, *options, "-o", folder / "kernel", "-lm"):
        raise BuildError(complaint)
    given = b"".join(
        a.tobytes() for a in [*case.inputs, *(case.constants[b.name] for b in kernel.with_role("constant"))]
    )
    run = subprocess.run([*runner, folder / "kernel"], input=given, capture_output=True)
    if run.returncode:
        raise BuildError(f"{kernel.header}exit status {run.returncode}\n{run.stderr.decode()[:3000]}")
    start = 0
    for expected in case.expected:
        yield np.frombuffer(run.stdout, expected.dtype, expected.size, start).reshape(expected.shape)
        start += expected.nbytes


def standalone_fault(kernel, case, *how):
    """What is wrong with `standalone_outputs`, or None."""
    try:
        outputs = list(standalone_outputs(kernel, case, *how))
    except BuildError as error:
        return str(error)
    faults = (difference(got, want, case.tolerance) for got, want in zip(outputs, case.expected, strict=True))
    return next((kernel.header + wrong for wrong in faults if wrong), None)
