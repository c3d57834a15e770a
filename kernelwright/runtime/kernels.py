"""Cached choices and rendered kernels. Their keys can be computed without loading an algorithm or a template."""

import hashlib
import json
import os
from functools import cache
from pathlib import Path

from kernelwright.backends.cache import Cache, digest
from kernelwright.gen.kernel import Kernel, Variant
from kernelwright.gen.registry import ALGORITHMS
from kernelwright.gen.target import Target
from kernelwright.ops import CustomProblem, Problem
from kernelwright.tuned.lookup import Choice, Lookup, SizeRange

_PACKAGE = Path(__file__).parent.parent


@cache
def generator_digest() -> str:
    """A checksum of every file that affects generated code or the choice of a variant."""
    checksum = hashlib.sha256()
    for top in ("ops", "gen", "templates", "tuned"):
        # This runs at every start, and os.walk is faster than pathlib.
        for folder, subfolders, names in os.walk(_PACKAGE / top):
            subfolders[:] = sorted(set(subfolders) - {"export", "__pycache__"})
            for name in sorted(name for name in names if name.endswith((".py", ".mako"))):
                with open(os.path.join(folder, name), "rb", buffering=0) as file:
                    checksum.update(file.read())
    return checksum.hexdigest()


def cached_ranges(problem: Problem, lookup: Lookup, cache: Cache) -> list[SizeRange]:
    """The lookup's choice for each range of sizes. Choosing imports every algorithm: half of a warm start."""
    if isinstance(problem, CustomProblem):  # its space is the user's code, which no digest covers
        return lookup.ranges(problem)
    key = digest(problem.key, lookup.hardware.target.to_dict(), lookup.fingerprint, ALGORITHMS, generator_digest())
    if stored := cache.read(name := f"choices/{key}"):
        return [SizeRange(start, Choice(Variant(*variant), origin)) for start, variant, origin in json.loads(stored)]
    ranges = lookup.ranges(problem)
    rows = [[start, [v.algorithm, dict(v.params), dict(v.typical)], origin] for start, (v, origin) in ranges]
    cache.write(name, json.dumps(rows).encode(), warn=False)
    return ranges


def cached_kernel(problem: Problem, target: Target, variant: Variant, cache: Cache) -> Kernel:
    own = None
    if isinstance(problem, CustomProblem):
        from kernelwright.gen.plain import fingerprint

        own = fingerprint(problem, target, variant.params)
    key = digest(problem.key, target.to_dict(), str(variant), dict(variant.typical), generator_digest(), own)
    name = f"kernels/{key}"
    if stored := cache.read(name):
        return Kernel.from_dict(json.loads(stored))
    from kernelwright.gen.render import render

    kernel = render(problem, target, variant)
    cache.write(name, json.dumps(kernel.to_dict()).encode())
    return kernel
