"""The layering of docs/architecture.md: imports run one way, and only back ends and dialects know a language."""

import ast
import re
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.backends import BACKENDS
from kernelwright.gen.dialects import DIALECTS
from kernelwright.ops.elementwise import OPERATORS, Operator
from tests.support import third_backend
from tests.support.cli import succeed

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "kernelwright"
SECTION = (ROOT / "docs/architecture.md").read_text().split("## Packages")[1].split("##")[0]
LAYERS = re.findall(r"^\| `(\w+)`", SECTION, re.MULTILINE)
# Modules that import no layer, and that any layer may import.
BASICS = {"errors", "files"}
# Top-level folders too, but to be imported only through the package.
LINKED = {"gen", "templates", "tuned", "tuner"}
DRIVERS = {"pyopencl", "cuda", "ctypes", "_ctypes"}
LANGUAGES = set(DIALECTS)
# Folders and modules of these names may know a language. In `gen` and `templates`, "c" and "opencl" hold
# the algorithms that are written for one.
KNOW_LANGUAGES = {"backends", "dialects", "export", *LANGUAGES}


def sources(suffix):
    """By their paths within the package. The pattern has one level for the symbolic links, which rglob passes over."""
    paths = [*PACKAGE.glob(f"*{suffix}"), *(p for top in PACKAGE.glob("*/") for p in top.rglob(f"*{suffix}"))]
    return {path.relative_to(PACKAGE): path.read_text(encoding="utf-8") for path in paths}


MODULES = {path: ast.parse(text) for path, text in sources(".py").items()}


def imported_names(module):
    """The dotted name of all that it imports, in functions and under TYPE_CHECKING too."""
    for node in ast.walk(module):
        if isinstance(node, ast.ImportFrom | ast.Import):
            assert not getattr(node, "level", 0), "imports are absolute"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (f"{prefix}{alias.name}" for alias in node.names)


def is_shared(path):
    return KNOW_LANGUAGES.isdisjoint(path.with_suffix("").parts)


def test_the_table_lists_every_package():
    assert {path.parts[0] for path in MODULES if len(path.parts) > 1} == {*LAYERS, "templates"}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_package_imports_none_above_it(layer):
    allowed = {*LAYERS[LAYERS.index(layer) :], *BASICS}
    upward = set()
    for path, module in MODULES.items():
        for name in imported_names(module) if path.parts[0] == layer else ():
            top, package, *_ = f"{name}.".split(".")
            if top in LINKED or (top == "kernelwright" and package not in allowed):
                upward.add(f"{path} imports {name}")
    assert not upward


def test_only_backends_know_a_driver():
    def is_driver(name):
        return name.split(".")[0] in DRIVERS or re.match(
            r"kernelwright\.backends\.(opencl|cuda|\w+_sequence|cpu\.Cpu)", name
        )

    outside = {path: module for path, module in MODULES.items() if path.parts[0] != "backends"}
    assert not {f"{path}: {name}" for path in outside for name in imported_names(outside[path]) if is_driver(name)}
    # Nor an array's address or buffer.
    nodes = ((path, node) for path in outside for node in ast.walk(outside[path]) if isinstance(node, ast.Attribute))
    assert not {f"{path}:{node.lineno}" for path, node in nodes if node.attr in ("ctypes", "base_data")}


def names_a_language(node):
    """Whether the node compares with a language's name, has a table by language, or asks for one dialect."""

    def constants(*nodes):
        return {n.value for top in nodes if top for n in ast.walk(top) if isinstance(n, ast.Constant)}

    match node:
        case ast.Compare(left=left, comparators=others):
            found = constants(*(n for n in (left, *others) if isinstance(n, ast.Constant | ast.Tuple | ast.Set)))
            # "c" is also the name of an axis.
            return bool(found & LANGUAGES - {"c"} or ("c" in found and re.search("language|family", ast.unparse(node))))
        case ast.Match(subject=subject):
            return bool(re.search("language|family", ast.unparse(subject)))
        case ast.Dict(keys=keys):
            return len(constants(*keys) & LANGUAGES) > 1
        case ast.Attribute(attr="opencl") | ast.Name(id="CDialect" | "OpenCLDialect" | "CudaDialect"):
            return True
    return False


@pytest.mark.parametrize(
    "code",
    ['target.language == "c"', 'kind in ("opencl", "x")', '{"c": 1, "opencl": 2}', "dialect.opencl", "CDialect"],
)
def test_the_check_sees_each_way_to_name_a_language(code):
    assert names_a_language(ast.parse(code, mode="eval").body)


def test_shared_code_does_not_ask_which_language_it_is():
    # `ops` lies below the dialects, so it lists for itself the languages that users may write kernels in.
    shared = {path: module for path, module in MODULES.items() if is_shared(path) and path != Path("ops/custom.py")}
    assert not {f"{path}:{node.lineno}" for path in shared for node in ast.walk(shared[path]) if names_a_language(node)}


def test_shared_templates_do_not_ask_which_language_it_is():
    asking = re.compile(r"dialect\.opencl|\.(language|family)\s*(==|!=|(not )?in\b)")
    shared = {path: text for path, text in sources(".mako").items() if is_shared(path)}
    assert shared and not {str(path) for path, text in shared.items() if asking.search(text)}


def test_only_its_record_and_the_vocabularies_test_for_f16():
    """f32 is what kernels compute in, so it may be named. f16 stands for every dtype that is only stored."""
    asking = re.compile(r"""(==|!=|\bin) *[(\[{]?("\w+", )*"f16"|"f16" *(==|!=)""")
    texts = sources(".py") | sources(".mako")
    assert not {str(path) for path, text in texts.items() if asking.search(text) and "dialects" not in path.parts}


def test_a_new_element_wise_operator_is_one_record_and_its_importers_line(device, monkeypatch, tmp_path):
    from tests.support.models import Builder, assert_agree, expected, random_inputs, saved

    formulas = import_module("kernelwright.model.importer.operators.formulas")
    monkeypatch.setitem(OPERATORS, "sine", Operator("sine", 1, np.sin, lambda v, x: v.call("sin", x)))
    monkeypatch.setitem(formulas._SINGLE_STEPS, "Sin", ("sine", {}))
    # The importer derives this entry from that line when it is imported.
    monkeypatch.setitem(import_module("kernelwright.model.importer.operators").CONVERTERS, "Sin", formulas.single_step)

    net, inputs = Builder(), random_inputs({"x": (1, 4, 5, 6)})
    y = net("Sin", net("Softmax", net("Sin", net.conv(net("Sin", net.input((1, 4, 5, 6))), 4, 4, 1))))
    path = saved(net.model(y), tmp_path)
    model = kw.Runtime(device).load_model(path, layout="NCHW")
    assert [problem.op for problem in model.problems] == ["elementwise", "conv", "softmax"]
    assert_agree(model(inputs), expected(path, inputs))


@pytest.fixture
def serial(monkeypatch):
    """The spec of a third back end's device. Its two table entries are all that is patched."""
    monkeypatch.setitem(DIALECTS, "serial-c", third_backend.SerialDialect)
    BACKENDS.append(third_backend.BACKEND)
    yield "serial"
    BACKENDS.pop()


def test_a_third_back_end_runs_a_plan(serial):
    problem, rng = kw.ConvTranspose(input=(1, 3, 5, 6), out_channels=4, kernel=3, stride=2), np.random.default_rng(0)
    inputs, operands = problem.sample_inputs(rng), problem.sample_operands(rng)
    (expected,) = problem.reference(inputs, problem.prepare(**operands))
    np.testing.assert_allclose(kw.Runtime(serial).plan(problem, **operands)(*inputs), expected, atol=1e-5)


def test_a_third_back_end_runs_and_profiles_a_model(serial, tmp_path):
    from tests.support.models import Builder, assert_agree, expected, random_inputs, saved

    net = Builder()
    x = net.input((1, 3, 6, 6))
    y = net("Concat", x, net("Relu", net.conv(x, 3, 2, 3)), axis=1)
    path = saved(net.model(net("Softmax", net("MaxPool", y, kernel_shape=[2, 2]), axis=1)), tmp_path)
    model = kw.Runtime(serial).load_model(path)
    inputs = random_inputs(model.inputs)
    assert_agree(model(inputs), expected(path, inputs))
    assert len(model.profile(1)) == len(model.problems) > 3


def test_the_commands_know_a_third_back_end(serial, tmp_path):
    assert "One task at a time" in succeed("devices").out
    succeed("generate", "demo", "--only", "dcgan.rgb", "--target", "serial-c", "--variants", 1, "--out", tmp_path)
    assert list(tmp_path.rglob("*.serial"))
