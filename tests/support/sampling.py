"""Random problems of the operators that interpolate with any filter, and of pooling and resizing in 3-D."""

from kernelwright.ops.grid_sample import PADDINGS
from kernelwright.ops.resample import RADII
from kernelwright.ops.sizes import symbol
from kernelwright.ops.upsample import ROUNDINGS


def resample(rng):
    shape = [rng.choice([1, 2, 3, rng.randint(1, 12), rng.randint(16, 70)]) for _ in range(rng.randint(1, 3))]
    axis, mode, size = rng.randrange(len(shape)), rng.choice([*RADII, "cubic"]), rng.choice([1, rng.randint(2, 300)])
    centred = {"step": 2 * shape[axis], "start": shape[axis] - size, "divisor": 2 * size}
    line = rng.choice([centred, centred, {"step": rng.randint(-9, 9), "start": rng.randint(-3, 20), "divisor": 7}])
    return line | {
        "input": shape,
        "axis": axis,
        "size": size,
        "mode": mode,
        "rounding": rng.choice(ROUNDINGS),
        "cubic_a": rng.choice([-0.75, -0.5]),
        "exclude_outside": line is centred and rng.random() < 0.4,
        "antialias": (shape[axis], rng.randint(1, 20)) if mode != "nearest" and rng.random() < 0.4 else None,
        "extrapolates": rng.random() < 0.3,
    }


def grid_sample(rng):
    rank = rng.choice([1, 2, 2, 2, 3])
    sides, size = ([rng.choice([1, 2, rng.randint(3, 90 // rank)]) for _ in range(rank)] for _ in range(2))
    return {
        "input": [rng.randint(1, 2), rng.choice([1, 3, 16, rng.randint(1, 40)]), *sides],
        "size": size,
        "mode": rng.choice(list(RADII)),
        "padding": rng.choice(PADDINGS),
        "align_corners": rng.random() < 0.5,
        "planar_grid": rng.random() < 0.5,
        "grid_dtype": rng.choice(["f32", "f32", "f16"]),
    }


def roi_align(rng):
    return {
        "input": [rng.randint(1, 3), rng.randint(1, 30), rng.randint(1, 30), rng.choice([1, 16, rng.randint(1, 40)])],
        "regions": rng.randint(4, 20),
        "size": [rng.randint(1, 7), rng.randint(1, 7)],
        "operation": rng.choice(["mean", "max"]),
        "scale": rng.choice([1.0, 0.25]),
        "samples": rng.choice([0, 0, 1, 2]),
        "half_pixel": rng.random() < 0.5,
    }


def in_volumes(draw):
    """The drawer of a pooling or a resize, with a depth added to some of its problems."""

    def draw_either(rng):
        fields = draw(rng)
        if rng.random() > 0.3:
            return fields
        (n, c, h, w), like = fields["input"], rng.choice([0, 1])  # the depth gets the settings of one other axis
        depth = h if "size" in fields else rng.randint(1, 7)
        like = 0 if "size" in fields else like
        for name, value in fields.items():
            if name != "input" and isinstance(value, list | tuple):
                halves = [value[:2], value[2:]] if len(value) == 4 else [value]
                fields[name] = [item for half in halves for item in (half[like], *half)]
        return fields | {"input": [n, c, depth, h, w]}

    return draw_either


def opened(rng, problem):
    def some(name, sizes):
        return [symbol(f"{name}{i}", n) if rng.random() < 0.7 else n for i, n in enumerate(sizes)]

    shape = some("axis", problem.input)
    if problem.op == "roi_align":
        return problem.replace(input=shape, regions=symbol("regions", problem.regions))
    if problem.op == "grid_sample":
        return problem.replace(input=[shape[0], problem.input[1], *shape[2:]], size=some("to", problem.size))
    inputs, (size,) = shape[problem.axis], some("to", [problem.size])
    line = {"step": 2 * inputs, "start": inputs - size, "divisor": 2 * size}
    return problem.replace(input=shape, size=size, antialias=problem.antialias and (inputs, size), **line)
