"""Calling the functions of a user's C file. Reading it sees no macros, so what that misses is left to the compiler."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from kernelwright.errors import BuildError, InputError
from kernelwright.gen.dialects.base import Dialect
from kernelwright.gen.kernel import Launch
from kernelwright.ops.source_file import NOT_CODE

_ATTRIBUTE = r"__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)"
# A dtype has one spelling of ours. A pointer to one of these other types, or to rows, is passed unchecked.
_OTHER_SPELLINGS = r"long\s+long|\b(char|_?[bB]ool|_Float16|__fp16|__bf16|bfloat16_t)\b|\(\s*\*|\]\s*\["


class Call(NamedTuple):
    launch: Launch
    declared: dict[str, str]  # the function's own declaration of each argument, if it was found
    takes_task: bool

    @classmethod
    def of(cls, launch: Launch, code: str, has_tasks: bool) -> "Call":
        declared = parameters_of(code, launch.function) or []
        takes_task = has_tasks and len(declared) != len(launch.args)
        if launch.grid != (1,) and not takes_task:
            raise InputError(
                f"the launch has {launch.grid[0]} tasks, so {launch.function} needs the task's number as one more "
                "argument at the end, such as `ptrdiff_t task`"
            )
        return cls(launch, dict(zip(launch.args, declared, strict=False)), takes_task)

    def parameters(self, dialect: Dialect) -> list[str]:
        """Of the wrapper. Its names have a prefix, because the file may use the plain ones for anything."""
        declarations = []
        for name in self.launch.args:
            element, own = dialect.type(dialect.buffers[name].dtype), self.declared.get(name, "")
            # The compiler would widen it, after its digits were lost.
            if name in dialect.scalars and element == "float" and re.search(r"\bdouble\b", own):
                raise BuildError(f"{self.launch.function} takes `{own.strip()}`, so declare the scalar {name} as f64")
            pointer = "void *" if re.search(_OTHER_SPELLINGS, own) else f"{element} *"
            declarations.append(f"{element} kw_arg_{name}" if name in dialect.scalars else f"{pointer}kw_arg_{name}")
        return [*declarations, "ptrdiff_t kw_task_number"]

    @property
    def arguments(self) -> list[str]:
        return [f"kw_arg_{name}" for name in self.launch.args] + ["(int)kw_task_number"] * self.takes_task


def isolated(text: str, external: Iterable[str], macros: Iterable[str]) -> str:
    """The file with names of its own in an export, which holds it once for each device. The macros end with it."""
    renamed = "".join(f"#define {name} KW_ENTRY(own_{name})\n" for name in external)
    ended = "".join(f"#undef {name}\n" for name in macros)
    return f'#ifdef KW_ENTRY\n{renamed}#endif\n{text}#line 1 "kernelwright"\n{ended}'


def code_of(text: str, directives: bool = False) -> str:
    """The text without comments and literals and, unless they are wanted, without directives."""
    code = re.sub(NOT_CODE, " ", text)
    return code if directives else re.sub(r"(?m)^[ \t]*#(?:\\\n|.)*", "", code)


def parameters_of(code: str, function: str) -> list[str] | None:
    """The declarations in the head of the function's definition."""
    head = re.search(rf"\b{function}\s*\(((?:[^(){{}};]|\([^()]*\))*)\)\s*\{{", code)
    return head[1].split(",") if head else None


def external_names(code: str) -> list[str]:
    """The functions and variables that the code defines without `static`."""
    outline, depth = "", 0
    for part in re.split("([{}])", re.sub(_ATTRIBUTE, " ", code)):
        depth -= part == "}"
        outline += "" if depth else part
        depth += part == "{"
    names = []
    for declaration in re.split(r";|(?<=\))\s*(?=\{\})", outline):
        declaration = declaration.removeprefix("{}")
        if not re.search(r"\b(static|typedef|extern)\b", declaration):
            if function := re.match(r"[^=(]*?(\w+)\s*\(", declaration):
                names += [function[1]] * (parameters_of(code, function[1]) is not None)
            else:
                declarators = re.sub(r"\b(struct|union|enum)\s*\w*|\[[^\]]*\]|=[^,]*", " ", declaration)
                names += re.findall(r"([A-Za-z_]\w*)\s*(?:,|$)", declarators)
    return list(dict.fromkeys(names))
