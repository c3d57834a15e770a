"""Indents generated C and OpenCL by its brackets.

A template can then be indented for its reader, with its control lines nested, and a def can be used at any depth.
Only white space changes.
"""

import re
from dataclasses import dataclass

# Open sizes, comments, string and character literals, and preprocessor directives with their continuation lines.
_NOT_CODE = re.compile(
    r"""⟨[^⟩]*⟩|/\*(?s:.*?)\*/|//.*|"(?:\\.|[^"\\\n])*"|'\\?.'|^[ \t]*#(?:.*\\\n)*.*""", re.MULTILINE
)
_CONTROL = re.compile(r"(for|if|else|while)\b")


@dataclass
class _Bracket:
    """A bracket that is still open."""

    level: int  # of the line that opened it
    holds_statements: bool
    hanging: int = 0  # further levels for the present statement, under a `for` or an `if` that has no braces
    hanging_at_if: int = 0  # to which an `else` returns


def indented(source: str) -> str:
    """Inside brackets, a blank line is kept only before a comment: defs and control lines leave many others."""
    code_alone = _NOT_CODE.sub(lambda match: "\n" * match[0].count("\n"), source)
    brackets = [_Bracket(-1, holds_statements=False)]
    lines: list[str] = []
    after_blank = False
    for text, code in zip(source.split("\n"), code_alone.split("\n"), strict=True):
        line = text.strip()
        if line and after_blank and lines:
            starts_step = line.startswith(("/*", "//")) and not lines[-1].endswith(("{", "("))
            lines += [""] * (len(brackets) == 1 or starts_step)
        after_blank = not line
        if line:
            level = _follow(brackets, code.strip())
            in_comment = line.startswith("*") and not code.strip()
            in_macro = bool(lines) and lines[-1].endswith("\\")
            at_margin = line.startswith("#") and not line.startswith("#pragma")  # a pragma belongs to its loop
            lines.append(line if at_margin else "    " * (level + in_macro) + " " * in_comment + line)
    return "\n".join(lines) + "\n"


def _follow(brackets: list[_Bracket], code: str) -> int:
    """Returns the level of a line of code, and updates the open brackets."""
    inner = brackets[-1]
    if re.match(r"if\b", code):
        inner.hanging_at_if = inner.hanging
    elif re.match(r"else\b", code):
        inner.hanging = inner.hanging_at_if
    level = opener = inner.level if code.startswith(("}", ")")) else inner.level + 1 + inner.hanging
    for bracket in re.findall(r"[(){}]", code):
        if bracket in "({":
            brackets.append(_Bracket(opener, holds_statements=bracket == "{"))
        elif len(brackets) > 1:
            opener = brackets.pop().level
    inner = brackets[-1]
    if code.endswith((";", "{", "}", ":")):
        inner.hanging = 0
    elif code and inner.holds_statements and not code.endswith(","):
        inner.hanging = inner.hanging + 1 if _CONTROL.match(code) else max(inner.hanging, 1)
    return level
