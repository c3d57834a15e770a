"""The manual's examples run, its links lead somewhere, and it lists the public surface.

A page's blocks run in order, in one folder and one namespace: all of a `python` block, and the lines of an `sh` block
that start with `kernelwright`. `<!-- not run -->` above a block leaves it out; `<!-- file: NAME -->` saves it instead.
"""

import re
import shlex
from pathlib import Path

import pytest
import typer

import kernelwright as kw
from kernelwright.cli.app import app
from tests.support.cli import succeed

ROOT = Path(__file__).parent.parent
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
BLOCK = re.compile(r"^(?:<!-- ([^\n]*?) -->\n+)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
OPTIONAL_PACKAGES = ("torch", "onnx", "onnxruntime", "dask", "distributed", "huggingface_hub")


def steps(page):
    for mark, language, text in BLOCK.findall(PAGES[page]):
        if mark.startswith("file: "):
            yield "file", (mark.removeprefix("file: "), text)
        elif mark != "not run" and language == "python":
            yield "python", text
        elif mark != "not run" and language == "sh":
            lines = text.replace("\\\n", " ").splitlines()
            yield from (("command", line) for line in lines if line.startswith("kernelwright "))


@pytest.mark.parametrize("page", [page for page in PAGES if any(steps(page))])
def test_a_pages_examples_run(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    namespace = {"__name__": "__main__"}
    for kind, content in steps(page):
        if kind == "file":
            (tmp_path / content[0]).write_text(content[1], encoding="utf-8")
            monkeypatch.syspath_prepend(tmp_path)
            continue
        code = re.sub(r"#.*", "", content)
        if re.search(r'"opencl|--device opencl', code):
            request.getfixturevalue("opencl")
        for package in OPTIONAL_PACKAGES:
            if re.search(rf"(import|from|\.)\s?{package}\b", code):
                pytest.importorskip(package)
        if kind == "python":
            exec(compile(content, page, "exec"), namespace)
        else:
            succeed(*shlex.split(content, comments=True)[1:])


def anchors(text):
    headings = re.findall(r"^#+ (.*)$", BLOCK.sub("", text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page, text in PAGES.items():
        prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", text))
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
            path = (ROOT / page).parent / name if name else ROOT / page
            if not path.exists() or (anchor and anchor not in anchors(path.read_text(encoding="utf-8"))):
                broken.append((page, name, anchor))
    assert not broken


def test_the_api_page_lists_exactly_the_public_names():
    assert set(re.findall(r"`kw\.(\w+)", PAGES["docs/api.md"])) == set(kw.__all__)


def test_every_command_and_flag_is_in_the_manual():
    commands = typer.main.get_command(app).commands
    assert all(f"`{name}" in PAGES["docs/cli.md"] for name in commands)
    flags = {flag for command in commands.values() for p in command.params for flag in p.opts if flag.startswith("--")}
    manual = "\n".join(PAGES.values())
    assert not [flag for flag in flags if flag not in manual and flag.replace("--", "--no-") not in manual]
