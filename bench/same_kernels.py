"""Shows that a refactoring left kernels as they were in another checkout.

    python -m bench.same_kernels ../released --only c/gemm --profile avx2

Both checkouts render the same seeded problems and variants, which reach every value of every parameter. Their buffers,
launches, default variant and space must be equal. Each pair of kernels is then

    identical       the same source but for comments and spacing, or the same optimised code but for names
    bit-equal       other code that gives the same results, bit for bit
    different       anything else; the exit status is 1
    not comparable  other code that cannot run here, or a kernel that the other checkout lacks

The other checkout's sources, and all object code, are cached.
"""

import argparse
import hashlib
import inspect
import json
import os
import platform
import random
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench import rendered
from kernelwright.backends import open_device
from kernelwright.backends.cache import Cache
from kernelwright.backends.compiler import FLAGS
from kernelwright.gen.export.library import architecture_of
from kernelwright.gen.kernel import Kernel, Launch, Variant
from kernelwright.gen.registry import ALGORITHMS, load
from kernelwright.gen.target import PROFILES, Target
from kernelwright.ops import Problem, problem_from_dict
from kernelwright.ops.dtypes import random_array
from kernelwright.tuned.table import SHIPPED, read_folder
from kernelwright.tuner.check import Bench, Case, difference

# The tests have no type annotations.
problems, covering, ptx = (import_module(f"tests.support.{name}") for name in ("problems", "covering", "ptx"))

CLANG = "clang -x cl -cl-std=CL1.2 -target nvptx64-nvidia-nvcl -Xclang -cl-ext=+cl_khr_fp16 -O2 -S -emit-llvm -w"


class Pair(NamedTuple):
    """What both checkouts are asked to render."""

    problem: Problem
    target: Target
    variant: Variant

    @property
    def label(self) -> str:
        return f"{self.target.language}/{self.variant.algorithm}/{self.problem.op}"

    @property
    def request(self) -> str:
        variant = {"algorithm": self.variant.algorithm, "params": self.variant.params}
        return json.dumps({"problem": self.problem.to_dict(), "target": self.target.to_dict(), **variant})


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def folder(*names: str) -> Path:
    path = Cache().folder.joinpath("same-kernels", *names)
    path.mkdir(parents=True, exist_ok=True)
    return path


def selected(options: argparse.Namespace, label: str) -> bool:
    return not options.only or any(text.lower() in label.lower() for text in options.only)


def drawn(options: argparse.Namespace) -> Iterator[Pair]:
    for path, ops, languages in ALGORITHMS:
        name = load(path).name
        for language in languages:
            if not selected(options, " ".join([path, *(f"{language}/{name}/{op}" for op in ops)])):
                continue
            targets = [t for t in reversed(PROFILES.values()) if t.language == language]
            targets = [t for t in targets if not options.profile or t.profile in options.profile]
            preferred = sorted(targets, key=lambda target: target.is_arm)
            yield from map(Pair._make, covering.covering(path, preferred, seed=options.seed)[0])
            for number in range(options.draws if targets else 0):
                rng = random.Random(f"{language} {name} {ops} {options.seed} {number}")
                for turn in range(len(targets)):
                    target = targets[(number + turn) % len(targets)]
                    if pair := problems.draw_pair(rng, path, target):
                        yield Pair(pair[0], target, pair[1])
                        break


def shipped(options: argparse.Namespace) -> Iterator[Pair]:
    for table in read_folder(SHIPPED).values():
        for entry in table.entries.values():
            pair = Pair(problem_from_dict(entry.problem), table.hardware.target, entry.variant)
            names = [
                p for p, ops, languages in ALGORITHMS if pair.problem.op in ops and pair.target.language in languages
            ]
            names = [path for path in names if load(path).name == entry.variant.algorithm]
            on_profile = not options.profile or pair.target.profile in options.profile
            if on_profile and selected(options, " ".join([pair.label, *names])):
                yield pair


def rendered_by(checkout: Path, pairs: list[Pair]) -> list[Any]:
    files = sorted(p for top in ("gen", "templates", "kernelwright/ops") for p in (checkout / top).rglob("*.*"))
    store = folder("sources", digest([p.read_bytes() for p in files if p.suffix in (".py", ".mako")]))
    paths = {pair.request: store / digest(pair.request) for pair in pairs}
    if absent := [request for request, path in paths.items() if not path.exists()]:
        command, env = [sys.executable, "-P", rendered.__file__], os.environ | {"PYTHONPATH": str(checkout)}
        answers = subprocess.check_output(command, input="\n".join(absent), env=env, text=True)
        for request, answer in zip(absent, answers.splitlines(), strict=True):
            paths[request].write_text(answer)
    return [json.loads(paths[pair.request].read_text()) for pair in pairs]


def tokens(source: str) -> list[str]:
    """Without comments and spacing. Line ends count only after a directive."""
    code = re.sub(r'("(?:\\.|[^"\\])*")|/\*.*?\*/|//[^\n]*', lambda m: m[1] or " ", source, flags=re.DOTALL)
    code = re.sub(r"(?m)^\s*#.*", lambda m: m[0] + " END_OF_DIRECTIVE", code.replace("\\\n", " "))
    return re.findall(r'"(?:\\.|[^"\\])*"|[\w.]+|[-+&|<>=]+|\S', code)


def numbered(text: str, pattern: str) -> str:
    """Each name that matches becomes the number of its first appearance."""
    numbers: dict[str, int] = {}
    return re.sub(pattern, lambda match: f"<{numbers.setdefault(match[0], len(numbers))}>", text)


def object_code(kernel: Kernel, target: Target) -> Path:
    """A file with the kernel's assembly (C) or optimised LLVM IR (OpenCL), without the names that the source chose."""
    if kernel.language == "opencl":
        command = CLANG.split()
    else:
        machine = architecture_of(target) or platform.machine()
        compiler = "gcc" if machine == platform.machine() else f"{machine}-linux-gnu{'eabihf' * (machine == 'arm')}-gcc"
        command = [compiler, *FLAGS, *kernel.flags, "-x", "c", "-S", "-w", "-fPIC"]
    path = folder("code") / digest(inspect.getsource(object_code), command, tokens(kernel.body))
    if path.exists():
        return path
    text = subprocess.run(
        [*command, "-", "-o", "-"], input=kernel.body, text=True, capture_output=True, check=True
    ).stdout
    if kernel.language == "opencl":
        text = re.sub(r"(?m)\s*;[^\"\n]*$|^source_filename.*|, !srcloc !\d+|^!.*\n| !kernel_arg_\w+ !\d+", "", text)
        text = re.sub(r"(?m)^([\w.]+):", r"%\1:", text)
        symbols = re.findall(r"(?m)^(?:define [^@]*)?(@[\w.]+)", text)
        local = [r"%[\w.]+", r"!\d+"]
    else:
        text = re.sub(r"(?m)^\s*\.(file|ident|cfi_\w+|size)\b.*\n|^\.LF[BE]\d+:\n|^\s*(#|//) ?\d+ \".*\n", "", text)
        symbols, local = re.findall(r"(?m)^([A-Za-z_][\w.]*):", text), [r"\.L\w+"]
    names = [rf"(?<![\w.%]){re.escape(symbol)}(?![\w.])" for symbol in symbols]
    path.write_text(numbered(text, "|".join(local + names)))
    return path


def interface(answer: Any) -> dict[str, Any]:
    """What must be equal whatever the code is. Names are free, so buffers and functions go by their order."""
    kernel = Kernel.from_dict(answer["kernel"])
    place = {buffer.name: index for index, buffer in enumerate(kernel.buffers)}
    functions = list(dict.fromkeys(launch.function for launch in kernel.setup + kernel.launches))

    def unnamed(launch: Launch) -> tuple[object, ...]:
        buffers = [[place[name] for name in names] for names in (launch.args, launch.writes, launch.offsets)]
        return functions.index(launch.function), launch.grid, launch.local, buffers

    return {
        "buffers": [(buffer.dtype, buffer.size, buffer.role) for buffer in kernel.buffers],
        "setup": list(map(unnamed, kernel.setup)),
        "launches": list(map(unnamed, kernel.launches)),
        "flags": kernel.flags,
        "version": kernel.version,
        "default": answer["default"],
        "space": answer["space"],
    }


@cache
def device_for(language: str) -> Any:
    return open_device("cpu" if language == "c" else language)


def results(kernel: Kernel, pair: Pair, case: Case, emulate: bool, stand_ins: str) -> list[Any] | None:
    """The outputs; None if the kernel cannot run here."""
    device = device_for(kernel.language)
    if not device.target.runs(pair.target):
        if pair.target.is_arm and covering.size_class(pair.problem) <= 1:
            standalone = import_module("tests.support.standalone")
            compiler, options, emulator = standalone.arm_tools(pair.target)
            tools = compiler, [*options, "-w"], emulator
            return list(standalone.standalone_outputs(kernel, case, folder("emulated"), *tools))
        if not pair.target.has("nvidia") or ("mma" in kernel.body and not emulate):
            return None
        kernel = ptx.emulated(kernel, stand_ins) if "asm" in kernel.body else kernel
    _, arrays = Bench(device, case).first_results(device.build(kernel, Cache()))
    if arrays is None:
        raise RuntimeError("a kernel wrote outside its buffers")
    return list(arrays[len(case.inputs) :])


def compare_code(pair: Pair, theirs: Any, ours: Any) -> tuple[str, str]:
    """(verdict, detail). The verdict is empty if only running the kernels can tell."""
    if "error" in ours:
        return "different", f"this checkout: {ours['error']}"
    if "error" in theirs:
        return "not comparable", f"the other checkout: {theirs['error']}"
    before, after = interface(theirs), interface(ours)
    if changes := [f"{key}: {before[key]} became {after[key]}" for key in before if before[key] != after[key]]:
        return "different", "\n    ".join(changes)
    kernels = [Kernel.from_dict(answer["kernel"]) for answer in (theirs, ours)]
    if tokens(kernels[0].body) == tokens(kernels[1].body):
        return "identical", ""
    try:
        old, new = (object_code(kernel, pair.target) for kernel in kernels)
    except subprocess.CalledProcessError as error:
        return "different", f"does not compile: {error.stderr[:1500]}"
    return ("identical", "") if old.read_text() == new.read_text() else ("", f"object code: diff {old} {new}")


def compare_results(pair: Pair, theirs: Any, ours: Any, emulate: bool, checkout: Path) -> tuple[str, str]:
    rng, problem = np.random.default_rng(0), pair.problem
    inputs, constants = problem.sample_inputs(rng), problem.prepare(**problem.sample_operands(rng))
    # The kernels are compared with each other, so the reference, which is slow for large layers, is not computed.
    blank = [random_array(rng, tensor.shape, tensor.dtype) for tensor in problem.outputs]
    case = Case(inputs, constants, blank, 0)
    try:
        # Each checkout has its own stand-ins for the PTX instructions.
        their_stand_ins = (checkout / "tests/support/ptx.cl").read_text()
        old = results(Kernel.from_dict(theirs["kernel"]), pair, case, emulate, their_stand_ins)
        new = results(Kernel.from_dict(ours["kernel"]), pair, case, emulate, ptx.PRELUDE)
    except Exception as error:
        return "different", f"failed to run: {str(error)[:1500]}"
    if old is None or new is None:
        return "not comparable", "cannot run here (tensor cores need --emulate)"
    wrong = next(filter(None, (difference(got, want, 0) for got, want in zip(new, old, strict=True))), None)
    return ("different", f"results: {wrong}") if wrong else ("bit-equal", "")


def explain(pair: Pair, verdict: str, details: list[str], answers: list[Any]) -> None:
    sources = [folder("diffs") / f"{digest(pair.request)}.{side}" for side in ("old", "new")]
    for path, answer in zip(sources, answers, strict=True):
        path.write_text(Kernel.from_dict(answer["kernel"]).source if "kernel" in answer else "")
    lines = [pair.problem.key, *filter(None, details), "source: diff -w {} {}".format(*sources)]
    print(f"{verdict}: {pair.variant} on {pair.target.profile}", *lines, sep="\n    ", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path, help="the other checkout")
    parser.add_argument(
        "--only", action="append", metavar="TEXT", help="part of LANGUAGE/ALGORITHM/OP or of a registry path"
    )
    # CUDA's kernels are those of NVIDIA's OpenCL, respelled.
    profiles = [name for name, target in PROFILES.items() if target.language != "cuda"]
    parser.add_argument("--profile", action="append", choices=profiles)
    parser.add_argument(
        "--draws", type=int, default=8, help="further random kernels of each algorithm, over all profiles"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shipped", action="store_true", help="also every entry of the shipped tables")
    parser.add_argument("--jobs", type=int, default=1, help="compilers at a time")
    parser.add_argument("--no-run", action="store_true", help="count other object code as not comparable")
    parser.add_argument("--emulate", action="store_true", help="run tensor core kernels on stand-ins; slow")
    parser.add_argument("--verbose", action="store_true", help="also show the bit-equal kernels")
    options = parser.parse_args()
    pairs = [*drawn(options), *(shipped(options) if options.shipped else ())]
    if not pairs:
        parser.error("no algorithm matches --only and --profile")
    theirs = rendered_by(options.checkout.resolve(), pairs)
    ours = [json.loads(rendered.rendered(pair.request)) for pair in pairs]
    counts: dict[str, Counter[str]] = {}
    with ThreadPoolExecutor(options.jobs) as pool:
        verdicts = pool.map(compare_code, pairs, theirs, ours)
        for pair, old, new, (verdict, code) in zip(pairs, theirs, ours, verdicts, strict=True):
            outcome = ""
            if not verdict:
                verdict, outcome = (
                    ("not comparable", "not run")
                    if options.no_run
                    else compare_results(pair, old, new, options.emulate, options.checkout)
                )
            if verdict in ("different", "not comparable") or (options.verbose and verdict == "bit-equal"):
                explain(pair, verdict, [outcome, code], [old, new])
            counts.setdefault(pair.label.rpartition("/")[0], Counter())[verdict] += 1
    counts["all"] = sum(counts.values(), Counter())
    for label, count in counts.items():
        columns = (f"{count[v]:4} {v}" for v in ("identical", "bit-equal", "different", "not comparable"))
        print(f"{label:24}", *columns)
    return int(counts["all"]["different"] > 0)


if __name__ == "__main__":
    sys.exit(main())
