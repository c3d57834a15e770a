"""A plain kernel file, read into one text with its headers, so that it builds anywhere: on a cluster, on a board and
in an export. `#line` keeps the compiler's messages pointing at the user's own files."""

import json
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kernelwright.errors import InputError

# Comments and literals, in which nothing is a directive or a name.
NOT_CODE = r"""//(?:\\\n|[^\n])*|/\*[\s\S]*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_DIRECTIVES = re.compile(
    rf'^[ \t]*#[ \t]*(?:include[ \t]*(?:"(?P<quoted>[^"\n]+)"|<(?P<angled>[^>\n]+)>)|(?P<once>pragma[ \t]+once\b)'
    r"|(?P<branch>(?:else\b[ \t]*|endif\b[ \t]*|elif\b(?:(?!/[/*])[^\\\n])*)(?://.*|/\*.*\*/[ \t]*)?$))"
    rf"|{NOT_CODE}",
    re.MULTILINE,
)
_MAX_CHARACTERS = 2**24
_OCTAL_ESCAPES = {0xDC00 + byte: f"\\{byte:o}" for byte in range(128, 256)}
# A flag goes into an export's Makefile as it is.
_FLAG = re.compile(r"-[\w=+,.:/-]+", re.ASCII)


class SourceFile(NamedTuple):
    text: str  # with the definitions that -D and -U make, and the headers
    flags: tuple[str, ...]  # less -D, -U and -I
    files: tuple[Path, ...]  # the source and its headers


def read_user_text(path: Path, what: str) -> str:
    """A byte that is not UTF-8 becomes its escape, which a comment ignores and a literal reads as that byte."""
    try:
        text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError as error:
        raise InputError(f"cannot read {what} {path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"cannot read {what} {str(path)!r}: {error}") from error
    if "\0" in text:  # as in UTF-16
        raise InputError(f"{what} {path} is not UTF-8 text; save it as UTF-8")
    return text.translate(_OCTAL_ESCAPES)


def read_source(op: str, source: Path | str, flags: Sequence[str]) -> SourceFile:
    """`source` is a file, or the text itself. A relative folder after -I starts at the file's own."""
    is_file = isinstance(source, Path)
    path = Path(source if is_file else op).absolute()
    definitions, folders, others = [], [], []
    words = iter(_words(flags))
    for word in words:
        kind = word[:2]
        value = (word[2:] or next(words, "")) if kind in ("-D", "-U", "-I") else ""
        name, equals, meaning = value.partition("=")
        if kind == "-I" and value:
            folders.append(path.parent / value)
        elif re.fullmatch(r"\w+(\(.*\))?", name) and "\n" not in meaning:
            definitions.append(f"#define {name} {meaning if equals else 1}\n" if kind == "-D" else f"#undef {name}\n")
        elif not value and _FLAG.fullmatch(word) and kind not in ("-D", "-U", "-I"):
            others.append(word)
        else:
            raise InputError(f"{op}'s flag {word!r} is no compiler option; write each as in '-O3' or '-DNAME=1'")
    reader = _Reader(op, path.parent, folders)
    text = reader.expanded(path, read_user_text(path, f"{op}'s source") if is_file else str(source), ())
    return SourceFile("".join(definitions) + text, tuple(others), (*[path] * is_file, *reader.headers))


def _words(flags: Sequence[str]) -> list[str]:
    """An item may hold several flags, as in a shell. One that is a single definition or folder stays as it is."""
    words: list[str] = []
    try:
        for flag in flags:
            is_definition = re.fullmatch(r"-D\w.*", flag)
            is_folder = (words[-1:] == ["-I"] or re.match(r"-I\S", flag)) and not re.search(r"""["'\\]""", flag)
            if is_folder and " -" not in flag:
                words.append(flag.strip())
            else:
                words += [flag] if is_definition and " -" not in flag else shlex.split(flag)
    except ValueError as error:
        raise InputError(f"cannot read the flags {list(flags)}: {str(error).lower()}") from error
    return words


class _Reader:
    def __init__(self, op: str, home: Path, folders: Sequence[Path]) -> None:
        self._op, self._home, self._folders = op, home, folders
        self.headers: dict[Path, None] = {}
        self._characters = 0

    def expanded(self, path: Path, text: str, includers: tuple[Path, ...]) -> str:
        """A header that is not found is left to the compiler, as the system's own are."""
        self._characters += len(text)
        if self._characters > _MAX_CHARACTERS:
            raise InputError(f"{self._op}'s source and headers have more than {_MAX_CHARACTERS:,} characters")
        name, guards = json.dumps(os.path.relpath(path, self._home), ensure_ascii=False), []

        def line(match: re.Match[str]) -> int:
            return text.count("\n", 0, match.start()) + 1

        def replaced(match: re.Match[str]) -> str:
            # A branch that is skipped may hold a header's lines, and the `#line` after them.
            if match["branch"] and self.headers:
                return f"{match[0]}\n#line {line(match) + 1} {name}"
            if match["once"] and includers:
                guards.append(f"KW_HEADER_{list(self.headers).index(path)}")
            if match["once"]:
                return ""
            wanted = match["quoted"] or match["angled"]
            folders = [*[path.parent, self._home] * bool(match["quoted"]), *self._folders] if wanted else []
            found = next((folder / wanted for folder in folders if os.path.isfile(folder / wanted)), None)
            if found is None:
                return match[0]
            if (header := Path(os.path.normpath(found))) in (*includers, path):  # its guard would skip it
                return ""
            self.headers[header] = None
            content = self.expanded(header, read_user_text(header, f"{self._op}'s header"), (*includers, path))
            return f"{content}#line {line(match)} {name}\n"

        body = f"#line 1 {name}\n{_DIRECTIVES.sub(replaced, text)}\n"
        return f"#ifndef {guards[0]}\n#define {guards[0]}\n{body}#endif\n" if guards else body
