"""Writing exported projects, and building them with every warning an error."""

import glob
import os
import subprocess

import pytest

from kernelwright.backends.compiler import FLAGS
from kernelwright.gen.export.library import Device, Library, by_name
from kernelwright.gen.export.project import project_files, write_project
from kernelwright.gen.space import VariantSpace
from tests.support.standalone import WARNINGS, require

# Instrumented code is slow to optimise.
SANITIZERS = "-O1 -fsanitize=address,undefined -fno-sanitize-recover=all"
ARM = "CC=aarch64-linux-gnu-gcc", "LDFLAGS=-static"


def untuned(target, name=None):
    return Device(name or target.profile, target, lambda problem: (VariantSpace(problem, target).default(), "default"))


def export(folder, problems, devices, prefix="kw"):
    write_project(folder, project_files(Library(by_name(problems), devices), prefix, FLAGS))
    return folder


def attempt(*command, cwd=None, **environment):
    require(command[0])
    # Neither the caller's make nor its choice of compiler is to reach these builds.
    inherited = {name: value for name, value in os.environ.items() if name not in ("MAKEFLAGS", "CC", "CFLAGS")}
    return subprocess.run(
        list(map(str, command)), cwd=cwd, env=inherited | environment, capture_output=True, text=True, errors="replace"
    )


def succeed(*command, **options):
    """The output of a command that must not fail."""
    run = attempt(*command, **options)
    assert run.returncode == 0, f"{run.stdout[-3000:]}\n{run.stderr[-3000:]}"
    return run.stdout


def require_opencl_for_c():
    """The driver of the pocl extra is PyOpenCL's alone: a C program needs the system's, and the headers."""
    if attempt("gcc", "-E", "-include", "CL/cl.h", "-x", "c", os.devnull).returncode:
        pytest.skip("OpenCL's headers are not installed (ocl-icd-opencl-dev)")
    if not glob.glob("/etc/OpenCL/vendors/*pocl*"):
        pytest.skip("the system has no PoCL (pocl-opencl-icd)")


def make(folder, *arguments, flags="", **environment):
    return succeed("make", "-s", "-j2", f"CFLAGS={' '.join(WARNINGS)} {flags}", *arguments, cwd=folder, **environment)


def results(output):
    """Of the self-test's lines, {(kernel, profile): verdict}, with "chosen" for the right results of those."""
    found = {}
    for line in output.splitlines():
        verdict, _, rest = line.partition(" ")
        if verdict in ("ok", "skipped", "FAILED"):
            name, _, place = rest.strip().partition(": ")[0].rpartition(" on ")
            found[name, place.split()[0]] = "chosen" if verdict == "ok" and "(chosen)" in place else verdict
    return found
