"""A formula as statements on vectors of floats."""

from kernelwright.gen.dialect import Dialect
from kernelwright.ops.formula import LARGEST, Formula

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
# How OpenCL spells them. In C each is a function of exponential.mako.
_FUNCTIONS = {
    "sigmoid": "1.0f / (1.0f + exp(-{x}))",
    "tanh": "tanh({x})",
    "sqrt": "sqrt({x})",
    "exp": "exp({x})",
    "erf": "erf({x})",
    "softplus": "fmax({x}, 0.0f) + log1p(exp(-fabs({x})))",
}


def variable(operand: str) -> str:
    """Where a template must put an operand's values: its own name is taken by its buffer."""
    return operand if operand.startswith("step") else f"{operand}_values"


def result(formula: Formula) -> str:
    return f"step{len(formula) - 1}" if formula else variable("input0")


def is_exponential(formula: Formula) -> bool:
    """Whether its C needs the functions of exponential.mako."""
    return any(step[0] in (*_FUNCTIONS, "elu") for step in formula)


def call(function: str, x: str, dialect: Dialect) -> str:
    return _FUNCTIONS[function].format(x=x) if dialect.opencl else f"{function}_lanes({x})"


def statements(formula: Formula, dialect: Dialect, vector: str) -> list[str]:
    """Declares a variable of the type `vector` for each step. Comparisons, unlike fmin and fmax, keep a NaN."""

    def choose(condition: str, yes: str, no: str) -> str:
        return f"{condition} ? {yes} : {no}" if dialect.opencl else f"pick({condition}, {yes}, {no})"

    lines = []
    for position, (operator, *words) in enumerate(formula):
        x, *rest = (variable(word) if isinstance(word, str) else dialect.number(word) for word in words)
        name, value, bounds = f"step{position}", x, (-LARGEST, LARGEST)
        if operator in _INFIX:
            value = f"{x} {_INFIX[operator]} {rest[0]}"
        elif operator in ("prelu", "leaky_relu"):
            value = choose(f"{x} < 0.0f", f"{x} * {rest[0]}", x)
        elif operator in _FUNCTIONS:
            value = call(operator, x, dialect)
        elif operator == "elu":
            value = choose(f"{x} < 0.0f", f"{'expm1' if dialect.opencl else 'exp_minus_one'}({x}) * {rest[0]}", x)
        elif operator == "abs":
            value = f"fabs({x})" if dialect.opencl else f"({vector})((vint){x} & INT32_MAX)"
        elif operator in ("min", "max"):
            value = choose(f"(({x} {'<' if operator == 'min' else '>'} {rest[0]}) | ({x} != {x}))", x, rest[0])
        elif operator == "hard_sigmoid":
            value, bounds = f"{x} * {rest[0]} + {rest[1]}", (0, 1)
        else:
            bounds = (0, LARGEST) if operator == "relu" else (words[1], words[2])
        lines.append(f"{vector} {name} = {value};")
        for bound, beyond, open_side in zip(bounds, "<>", (-LARGEST, LARGEST), strict=True):
            if bound != open_side:
                limit = dialect.number(bound)
                lanes = f"({vector})({limit})" if dialect.opencl else f"splat({limit})"
                lines.append(f"{name} = {choose(f'{name} {beyond} {limit}', lanes, name)};")
    return lines
