"""Kernels from the cache, by a key that needs no rendering."""

import hashlib
import json
from functools import cache
from pathlib import Path

from kernelwright.backends.cache import Cache, digest
from kernelwright.gen.custom import fingerprint
from kernelwright.gen.kernel import Kernel, Variant
from kernelwright.gen.target import Target
from kernelwright.ops import CustomProblem, Problem

_PACKAGE = Path(__file__).parent.parent


@cache
def generator_digest() -> str:
    """Changes with any file that shapes generated code."""
    checksum = hashlib.sha256()
    for folder, pattern in (("ops", "*.py"), ("gen", "*.py"), ("templates", "*.mako")):
        for path in sorted((_PACKAGE / folder).rglob(pattern)):
            checksum.update(path.read_bytes())
    return checksum.hexdigest()


def cached_kernel(problem: Problem, target: Target, variant: Variant, cache: Cache) -> Kernel:
    own = fingerprint(problem, target, variant.params) if isinstance(problem, CustomProblem) else None
    key = digest(problem.key, target.to_dict(), str(variant), generator_digest(), own)
    name = f"kernels/{key}"
    if stored := cache.read(name):
        return Kernel.from_dict(json.loads(stored))
    from kernelwright.gen.render import render

    kernel = render(problem, target, variant)
    cache.write(name, json.dumps(kernel.to_dict()).encode())
    return kernel
