"""Whatever the registry lists is tested: random problems × random legal variants, on poisoned, guarded memory."""

import random

import pytest

from kernelwright.gen.render import render
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import PROFILES
from tests.support.draws import draw, fault, places
from tests.support.problems import OPS, draw_pair, draw_problem, registered

DRAWS = {"c": 4, "opencl": 2}
LISTED = [(language, path) for language in DRAWS for path in registered(language)]


@pytest.mark.parametrize(("language", "path"), LISTED)
def test_random_variants_match_the_reference(language, path, request):
    where = places(language, request.getfixturevalue("opencl") if language == "opencl" else None)
    for number in range(DRAWS[language]):
        if drawn := draw(path, number, where):
            assert not (wrong := fault(*drawn)), wrong
            continue
        # It needs instructions that no device here has. It must still render for one that has them.
        targets = [target for target in PROFILES.values() if target.language == language]
        pairs = ((target, draw_pair(random.Random(number), path, target)) for target in reversed(targets))
        target, (problem, variant) = next((target, pair) for target, pair in pairs if pair)
        kernel = render(problem, target, variant)
        assert all(launch.function in kernel.body for launch in kernel.launches)


@pytest.mark.parametrize("profile", PROFILES)
def test_every_problem_has_a_default_that_fits_the_target(profile):
    rng, target = random.Random(profile), PROFILES[profile]
    for op in OPS * 3:
        problem = draw_problem(rng, op)
        kernel = render(problem, target, VariantSpace(problem, target).default())
        written = {name for launch in kernel.launches for name in launch.writes}
        assert {tensor.name for tensor in problem.outputs} <= written, problem.key
