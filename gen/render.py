"""Turns a variant into a Kernel. The only module that needs Mako."""

import json
import re
import textwrap
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from mako.exceptions import RichTraceback
from mako.lookup import TemplateLookup
from mako.template import Template

from kernelwright.errors import BuildError, InputError
from kernelwright.gen.algorithm import Blueprint
from kernelwright.gen.custom import with_own_settings
from kernelwright.gen.dialects import DIALECTS, Dialect
from kernelwright.gen.extents import with_arguments, without_sizes
from kernelwright.gen.indent import indented
from kernelwright.gen.kernel import Buffer, Kernel, Launch, Params, Role, Variant, ceil_div, round_up
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import Target
from kernelwright.ops import CustomProblem, Problem
from kernelwright.ops.custom import names_with_role
from kernelwright.ops.sizes import Extent, symbol
from kernelwright.ops.syntax import PARSING

TEMPLATES = Path(__file__).parent.parent / "templates"


@cache
def _lookup() -> TemplateLookup:
    return TemplateLookup([str(TEMPLATES)], strict_undefined=True, input_encoding="utf-8")


def render_template(template: str, /, **context: Any) -> str:
    """A template under templates/."""
    with PARSING:  # Mako parses a template, and those that it includes, at their first use
        return _fill(_lookup().get_template(f"/{template}"), context)


def render_unit(dialect: Dialect, body: str, entries: Mapping[str, Sequence[Launch]], flushes_subnormals: bool) -> str:
    """A whole source file around the functions in `body`. `entries` has the launches of "setup" and of "run"."""
    context = {"body": body, "entries": entries, "flushes_subnormals": flushes_subnormals}
    return render_template(dialect.unit, target=dialect.target, dialect=dialect, **context)


def _fill(template: Template, context: dict[str, Any]) -> str:
    """Closes up the runs of blank lines that control lines leave."""
    text = template.render(ceil_div=ceil_div, round_up=round_up, **context)
    return re.sub(r"\n\s*\n", "\n\n", text).strip() + "\n"


@lru_cache(maxsize=32)
def _own_template(text: str) -> Template:
    with PARSING:
        return Template(text, strict_undefined=True)


def _render_own(name: str, text: str, context: dict[str, Any]) -> str:
    """A user's template, whose faults are theirs to mend."""
    try:
        return _fill(_own_template(text), context)
    except MemoryError:
        raise
    except Exception as error:
        trace = RichTraceback()
        place = f" at line {trace.lineno}" if trace.source == text and not isinstance(error, NameError) else ""
        raise BuildError(f"{name} failed{place}: {type(error).__name__}: {error}") from error


def render(problem: Problem, target: Target, variant: Variant) -> Kernel:
    if variant.typical:
        kernel = render(problem.with_typical(variant.typical), target, Variant(variant.algorithm, variant.params))
        return kernel.at({name: symbol(name, value) for name, value in problem.size_symbols.items()})
    space = VariantSpace(problem, target)
    admitted = space.admit(variant)
    if admitted is None:
        raise InputError(f"{variant} is not a legal variant of {problem.label} on {target.profile}")
    algorithm = space.algorithms[variant.algorithm]
    return assemble(problem, target, admitted, algorithm.version, algorithm.blueprint(problem, target, admitted.params))


def assemble(problem: Problem, target: Target, variant: Variant, version: int, blueprint: Blueprint) -> Kernel:
    """The blueprint's template, rendered and wrapped for its language."""
    dialect, setup, launches = _bind(problem, target, blueprint)
    if blueprint.text is None:
        body = indented(_render_body(problem, variant.params, blueprint, dialect))
        body = body if problem.has_open_sizes else without_sizes(body)
    else:
        given = {"target": target, "dialect": dialect, "signature": dialect.signature(launches[0].function)}
        body = _render_own(blueprint.template, blueprint.text, {**given, **variant.params, **blueprint.context})
    entries = {"setup": setup, "run": launches}
    body = render_unit(dialect, body, entries, problem.flushes_subnormals)
    body = blueprint.verbatim + body
    extents: tuple[Extent, ...] = ()
    if problem.has_open_sizes:
        body, extents = with_arguments(body)
    header, buffers = _header(problem, target, variant), tuple(dialect.buffers.values())
    flags, flushes = dialect.source_flags(target, body), problem.flushes_subnormals
    code = target.language, flags, header, body, buffers, setup, launches
    return with_own_settings(Kernel(variant, version, *code, flushes, extents, blueprint.images), problem)


def _bind(
    problem: Problem, target: Target, blueprint: Blueprint
) -> tuple[Dialect, tuple[Launch, ...], tuple[Launch, ...]]:
    """The dialect that knows the kernel's buffers, and the setup and other launches as its language makes them."""
    blueprint = blueprint.for_inputs(tensor.name for tensor in problem.inputs)
    tensors: dict[Role, Any] = {
        "input": problem.inputs,
        "output": problem.outputs,
        "constant": problem.constants,
    }
    buffers = tuple(Buffer(t.name, t.dtype, t.size, role) for role, group in tensors.items() for t in group)
    buffers += blueprint.buffers
    language = DIALECTS[target.language]
    setup, launches = blueprint.setup, blueprint.launches
    if not isinstance(problem, CustomProblem):  # a user's own kernel has just the arguments that it declares
        setup, launches = (tuple(language.with_offsets(one, buffers) for one in group) for group in (setup, launches))
    launches = tuple(launch._replace(takes_sizes=problem.has_open_sizes) for launch in launches)
    dialect = language(target, buffers, setup + launches)
    dialect.images = {(launch.function, image.buffer) for launch in launches for image in blueprint.images}
    dialect.scalars, dialect.own = names_with_role(problem, "scalar"), isinstance(problem, CustomProblem)
    dialect.flushes_subnormals = problem.flushes_subnormals
    return dialect, setup, launches


def _render_body(problem: Problem, params: Params, blueprint: Blueprint, dialect: Dialect) -> str:
    """The source of the kernels that the blueprint includes, and then its own."""
    parts = []
    for include in blueprint.includes:
        included, _, _ = _bind(include.problem, dialect.target, include.blueprint)
        # Its functions take what the outer kernel's launches pass, under their own names.
        for function, inner in included.launches.items():
            outer = dialect.launches[function]
            offsets = tuple(inner.args[outer.args.index(name)] for name in outer.offsets)
            included.launches[function] = inner._replace(offsets=offsets, takes_sizes=outer.takes_sizes)
            passed = zip(inner.args, outer.args, strict=True)
            included.unchanging -= {name for name, given in passed if not dialect.is_constant(given)}
        parts.append(_render_body(include.problem, include.params, include.blueprint, included))
        dialect.helpers |= included.helpers
        dialect.quick_functions |= included.quick_functions
    given = {} if blueprint.verbatim else params  # a plain file's parameters may have any name
    context = {"problem": problem, "target": dialect.target, "dialect": dialect, **given, **blueprint.context}
    return "\n".join([*parts, render_template(blueprint.template, **context)])


def _header(problem: Problem, target: Target, variant: Variant) -> str:
    # JSON escapes line breaks and non-ASCII text; with "/" escaped too, no text can end the comment.
    fields = " ".join(f"{key}={json.dumps(value, separators=(',', ':'))}" for key, value in problem.to_dict().items())
    lines = ["Generated by kernelwright."]
    for title, text in (
        ("Problem", fields),
        ("Variant", json.dumps(str(variant))[1:-1]),
        ("Target", target.profile),
    ):
        escaped = text.replace("/", r"\u002f")
        lines += textwrap.wrap(f"{title + ':':9}{escaped}", 100, subsequent_indent=" " * 9)
    return "/* " + "\n * ".join(lines) + "\n */\n"
