"""kernelwright generate"""

import itertools
import random
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from kernelwright.backends import open_device
from kernelwright.cli import figures, options, terminal
from kernelwright.errors import InputError
from kernelwright.gen.kernel import Kernel, Variant
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import PROFILES, Target
from kernelwright.gen.target import profile as named_profile
from kernelwright.ops import Problem, fields

# The rest of a spread comes from this share of each algorithm's space, the cheapest by its estimate.
_PROMISING_SHARE = 0.25


def generate(
    workload: options.WorkloadArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    target: Annotated[
        str | None, typer.Option(metavar="c|opencl", help="The language; by default the profile's, or c.")
    ] = None,
    profile: Annotated[
        str | None,
        typer.Option(
            metavar="P",
            help=f"Stands for the device: {', '.join(PROFILES)}. By default this processor, or desktop-gpu.",
        ),
    ] = None,
    variants: Annotated[str, typer.Option(metavar="N|all", help="How many sources for each problem.")] = "16",
    layout: options.LayoutOption = None,
    dtype: options.DtypeOption = None,
    only: options.OnlyOption = None,
    shape: options.ShapeOption = None,
) -> None:
    """Write readable .c or .cl sources and a manifest, with no device. `tune` takes that folder on the target."""
    from kernelwright.workloads.generated import write_generated

    count, out = _count(variants), options.output_folder(out)
    work = options.open_workload(workload, layout, dtype, only, shape)
    chosen = _target(target if target or profile else work.language, profile)
    spaces = [VariantSpace(problem, chosen) for problem in dict.fromkeys(work.problems)]
    rows = []

    def rendered() -> Iterator[tuple[Problem, list[Kernel]]]:
        with terminal.progress_bars() as bars:
            task = bars.add_task("Generating", total=len(spaces), status="")
            for space in spaces:
                problem, legal = space.problem, space.all()
                bars.update(task, status=terminal.printable(problem.label))
                kernels = list(itertools.islice(_distinct_kernels(space, legal), count))
                algorithms = ", ".join(dict.fromkeys(kernel.variant.algorithm for kernel in kernels))
                rows.append(
                    [problem.label, figures.form(problem.to_dict()), str(len(kernels)), str(len(legal)), algorithms]
                )
                yield problem, kernels
                bars.advance(task)

    manifest = write_generated(out, work, chosen, rendered())
    terminal.table(["Problem", "Data", ">Sources", ">Legal variants", "Algorithms"], rows, f"For {chosen.profile}")
    terminal.say(f"Wrote the sources and {manifest}")


def _target(language: str | None, profile: str | None) -> Target:
    if language is None:
        language = PROFILES[fields.choice("--profile", profile, list(PROFILES))].language if profile else "c"
    language = fields.choice("--target", language, ("c", "opencl"))
    if profile is not None:
        return named_profile(profile, language)
    return open_device("cpu").target if language == "c" else PROFILES["desktop-gpu"]


def _count(text: str) -> int | None:
    if text.lower() == "all":
        return None
    if not text.isdecimal() or not 0 < int(text) < 2**31:
        raise InputError(f"--variants must be a positive whole number or 'all', not {text!r}")
    return int(text)


def _distinct_kernels(space: VariantSpace, legal: list[Variant]) -> Iterator[Kernel]:
    from kernelwright.gen.render import render

    seen = set()
    for variant in _spread(space, legal):
        kernel = render(space.problem, space.target, variant)
        if kernel.digest not in seen:
            seen.add(kernel.digest)
            yield kernel


def _spread(space: VariantSpace, legal: list[Variant]) -> list[Variant]:
    """Every variant, in an order of which any first few are a fair sample: the default, then algorithms in turn."""
    guesses, rng = space.guesses(), random.Random(0)
    by_algorithm: dict[str, list[Variant]] = defaultdict(list)
    for variant in sorted(legal, key=lambda variant: (space.cost(variant), rng.random())):
        by_algorithm[variant.algorithm].append(variant)
    queues = []
    for name, cheapest in by_algorithm.items():
        cut = int(len(cheapest) * _PROMISING_SHARE)
        own = [guess for guess in guesses if guess.algorithm == name]
        mixed = itertools.chain(*itertools.zip_longest(own, rng.sample(cheapest[:cut], cut)))
        queues.append([variant for variant in mixed if variant] + cheapest[cut:])
    in_turn = itertools.chain(*itertools.zip_longest(*queues))
    return list(dict.fromkeys([guesses[0], *(variant for variant in in_turn if variant)]))
