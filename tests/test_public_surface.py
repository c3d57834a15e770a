"""The manual lists exactly the public surface. That is kept for good: a listed line may gain a part, but lose none."""

import inspect
import re
from importlib import import_module

import pytest
import typer

import kernelwright as kw
from kernelwright.cli.app import app
from kernelwright.tuner.results import Progress, Result
from tests.support.checkout import ROOT

API, CLI = ((ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("api.md", "cli.md"))


def listing(page):
    """The entries of the page's first text block. An indented line continues an entry."""
    block = re.search(r"```text\n(.*?)```", page, re.DOTALL)[1]
    return [line for line in re.sub(r"\n +", " ", block).splitlines() if line]


def signature(name, function):
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return name + str(inspect.Signature([p for p in parameters if p.name != "self"])).replace("'", '"')


def signatures():
    for prefix, path in (("kw", ""), ("kernelwright.tuner", ".tuner"), ("kernelwright.torch", ".torch")):
        module = import_module(f"kernelwright{path}")
        for name in module.__all__:
            value = getattr(module, name)
            if value is not kw.Plan and not (inspect.isclass(value) and issubclass(value, kw.Error)):
                yield signature(f"{prefix}.{name}", value)
    yield from (signature(f"runtime.{name}", value) for name, value in vars(kw.Runtime).items() if name[0] != "_")
    yield signature("plan", kw.Plan.__call__)


def synopses():
    for name, command in typer.main.get_command(app).commands.items():
        words = [name]
        for p in command.params:
            if p.param_type_name == "argument":
                words.append(p.metavar)
                continue
            text = " ".join([*p.opts, *p.secondary_opts, *([] if p.is_flag else [p.metavar])])
            words.append((text if p.required else f"[{text}]") + "..." * p.multiple)
        yield " ".join(words)


def test_the_api_page_gives_every_signature():
    pytest.importorskip("torch")
    assert sorted(listing(API)) == sorted(signatures())


def test_the_api_page_names_exactly_the_public_names():
    assert set(re.findall(r"\bkw\.(\w+)", API)) == set(kw.__all__) == set(dir(kw))


def attributes(section):
    """The names in the first column of a section's first table."""
    table = re.search(rf"## {section}\n.*?\n(\|.*?)\n\n", API, re.DOTALL)[1]
    return {name for row in table.splitlines() for name in re.findall(r"`(\w+)`", row.split("|")[1])}


def test_plans_and_results_have_the_attributes_that_the_manual_gives():
    plan = kw.Runtime().plan(kw.DepthToSpace(input=(1, 4, 2, 2), block=2))
    assert attributes("Plan") == {name for name in dir(plan) if name[0] != "_"}
    assert attributes("Tuning") == {name for name in dir(Result(plan.problem, None)) if name[0] != "_"}
    (row,) = re.findall(r"^\| `progress` \|(.*)", (ROOT / "docs/tuning.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", row)) >= set(Progress._fields)


def test_the_commands_page_gives_every_command_and_flag():
    assert listing(CLI) == list(synopses())
