"""The plain C files compile where they lie, and agree with the Python that lists things for them."""

import re

from kernelwright.gen.render import TEMPLATES
from kernelwright.gen.target import PROFILES
from kernelwright.ops.convolution import QUANT_FIELDS
from tests.support.exported import require_opencl_for_c, succeed, untuned
from tests.support.standalone import WARNINGS

FOLDER = (TEMPLATES / "export").resolve()


def test_the_c_files_compile_in_place_with_the_editors_flags():
    require_opencl_for_c()
    succeed("gcc", "-fsyntax-only", *WARNINGS, "@compile_flags.txt", *FOLDER.glob("*/*.c"), cwd=FOLDER)


def test_our_opencl_declarations_are_those_of_its_headers(tmp_path):
    require_opencl_for_c()
    header = (FOLDER / "src/opencl_api.h").read_text()
    facts = [f"{name} == {value}" for name, value in re.findall(r"#define (CL_\w+) (.+)", header)]
    facts += [f"sizeof({ours}) == sizeof({name})" for ours, name in re.findall(r"typedef (cl_\w+) (\w+);", header)]
    assert len(facts) > 50
    (tmp_path / "facts.c").write_text("".join(f'_Static_assert({fact}, "");\n' for fact in facts))
    succeed("gcc", "-fsyntax-only", "-include", "CL/cl.h", tmp_path / "facts.c")


def test_the_runtime_detects_every_feature_of_every_profile():
    detected = set(
        re.findall(r"HAS_\w+", "".join((FOLDER / "src" / name).read_text() for name in ("cpu.c", "opencl.c")))
    )
    detected |= set(re.findall(r"HAS_\w+", (FOLDER / "src/internal.h").read_text().partition("nvidia_features")[2]))
    assert {name for target in PROFILES.values() for name in untuned(target).feature_names} <= detected


def test_the_runtime_orders_the_quantization_constant_as_the_kernels_do():
    assert f"enum {{ {', '.join(QUANT_FIELDS).upper()} }};" in (FOLDER / "src/operands.c").read_text()
