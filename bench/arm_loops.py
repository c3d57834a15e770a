"""Estimates the main loops of the default Arm convolutions with llvm-mca. No Arm hardware is needed, or timed.

    python -m bench.arm_loops [--layer NAME ...] [--compiler gcc clang] [--show]

A figure is multiply-adds a cycle in the microkernel's innermost loop, with all data in the first-level cache.
It needs aarch64-linux-gnu-gcc, clang, and llvm-mca 16 or later, which has a model of the Neoverse N1.
"""

import argparse
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import kernelwright as kw
from kernelwright.backends.compiler import FLAGS
from kernelwright.gen.kernel import Kernel
from kernelwright.gen.render import render
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import PROFILES
from kernelwright.ops import Problem

COMPILERS = {"gcc": ["aarch64-linux-gnu-gcc"], "clang": ["clang", "--target=aarch64-linux-gnu"]}
ITERATIONS = 200


class Case(NamedTuple):
    title: str
    profile: str
    fields: dict[str, Any]
    cores: tuple[str, ...] = ("neoverse-n1", "cortex-a55")


CASES = (
    Case("f32", "neon", {}),
    Case("f16 sums", "neon-fp16", {"dtype": "f16", "precision": "half"}),
    Case("8-bit, smlal", "neon", {"dtype": "i8"}),
    Case("8-bit, sdot", "neon-dot", {"dtype": "i8"}),
    Case("8-bit, udot", "neon-dot", {"dtype": "u8", "weight_dtype": "u8"}),
    Case("8-bit, smmla", "neon-i8mm", {"dtype": "i8"}, ("neoverse-n2", "cortex-a510")),
    Case("bf16", "neon-bf16", {"dtype": "bf16"}, ("neoverse-n2", "cortex-a510")),
)
LAYERS: dict[str, Problem] = {
    "up2x2": kw.ConvTranspose(input=(1, 128, 32, 32), out_channels=64, kernel=2, stride=2, layout="NHWC"),
    "up4x4": kw.ConvTranspose(input=(1, 128, 32, 32), out_channels=64, kernel=4, stride=2, padding=1, layout="NHWC"),
    "conv3x3": kw.Conv(input=(1, 64, 56, 56), out_channels=64, kernel=3, padding=1),
    "conv1x1": kw.Conv(input=(1, 256, 28, 28), out_channels=96, kernel=1),
    "to_rgb": kw.ConvTranspose(input=(1, 64, 64, 64), out_channels=3, kernel=4, stride=2, padding=1),
}
# The multiply-adds of each instruction.
PRODUCTS = {
    r"fmla\s+v\d+\.4s|(mla|smlal2?)\s": 4,
    r"fmla\s+v\d+\.8h|bfdot\s": 8,
    r"([su]dot|bfmmla)\s": 16,
    r"smmla\s": 32,
}


class Loop(NamedTuple):
    instructions: list[str]

    @property
    def products(self) -> int:
        """Less those that only sum the inputs, for asymmetric weights: they alone multiply by no lane."""
        by_lane = [line for line in self.instructions if re.search(r"\[\d\]$", line)]
        return _products(by_lane) or _products(self.instructions)

    @property
    def spills(self) -> int:
        """The instructions that move a vector to or from the stack."""
        return sum(bool(re.search(r"\s\{?\s*[qdsv]\d+.*\[sp\b", line)) for line in self.instructions)

    def rate(self, mca: str, core: str) -> float:
        command = [mca, "-mtriple=aarch64", f"-mcpu={core}", f"-iterations={ITERATIONS}"]
        report = _run(command, "\n".join(self.instructions))
        return self.products * ITERATIONS / int(re.findall(r"Total Cycles:\s+(\d+)", report)[0])


def _products(instructions: Sequence[str]) -> int:
    return sum(count for line in instructions for pattern, count in PRODUCTS.items() if re.match(pattern, line))


def _run(command: Sequence[str], text: str) -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def _innermost_loops(assembly: str) -> Iterator[Loop]:
    """Each run of instructions from a label to a branch back to it, with no other label between them."""
    label, instructions = "", list[str]()
    for line in (line.partition("//")[0].strip() for line in assembly.splitlines()):
        if line.endswith(":"):
            label, instructions = line[:-1], []
        elif line and not line.startswith((".", "#")):
            instructions.append(line)
            if re.match(r"b\.?\w\w\s|[ct]bn?z\s", line) and line.split()[-1] == label:
                yield Loop(instructions.copy())


def main_loop(kernel: Kernel, compiler: str) -> Loop:
    """The innermost loop of the microkernel that has the most multiply-adds."""
    command = [*COMPILERS[compiler], *FLAGS, *kernel.flags, "-fPIC", "-S", "-x", "c", "-", "-o", "-"]
    functions = re.findall(r"^multiply[\w.]*:.*?\.cfi_endproc", _run(command, kernel.source), re.MULTILINE | re.DOTALL)
    return max(_innermost_loops("\n".join(functions)), key=lambda loop: loop.products)


def default_kernel(layer: str, case: Case) -> Kernel:
    problem, target = LAYERS[layer].replace(**case.fields), PROFILES[case.profile]
    return render(problem, target, VariantSpace(problem, target).default())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--layer", nargs="+", choices=list(LAYERS), default=list(LAYERS))
    parser.add_argument("--compiler", nargs="+", choices=list(COMPILERS), default=list(COMPILERS))
    parser.add_argument("--mca", default="llvm-mca-19", help="the program (default: %(default)s)")
    parser.add_argument("--show", action="store_true", help="print each loop's instructions")
    options = parser.parse_args()
    for program in (options.mca, *(COMPILERS[name][0] for name in options.compiler)):
        if not shutil.which(program):
            parser.error(f"{program} is not installed")
    print("| Layer | Arithmetic | Algorithm | Compiler | Spills | Multiply-adds a cycle |\n|---|---|---|---|--:|---|")
    for layer in options.layer:
        for case in CASES:
            kernel = default_kernel(layer, case)
            for compiler in options.compiler:
                loop = main_loop(kernel, compiler)
                rates = ", ".join(f"{core} {loop.rate(options.mca, core):.1f}" for core in case.cores)
                print(f"| {layer} | {case.title} | {kernel.variant.algorithm} | {compiler} | {loop.spills} | {rates} |")
                if options.show:
                    print(kernel.variant, *loop.instructions, sep="\n    ")


if __name__ == "__main__":
    main()
