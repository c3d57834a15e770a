"""Turns the open sizes in a rendered kernel into its run-time arguments.

A template prints an open size as it prints a number. Each distinct one becomes a field of the struct `extent`, which
every launched function has, the setup functions excepted. A helper function that needs the sizes has SIZES_PARAMETER
as its first parameter and is called with SIZES. In a kernel of fixed sizes those two words are left out.
"""

import re

from kernelwright.ops.sizes import CLOSING, OPENING, Extent, parse

# Stands in a dialect's `unit` template where the struct is to be declared.
DECLARATION = "/* The sizes that are given at run time. */"

_SIZE = f"{OPENING}[^{CLOSING}]*{CLOSING}"


def without_sizes(source: str) -> str:
    source = re.sub(r"\(SIZES_PARAMETER\)", "(void)", source)
    return re.sub(r"\bSIZES(_PARAMETER)?\b(,\s*)?", "", source)


def with_arguments(source: str) -> tuple[str, tuple[Extent, ...]]:
    """The source with a field in place of each size, and the fields' values. A #define of a size names its field."""
    fields: dict[str, str] = {}
    for name, text in re.findall(rf"#define (\w+) ({_SIZE})$", source, re.MULTILINE):
        fields.setdefault(text, f"open_{name.lower()}")
    for text in re.findall(_SIZE, source):
        fields.setdefault(text, f"open{len(fields)}")
    members = "".join(f"    int {field};\n" for field in fields.values() or ["none"])
    source = source.replace(DECLARATION, f"{DECLARATION}\ntypedef struct {{\n{members}}} extents;", 1)
    return re.sub(_SIZE, lambda size: f"extent.{fields[size[0]]}", source), tuple(map(parse, fields)) or (0,)
