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

# For each Arm profile, an emulated core that has no later instructions.
ARM_CORES = {
    "neon32": "cortex-a9",
    "neon32-fma": "cortex-a7",
    "neon": "cortex-a53",
    "neon-dot": "cortex-a76",
    "neon-fp16": "cortex-a76",
    "neon-i8mm": "max",
    "neon-bf16": "max",
}

_MAIN = """
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>

long syscall(long number, ...); /* <unistd.h> would clash with a kernel that has a function `read` */

static void in_reverse(kw_task *function, void *const *buffers, ptrdiff_t tasks, int threads) {
    (void)threads;
    while (tasks--) function(buffers, tasks, 0);
}

int main(void) {
#ifdef __AMX_TILE__ /* A new program does not inherit the permission. */
    if (syscall(SYS_arch_prctl, 0x1023L /* ARCH_REQ_XCOMP_PERM */, 18L /* XFEATURE_XTILEDATA */)) return 3;
#endif
    static const struct { size_t bytes, skew; int given, wanted; } runs[][BUFFERS] = {SPECS};
    for (size_t run = 0; run < sizeof runs / sizeof *runs; run++) {
        static void *buffers[BUFFERS];
        for (int i = 0; i < BUFFERS; i++) {
            const size_t bytes = runs[run][i].bytes, skew = runs[run][i].skew;
            if (posix_memalign(&buffers[i], ALIGN, skew + bytes)) return 2;
            buffers[i] = memset((char *)buffers[i] + skew, 0xff, bytes);
            if (runs[run][i].given && fread(buffers[i], bytes, 1, stdin) != 1) return 2;
        }
        kw_setup(buffers, in_reverse, 1);
        kw_run(buffers, in_reverse, 1);
        for (int i = 0; i < BUFFERS; i++)
            if (runs[run][i].wanted) fwrite(buffers[i], runs[run][i].bytes, 1, stdout);
    }
    return 0;
}
"""


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def arm_tools(target, clang=False):
    """The compiler, its options and the emulator for an Arm target, as `standalone_fault` takes them."""
    triple = "aarch64-linux-gnu" if target.has("neon") else "arm-linux-gnueabihf"
    compiler = ["clang", f"--target={triple}"] if clang else [f"{triple}-gcc"]
    emulator = f"qemu-{triple.partition('-')[0]}"
    require(f"{triple}-gcc", compiler[0], emulator)
    return compiler, ["-static"], [emulator, "-cpu", ARM_CORES[target.profile]]


def compile_fault(compiler, kernel, source, *options):
    """The compiler's complaints, warnings included, or None."""
    command = [*compiler, *FLAGS, *WARNINGS, *kernel.flags, "-x", "c", "-", *map(str, options)]
    run = subprocess.run(command, input=source, text=True, capture_output=True)
    return f"{kernel.header}{run.stderr[:3000]}" if run.returncode else None


def _specs(kernel):
    """The program's description of each buffer, and of an open kernel's sizes after them."""
    rows = [
        # The caller's arrays are aligned to an element and no more.
        (
            b.nbytes,
            b.nbytes // b.size * (b.role in ("input", "output")),
            b.role in ("input", "constant"),
            b.role == "output",
        )
        for b in kernel.buffers
    ]
    rows += [(4 * len(kernel.extents), 0, True, False)] * bool(kernel.extents)
    return ["{{{:d}, {:d}, {:d}, {:d}}}".format(*row) for row in rows]


def _outputs(runs, folder, compiler, options=(), runner=()):
    """The outputs of each (kernel, case) in turn. The kernels are one source at different sizes."""
    first, given = runs[0][0], []
    specs = ", ".join(f"{{{', '.join(_specs(kernel))}}}" for kernel, _ in runs)
    main = _MAIN.replace("SPECS", specs).replace("BUFFERS", str(len(_specs(first)))).replace("ALIGN", str(ALIGNMENT))
    if complaint := compile_fault(compiler, first, first.source + main, *options, "-o", folder / "kernel", "-lm"):
        raise BuildError(complaint)
    for kernel, case in runs:
        given += [
            *case.inputs,
            *(case.constants[b.name] for b in kernel.with_role("constant")),
            np.int32(kernel.extents),
        ]
    run = subprocess.run([*runner, folder / "kernel"], input=b"".join(a.tobytes() for a in given), capture_output=True)
    if run.returncode:
        raise BuildError(f"{first.header}exit status {run.returncode}\n{run.stderr.decode()[:3000]}")
    start = 0
    for expected in (array for _, case in runs for array in case.expected):
        yield np.frombuffer(run.stdout, expected.dtype, expected.size, start).reshape(expected.shape)
        start += expected.nbytes


def standalone_outputs(kernel, case, *how):
    """The kernel's outputs when it is built and run so. Raises BuildError if either fails."""
    return _outputs([(kernel, case)], *how)


def runs_fault(runs, *how):
    """What is wrong with any of the outputs of these (kernel, case), or None."""
    try:
        outputs = list(_outputs(runs, *how))
    except BuildError as error:
        return str(error)
    wanted = [(array, case.tolerance) for _, case in runs for array in case.expected]
    faults = (difference(got, *want) for got, want in zip(outputs, wanted, strict=True))
    return next((runs[0][0].header + wrong for wrong in faults if wrong), None)


def standalone_fault(kernel, case, *how):
    return runs_fault([(kernel, case)], *how)
