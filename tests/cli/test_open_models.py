"""The commands on a model with open sizes."""

import json

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.backends import cpu_sequence
from kernelwright.cli.options import parse_shapes
from tests.support.cli import run, succeed
from tests.support.models import Builder, assert_agree, expected, random_inputs, saved

TYPICAL = "--typical", "x=1,4,24,20", "--typical", "x=1,4,6,8"


@pytest.fixture
def layer_file(tmp_path):
    """One layer, which needs at least 3 × 3 pixels."""
    net = Builder()
    return saved(net.model(net("Conv", net.input(("n", 4, "h", "w")), net.random(4, 4, 3, 3))), tmp_path)


@pytest.mark.parametrize("text", ["x=1,3,any,ANY", " x = (1, 3, None, None)", "x=[1,3,-1,-1]", "x=1x3x?x?"])
def test_open_sizes_may_be_written_as_other_tools_show_them(text):
    assert parse_shapes([text]) == {"x": (1, 3, None, None)}


def origin(path, shapes=None):
    return {one.origin for one in kw.Runtime().load_model(path, shapes, layout="NCHW").profile(1)}


def test_tune_stores_an_entry_for_each_typical_size_which_the_other_commands_take(layer_file, tmp_path):
    outcome = succeed("tune", layer_file, "--shape", "x=1,4,any,any", *TYPICAL, "--layout", "nchw", "--trials", 1)
    assert origin(layer_file, {"x": (1, 4, None, None)}) == {"tuned"}
    succeed("report", "--out", tmp_path / "report.html")
    for text in (outcome.out, succeed("show").out, (tmp_path / "report.html").read_text()):
        assert 0 < text.index("1×4×~6×~8") < text.index("1×4×~24×~20")
    (table,) = (tables := kw.files.tables_folder(None)).glob("*.json")
    assert json.loads(table.read_bytes())["format"] == 1
    succeed("merge", tables, table, "--out", tmp_path / "merged")
    assert (tmp_path / "merged" / table.name).read_bytes() == table.read_bytes()


def test_a_generated_folder_is_tuned_at_the_sizes_that_it_was_generated_for(layer_file, tmp_path):
    succeed("generate", layer_file, *TYPICAL, "--layout", "nchw", "--variants", 1, "--out", tmp_path / "out")
    assert len(list((tmp_path / "out").rglob("*.c"))) == 1
    outcome = succeed("tune", tmp_path / "out")
    assert "~1×4×~6×~8" in outcome.out and "~1×4×~24×~20" in outcome.out and "edited" not in outcome.err
    assert origin(layer_file) == {"tuned"}


def test_run_builds_nothing_for_a_second_size_unless_that_size_was_tuned(layer_file, tmp_path, monkeypatch):
    sources, load = set(), cpu_sequence.load_library
    monkeypatch.setattr(cpu_sequence, "load_library", lambda body, *rest: sources.add(body) or load(body, *rest))

    def run_at(*shape):
        np.save(tmp_path / "x.npy", (inputs := random_inputs({"x": shape}))["x"])
        outcome = succeed(
            "run", layer_file, tmp_path / "x.npy", "--out", tmp_path / "y.npz", "--layout", "nchw", "--profile"
        )
        assert_agree(dict(np.load(tmp_path / "y.npz")), expected(layer_file, inputs))
        return outcome.out

    run_at(1, 4, 5, 9)
    assert "2×4×7×3" in run_at(2, 4, 7, 3) and len(sources) == 1
    succeed("tune", layer_file, "--shape", "x=1,4,5,9", "--layout", "nchw", "--trials", 1)
    assert "tuned" in run_at(1, 4, 5, 9)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--typical x=1,4,2,8", "it can take x=1,4,3,8"),
        ("--typical x=1,5,8,8", "has the shape any,4,any,any"),
        ("--typical x=1,4,8", "has the shape any,4,any,any"),
        ("--typical y=1,4,8,8", "no input 'y'"),
        ("--typical x=1,4,any,8", "its positive sizes"),
        ("--shape x=1,4,8,8 --typical x=1,4,8,8", "write `any` in --shape"),
        ("--shape x=1,4,some,8", "`any` leaves a size open"),
    ],
)
def test_bad_sizes_are_refused(layer_file, arguments, words):
    outcome = run("tune", layer_file, *arguments.split())
    assert outcome.status == 2 and words in outcome.err
