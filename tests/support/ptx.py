"""Runs kernels that were generated for NVIDIA's GPUs on any OpenCL device."""

import dataclasses
import re
from pathlib import Path

PRELUDE = Path(__file__).with_suffix(".cl").read_text()


def emulated(kernel, prelude=PRELUDE):
    """The kernel with portable stand-ins for its PTX instructions."""
    body = re.sub(r"__local uint4 memory\[\d+\];", r"\g<0> EMULATION_STATE", kernel.body)
    # Each emulated instruction has barriers, and a CPU driver takes long over many copies of those.
    body = re.sub(r"#pragma unroll.*", "#pragma unroll 1", body)
    return dataclasses.replace(kernel, body=prelude + body)
