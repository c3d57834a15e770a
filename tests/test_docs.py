"""The manual's examples run, and its links lead somewhere.

A page's blocks run in order, in one folder and one namespace: all of a `python` block, and the lines of an `sh` block
that start with `kernelwright`. `<!-- not run -->` above a block leaves it out; `<!-- file: NAME -->` saves it instead.
"""

import os
import re
import shlex
import subprocess
import sys

import pytest

from tests.support.checkout import ROOT, copy_checkout
from tests.support.cli import succeed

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


def test_the_algorithm_that_the_extending_page_adds_works(tmp_path, opencl):
    section = PAGES["docs/extending.md"].partition("## Adding an algorithm")[2].partition("\n## ")[0]
    module, template, line, command = (text for _, _, text in BLOCK.findall(section))
    copy_checkout(tmp_path, "tests")
    for name, text in zip(re.findall(r"As `(.*?)`:", section), (module, template), strict=True):
        (tmp_path / name).write_text(text, encoding="utf-8")
    with (tmp_path / "gen" / "registry.py").open("a") as registry:
        registry.write(f"ALGORITHMS += [{line}]")
    arguments = [*shlex.split(command)[1:], "--draws", "2"]
    environment = os.environ | {"PYTHONPATH": ""}
    done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout == "4 passed, 0 failed\n", done.stderr
