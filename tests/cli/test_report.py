import base64
import errno
import json
import os
from html.parser import HTMLParser
from pathlib import Path

import kernelwright as kw
from kernelwright.tuned.table import store
from kernelwright.tuner.ceilings import ceilings_path
from tests.support.cli import run, succeed
from tests.support.entries import entry, hardware, layer

MARKUP = '<script>alert("é")</script> $\\frac{$ & ${1/0}'


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        succeed("report", "--tables", folder, "--out", folder / "pages" / "report.html")
        self.tags, self.links, self.text = [], [], ""
        self.feed((folder / "pages" / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def set_ceilings(folder, device, flops, bandwidth):
    path = ceilings_path(folder, device)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"flops": flops, "bandwidth": bandwidth}))


class Repeat(kw.CustomProblem):
    op = "report_repeat"
    language = "c"
    parameters = {"passes": (4, 1, 16, 64, 0)}
    template = (
        """${signature} { for (int i = 0; i < ${passes * size}; i++) ((volatile float *)y)[i % ${size}] = *x; }"""
    )

    size: int

    def arguments(self):
        return [kw.Argument("x", 1), kw.Argument("y", self.size, role="output")]

    def launch(self, p):
        return 1

    def expected(self, x):
        return x.repeat(self.size)


def test_a_tuned_problem_gets_its_search_failures_and_source_in_one_file(tmp_path):
    (result,) = kw.tune([Repeat(name=MARKUP, size=4096)], tables=tmp_path, threads=1)
    set_ceilings(tmp_path, result.hardware, 1e11, 1e10)
    page = Page(tmp_path)
    assert MARKUP in page.text and page.tags.count("script") == 1  # the page's own
    assert "Failures of the kind “wrong”: 1" in page.text
    assert f"i < {4096 * result.variant.params['passes']};" in page.text
    (chart,) = [link for link in page.links if not link.startswith("#")]
    svg = base64.b64decode(chart.removeprefix("data:image/svg+xml;base64,")).decode()
    assert all(f">{words}<" in svg for words in ("best so far", "failed", "passes"))


def test_a_table_from_elsewhere_is_set_against_the_ceiling_that_bounds_each_problem(tmp_path):
    board, heavy, light = hardware(MARKUP, "neon"), layer(), kw.Upsample(input=(1, 4, 8, 8), scale=2)
    entries = [entry(heavy, board, time=heavy.flops / 4e9), entry(light, board, time=light.bytes_moved / 25e9)]
    store(tmp_path, board, [*entries, entries[0]._replace(problem={"op": "not_loaded"})])
    assert "No ceilings were measured" in Page(tmp_path).text
    set_ceilings(tmp_path, board, 10e9, 100e9)
    page = Page(tmp_path)
    assert "40% of FMA" in page.text and "25% of copy" in page.text and "--kernels" in page.text
    assert page.tags.count("script") == 1


def test_a_report_replaces_an_earlier_page_but_no_other_file(tmp_path):
    board = hardware("Board", "neon")
    table = store(tmp_path, board, [entry(layer(), board)])
    before = table.read_bytes()
    outcome = run("report", "--tables", tmp_path, "--out", table)
    assert outcome.status == 2 and "would be lost" in outcome.err and table.read_bytes() == before
    assert Page(tmp_path).text == Page(tmp_path).text


def test_a_profile_from_a_newer_release_is_not_called_damaged(tmp_path):
    (tmp_path / "profiles").mkdir()
    (tmp_path / "profiles" / "next.profile").write_text('{"format": 2}')
    outcome = run("report", "--tables", tmp_path, "--out", tmp_path / "page.html")
    assert outcome.status == 1 and "newer kernelwright" in outcome.err


def test_a_full_disk_is_reported_with_the_name_of_the_page(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), ".partial")

    board = hardware("Board", "neon")
    store(tmp_path, board, [entry(layer(), board)])
    monkeypatch.setattr(Path, "replace", full)
    outcome = run("report", "--tables", tmp_path, "--out", tmp_path / "page.html")
    assert outcome.status == 1 and "page.html: No space left" in outcome.err
