"""Indents generated source by its braces, since a template's pieces are used at many depths."""

import re


def indented(source: str) -> str:
    lines: list[str] = []
    depth, continued = 0, False
    for line in map(str.strip, source.splitlines()):
        if not line and lines and lines[-1].endswith("{"):
            continue
        if line.startswith("}") and lines and not lines[-1]:
            lines.pop()
        level = depth - line.startswith("}") + (continued and line != "{")
        lines.append("    " * level + line if line else "")
        code = re.sub(r'".*?"|//.*', "", line).rstrip()
        depth += code.count("{") - code.count("}")
        if line and not line.startswith(("#", "//")):
            continued = not code.endswith((";", "{", "}")) and not code.startswith("__kernel __attribute__")
    return "\n".join(lines)
