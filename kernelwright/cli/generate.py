"""kernelwright generate"""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from kernelwright.backends import BACKENDS, backend_for, open_device
from kernelwright.cli import formatting, options, terminal
from kernelwright.errors import InputError, printable
from kernelwright.gen.kernel import Kernel, Variant
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import PROFILES, Target
from kernelwright.gen.target import profile as named_profile
from kernelwright.ops import Problem, fields
from kernelwright.tuned.lookup import Lookup
from kernelwright.tuned.table import Hardware
from kernelwright.tuned.typical_sizes import at_each_size

# An algorithm that is estimated at this many times the default's time gets one source, until the others have run out.
_SLOW_RATIO = 4
_BATCH = 16


def generate(
    workload: options.WorkloadArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    target: Annotated[
        str | None, typer.Option(metavar="c|opencl|cuda", help="The language; by default the profile's, or c.")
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
    typical: options.TypicalOption = None,
    precision: options.PrecisionOption = None,
) -> None:
    """Write readable .c or .cl sources and a manifest, with no device. `tune` takes that folder on the target."""
    from kernelwright.workloads.generated import write_generated
    from kernelwright.workloads.typical import tuning_sizes

    count, out = _count(variants), options.output_folder(out)
    work = options.open_workload(workload, layout, options.precisions(workload, dtype, precision), only, shape)
    chosen = _target(target if target or profile else work.language, profile)
    work = work.for_device(Lookup(Hardware(chosen.profile, chosen), []))
    if sizes := tuning_sizes(work, options.parse_typical(typical)):
        # One source serves every size. The variants are chosen for the middle one.
        problems = [at_each_size(problem, [sizes[len(sizes) // 2]])[0] for problem in work.problems]
        work = dataclasses.replace(work, problems=problems, sizes=sizes)
    spaces = [VariantSpace(problem, chosen) for problem in dict.fromkeys(work.problems)]
    rows = []

    def rendered() -> Iterator[tuple[Problem, list[Kernel]]]:
        with terminal.progress_bars() as bars:
            task = bars.add_task("Generating", total=len(spaces), status="")
            for space in spaces:
                problem = space.problem
                bars.update(task, status=printable(problem.label))
                kernels = list(itertools.islice(_distinct_kernels(space), count))
                algorithms = ", ".join(dict.fromkeys(kernel.variant.algorithm for kernel in kernels))
                rows.append(
                    [formatting.name(problem), formatting.form(problem.to_dict()), str(len(kernels)), algorithms]
                )
                yield problem, kernels
                bars.advance(task)

    manifest = write_generated(out, work, chosen, rendered())
    terminal.table(["Problem", "Data", ">Sources", "Algorithms"], rows, f"For {chosen.profile}")
    terminal.say(f"Wrote the sources and {manifest}")


def _target(language: str | None, profile: str | None) -> Target:
    if language is None and profile:
        language = PROFILES[fields.choice("--profile", profile, list(PROFILES))].language
    elif language is not None:
        language = fields.choice("--target", language, [backend.language for backend in BACKENDS])
    backend = backend_for(language)
    if profile is not None:
        return named_profile(profile, backend.language)
    return PROFILES[backend.profile] if backend.profile else open_device(backend.name).target


def _count(text: str) -> int | None:
    if text.lower() == "all":
        return None
    if not text.isdecimal() or not 0 < int(text) < 2**31:
        raise InputError(f"--variants must be a positive whole number or 'all', not {text!r}")
    return int(text)


def _distinct_kernels(space: VariantSpace) -> Iterator[Kernel]:
    from kernelwright.gen.render import render

    variants, digests = set(), set()
    for variant in _spread(space):
        if variant not in variants:
            variants.add(variant)
            kernel = render(space.problem, space.target, variant)
            if kernel.digest not in digests:
                digests.add(kernel.digest)
                yield kernel


def _spread(space: VariantSpace) -> Iterator[Variant]:
    """Yields every variant, some twice, so that the first N are a promising and diverse sample for any N."""
    guesses = space.guesses()
    ranked = {name: [g for g in guesses if g.algorithm == name] for name in (g.algorithm for g in guesses)}
    yield from (own[0] for own in ranked.values())
    bound = _SLOW_RATIO * space.cost(guesses[0])
    queues = {name: _in_turn([own[1:], _cheap_first(space, name)]) for name, own in ranked.items()}
    yield from _in_turn([queues.pop(name) for name, own in ranked.items() if space.cost(own[0]) <= bound])
    yield from _in_turn(queues.values())


def _cheap_first(space: VariantSpace, algorithm: str) -> Iterator[Variant]:
    """Yields the cheapest of each random batch, and then the rest. Unlike sorting, that needs no list of the space."""
    shuffled = filter(None, space.algorithms[algorithm].shuffled(space.problem, space.target))
    rest = []
    while batch := sorted(itertools.islice(shuffled, _BATCH), key=space.cost):
        yield batch[0]
        rest += batch[1:]
    yield from rest


def _in_turn(queues: Iterable[Iterable[Variant]]) -> Iterator[Variant]:
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*queues)))
