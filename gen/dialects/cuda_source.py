"""Respells what the GPU templates write in OpenCL C as CUDA C.

Both languages are C with a few more words, so most of a kernel stays as it is. OpenCL's vector types and functions
keep their names, and templates/dialects/cuda defines them. Only what C++ cannot define is rewritten here.

One thing can be neither defined nor rewritten: `?:` with a vector as its condition. A template calls `pick` for that.
"""

import re

VECTOR_TYPE = r"(?:float|u?char|u?short|u?int|u?long)(?:2|4|8|16)"

_NOT_CODE = re.compile(r"""(⟨[^⟩]*⟩|/\*(?s:.*?)\*/|//.*|"(?:\\.|[^"\\\n])*")""")
_HIDDEN = "\0"  # stands for a comment, a string or an open size while the code around it is rewritten
_TYPE = r"(?:(?:const|volatile|unsigned) )*\w+"
_AFTER_VALUE = r"(?<=[\w)\]])"

_SPELLINGS = [
    # Only a variable is declared to lie in shared or constant memory. A pointer may point anywhere.
    (rf"__local (?={_TYPE} \w+ *[\[;])", "__shared__ "),
    (rf"(?:static )?__constant (?:const )?(?={_TYPE} \w+ *[\[=])", "static __constant__ const "),
    (r"__constant (?:const )?", "const "),
    (r"\b__(?:global|local|private) ", ""),
    (r"\bstatic (?!__constant__|const\b)", "static __device__ "),
    (r"(?<![\w)])\((\w+)\)\{", r"\1{"),  # a compound literal
    (r"\b__asm__\b", "asm"),
    (r"\brestrict\b", "__restrict__"),
    (r"(?<!signed )\bchar\b", "signed char"),  # plain char is unsigned where the host is an Arm
    (r"\bbarrier\([^()]*\)", "__syncthreads()"),
    (r"\bget_local_id\(([012])\)", lambda match: f"threadIdx.{'xyz'[int(match[1])]}"),
    (r"\bget_group_id\(([012])\)", lambda match: f"blockIdx.{'xyz'[int(match[1])]}"),
    (r"\bget_global_id\(0\)", "thread_index()"),
    (r"\batomic_cmpxchg\b", "compare_and_swap"),
    # The lanes of a vector. Those of one with up to four are also its members x, y, z and w.
    (rf"{_AFTER_VALUE}\.s([0-9a-f])\b", lambda match: f"[{int(match[1], 16)}]"),
    (rf"{_AFTER_VALUE}\.s([0-9a-f]{{2,}})\b", lambda match: _swizzle(match[1], "0123456789abcdef")),
    (rf"{_AFTER_VALUE}\.([xyzw]{{2,}})\b", lambda match: _swizzle(match[1], "xyzw")),
    (rf"{_AFTER_VALUE}\.(lo|hi|even|odd)\b", r".\1()"),
]


def _swizzle(letters: str, alphabet: str) -> str:
    return f".lanes<{', '.join(str(alphabet.index(letter)) for letter in letters)}>()"


def as_cuda(source: str) -> str:
    parts = _NOT_CODE.split(source)
    code = _with_constructors(_HIDDEN.join(parts[::2]))
    for pattern, spelling in _SPELLINGS:
        code = re.sub(pattern, spelling, code)  # type: ignore[call-overload]
    parts[::2] = code.split(_HIDDEN)
    return "".join(parts)


def _with_constructors(code: str) -> str:
    """`(float2)(a, b)` becomes `float2(a, b)`. C++ would take it for a cast of the comma operator, and drop `a`."""

    def respelled(cast: re.Match[str]) -> str:
        return cast[1] if _is_list(code, cast.end()) else cast[0]

    return re.sub(r"(?<!\w)\((\w+)\)(?=\()", respelled, code)


def _is_list(code: str, start: int) -> bool:
    """Whether the parentheses that open at `start` hold several expressions."""
    depth = 0
    for mark in re.compile(r"[(),]").finditer(code, start):
        depth += {"(": 1, ")": -1, ",": 0}[mark[0]]
        if depth == 0 or (depth == 1 and mark[0] == ","):
            return depth == 1
    return False


def names_in(source: str) -> set[str]:
    return set(re.findall(r"[A-Za-z_]\w*", _NOT_CODE.sub(" ", source)))
