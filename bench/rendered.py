"""What a checkout generates for given problems and variants: JSON lines in, JSON lines out.

`bench.same_kernels` runs this file with another checkout on the path, so it uses only what every version has.
"""

import json
import sys
from typing import Any

from kernelwright.gen.kernel import Variant
from kernelwright.gen.render import render
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import Target
from kernelwright.ops import problem_from_dict


def rendered(request: str) -> str:
    """The kernel, the problem's default variant and the algorithm's space; or the error."""
    asked = json.loads(request)
    answer: dict[str, Any]
    try:
        problem, target = problem_from_dict(asked["problem"]), Target.from_dict(asked["target"])
        variant, space = Variant(asked["algorithm"], asked["params"]), VariantSpace(problem, target)
        kernel, default = render(problem, target, variant), space.default()
        offered = space.algorithms[variant.algorithm].space(problem, target)
        answer = {
            "kernel": kernel.to_dict(),
            "default": {"algorithm": default.algorithm, **default.params},
            "space": {name: list(values) for name, values in offered.items()},
        }
    except Exception as error:
        answer = {"error": f"{type(error).__name__}: {error}"}
    return json.dumps(answer)


if __name__ == "__main__":
    for line in sys.stdin:
        print(rendered(line))
