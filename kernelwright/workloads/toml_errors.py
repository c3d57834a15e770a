"""Explains why a workload is not valid TOML.

The parser gives only the place. The cause is often an invisible character, or the syntax of another language.
"""

import re
import unicodedata

# Each is matched against the line, with ^ put at the place of the fault.
_COMMON_MISTAKES = {
    r"\^(True|False|TRUE|FALSE)\b": "write true and false in lower case",
    r"\^(None|null)\b": "leave the key out to get its default",
    r"\^\(|=\s*\d+\s*\^[,xX×]\s*\d": "write several numbers in square brackets, as in [3, 3]",
    r"[=\[,]\s*\^\.\d|\d\^\.(?!\d)": "write a digit on both sides of the point, as in 0.2",
    r"[=\[,]\s*\^[A-Za-z]": "put text in double quotes",
    r"\w\s*\^:": "write = between a key and its value",
    r"\\.*\^": "a backslash in double quotes starts an escape; write / in paths, or use single quotes",
    r"\^(//|;)": "start a comment with #",
    r"\^,\s*$": "leave out the comma at the end of the line",
}
_CURLY_QUOTES = "“”„‘’‚«»"
_MOST_SHOWN = 100


def explain(text: str, message: str) -> str:
    """Adds the faulty line to the parser's message, and the cause if it is a known one."""
    place = re.search(r"\(at line (\d+), column (\d+)\)$", message)
    lines = text.rstrip().split("\n") if place is None else text.split("\n")
    line = lines[int(place[1]) - 1 if place else -1]
    column = int(place[2]) - 1 if place else len(line)
    cause = _cause(message, line, column)
    shown = line[max(0, column - _MOST_SHOWN) : column + _MOST_SHOWN].strip(" \t")
    return f"{message}{f'; {cause}' if cause else ''}\n    {shown}"


def _cause(message: str, line: str, column: int) -> str | None:
    if message.startswith("Cannot overwrite"):
        return "this key is given twice; does a line [[problem]] belong above it?"
    marked = f"{line[:column].replace('^', ' ')}^{line[column:].replace('^', ' ')}"
    if mistake := next((advice for pattern, advice in _COMMON_MISTAKES.items() if re.search(pattern, marked)), None):
        return mistake
    # A curly quote that closes a text is noticed only at the end of the line.
    suspects = line[column : column + 1] or "".join(c for c in line if c in _CURLY_QUOTES)
    if suspects.isascii():
        return None
    found = suspects[0]
    advice = 'type a straight quote (") in its place' if found in _CURLY_QUOTES else "retype that part of the line"
    return f"the line has U+{ord(found):04X} ({unicodedata.name(found, 'unnamed').lower()}); {advice}"
