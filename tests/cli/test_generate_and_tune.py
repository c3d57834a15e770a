import json
import re
import shlex
import shutil

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.backends import open_device
from kernelwright.cli.tune import parse_duration
from kernelwright.gen import render
from kernelwright.gen.dialects import DIALECTS
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import PROFILES
from kernelwright.tuned.table import read_folder
from kernelwright.tuner.journal import read_history
from kernelwright.workloads import read_workload
from tests.support.checkout import ROOT
from tests.support.cli import run, succeed

ODD_NAME = '../[bold]é "x" */ ${1/0} :smile: \x1b[2J\n'
LAYER = kw.ConvTranspose(input=(1, 4, 6, 5), out_channels=8, kernel=3, stride=2)


@pytest.fixture
def workload(tmp_path):
    path = tmp_path / "my layers.toml"
    rows = (LAYER.to_dict() | {"name": ODD_NAME}).items()
    path.write_text("[[problem]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in rows))
    return path


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


@pytest.mark.parametrize("profile", PROFILES)
def test_generate_writes_the_default_and_a_spread_for_any_profile(workload, tmp_path, profile):
    out, target = tmp_path / "out", PROFILES[profile]
    succeed("generate", workload, "--target", target.language, "--profile", profile, "--variants", 3, "--out", out)
    kernels = read_workload(out).kernels[LAYER]
    assert kernels[0] == render.render(LAYER, target, VariantSpace(LAYER, target).default())
    assert len({kernel.digest for kernel in kernels}) == 3
    assert len(list(out.glob(f"*/*{DIALECTS[target.language].extension}"))) == 3


def test_all_variants_are_every_distinct_source_of_the_legal_space(tmp_path):
    succeed(
        "generate", "decoders", "--only", "segnet.unpool1", "--profile", "avx2", "--variants", "all", "--out", tmp_path
    )
    ((problem, kernels),) = read_workload(tmp_path).kernels.items()
    legal = VariantSpace(problem, PROFILES["avx2"]).all()
    assert sorted(k.digest for k in kernels) == sorted(
        {render.render(problem, PROFILES["avx2"], v).digest for v in legal}
    )


def test_generating_again_removes_only_its_own_leftovers(workload, tmp_path):
    out = tmp_path / "out"
    succeed("generate", workload, "--out", out)
    files = [out / source["file"] for source in manifest(out)["problems"][0]["variants"]]
    assert len(files) == 16
    files[5].write_text("/* my edit */")
    (out / "notes.txt").write_text("mine")
    succeed("generate", workload, "--variants", 1, "--out", out)
    assert {p for p in out.rglob("*") if p.is_file()} == {files[0], files[5], out / "notes.txt", out / "manifest.json"}


def test_generating_again_keeps_an_edited_source_that_is_in_the_way(workload, tmp_path):
    succeed("generate", workload, "--variants", 1, "--out", tmp_path / "g")
    (source,) = tmp_path.glob("g/*/*")
    source.write_text("/* my edit */")
    outcome = succeed("generate", workload, "--variants", 1, "--out", tmp_path / "g")
    (kept,) = set(tmp_path.glob("g/*/*")) - {source}
    assert kept.read_text() == "/* my edit */" and kept.name in outcome.err
    assert not read_workload(tmp_path / "g" / "manifest.json").notices


def test_generate_leaves_another_programs_manifest_alone(workload, tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "my app"}')
    assert run("generate", workload, "--out", tmp_path).status == 2
    assert manifest(tmp_path) == {"name": "my app"}


def test_a_generated_folder_is_tuned_elsewhere_without_templates(workload, tmp_path, device, monkeypatch):
    succeed(
        "generate", workload, "--target", "c" if device == "cpu" else device, "--variants", 2, "--out", tmp_path / "g"
    )
    moved = shutil.move(tmp_path / "g", tmp_path / "on the target")
    with monkeypatch.context() as patch:
        patch.setattr(render, "_fill", None)
        printed = succeed("tune", moved)
    assert all(heading in printed.out for heading in ("Default", "Tuned", "Speed-up", "GFLOP/s"))
    plan = kw.Runtime(device).plan(LAYER, np.ones(LAYER.weights_shape, np.float32))
    assert plan.origin == "tuned"
    assert plan.variant in [kernel.variant for kernel in read_workload(moved).kernels[LAYER]]


def test_an_edited_source_that_does_not_build_is_reported(workload, tmp_path):
    succeed("generate", workload, "--variants", 1, "--out", tmp_path / "g")
    next(tmp_path.glob("g/*/*.c")).write_text("#error edited")
    outcome = run("tune", tmp_path / "g")
    assert outcome.status == 1 and "was edited" in outcome.err and "1 build" in outcome.out


def test_an_edited_source_is_timed_but_no_time_is_stored_for_it(workload, tmp_path):
    succeed("generate", workload, "--variants", 2, "--out", tmp_path / "g")
    edited, untouched = manifest(tmp_path / "g")["problems"][0]["variants"]
    with (tmp_path / "g" / edited["file"]).open("a") as file:
        file.write("int my_edit;\n")
    outcome = succeed("tune", tmp_path / "g", "--tables", tmp_path / "t")
    assert "will not ship" in outcome.err
    assert re.search(rf"{re.escape(edited['file'])} +[\d.]+ [µm]s", outcome.out)
    (table,) = read_folder(tmp_path / "t").values()
    (entry,), history = table.entries.values(), read_history(tmp_path / "t", table.hardware, LAYER.to_dict())
    assert [trial.variant for trial in history] == [entry.variant]
    # The default is the edited one, so the table has no time for it.
    assert (entry.variant.params, entry.default_time) == (untouched["params"], None)


def test_an_edit_to_a_launch_in_the_manifest_counts_as_an_edit(workload, tmp_path):
    succeed("generate", workload, "--variants", 1, "--out", tmp_path / "g")
    content = manifest(tmp_path / "g")
    content["problems"][0]["variants"][0]["launches"] *= 2
    (tmp_path / "g" / "manifest.json").write_text(json.dumps(content))
    assert "will not ship" in succeed("tune", tmp_path / "g", "--tables", tmp_path / "t").err
    assert not read_folder(tmp_path / "t")


def test_the_first_releases_folder_tunes_although_its_sources_are_not_todays(tmp_path):
    outcome = succeed("tune", ROOT / "tests/fixtures/format1/generated", "--tables", tmp_path)
    (table,) = read_folder(tmp_path).values()
    assert "edited" not in outcome.err and [entry.name for entry in table.entries.values()] == ["shuffle"]


def test_sources_for_a_lesser_processor_are_stored_for_their_own_profile(tmp_path):
    own = open_device().target
    lesser = next((p for p in ("sse2", "neon") if own.runs(PROFILES[p]) and p != own.profile), "portable")
    succeed("generate", "demo", "--only", "dcgan.rgb", "--profile", lesser, "--variants", 2, "--out", tmp_path / "g")
    succeed("tune", tmp_path / "g", "--tables", tmp_path / "t")
    ((path, table),) = read_folder(tmp_path / "t").items()
    (entry,) = table.entries.values()
    assert (table.hardware.target.profile, table.hardware.target.cores) == (lesser, own.cores)
    assert len(read_history(tmp_path / "t", table.hardware, entry.problem)) == 2
    exported = succeed("export", "demo", "--only", "dcgan.rgb", "--device", path, "--out", tmp_path / "c")
    assert re.search(rf"tuned +{entry.variant}", exported.out)


def test_a_folder_for_another_device_is_refused_with_the_profile_to_use(workload, tmp_path):
    succeed("generate", workload, "--profile", "mobile-gpu", "--variants", 1, "--out", tmp_path / "g")
    outcome = run("tune", tmp_path / "g", "--device", "cpu")
    assert outcome.status == 2 and "--target c --profile" in outcome.err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 3', "newer kernelwright"),
        ('"launches"', '"lunches"', "launches: Field required"),
        ('"file": "', '"file": "../', "inside the folder"),
        ('"out_channels": 8', '"out_channels": 9', "was not generated for"),
        ('"args": ["', '"args": ["no', "not among the buffers"),
    ],
)
def test_a_damaged_manifest_is_named(workload, tmp_path, old, new, message):
    succeed("generate", workload, "--variants", 1, "--out", tmp_path / "g")
    path = tmp_path / "g" / "manifest.json"
    path.write_text(path.read_text().replace(old, new))
    outcome = run("tune", path.parent)
    assert outcome.status == 2 and message in outcome.err


def test_a_name_stays_text_from_the_file_to_the_table_and_the_terminal(workload, tmp_path):
    outcomes = [
        succeed("generate", workload, "--variants", 1, "--out", tmp_path / "a" / "b"),
        succeed("tune", workload, "--trials", 1, "--threads", 1, "--layout", "both", "--tables", tmp_path / "t"),
        succeed("show", "--tables", tmp_path / "t"),
    ]
    for outcome in outcomes:
        assert r'../[bold]é "x" */ ${1/0} :smile: \x1b[2J\n' in outcome.out
        assert "\x1b" not in outcome.out + outcome.err
    assert [path.name for path in (tmp_path / "a").iterdir()] == ["b"]
    entries = json.loads(succeed("show", "--json", "--tables", tmp_path / "t").out)
    found = [(e["name"], e["problem"]["layout"], e["device"]["cores"]) for e in entries]
    assert found == [(ODD_NAME, "NCHW", 1), (ODD_NAME, "NHWC", 1)]


def test_a_budget_is_read_as_people_type_it():
    typed = ["90", "90s", "1.5m", "1m30s", "1 min 30 sec", "1.5 Minutes", ".025h"]
    assert [parse_duration(text) for text in typed] == [90] * len(typed)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tune nothing.toml", "is not a file"),
        ("tune demo --budget soon", "such as 90s"),
        ("tune demo --budget 0", "positive"),
        ("tune demo --budget 500ms", "such as 90s"),
        ("tune demo --trials 0", "at least 1"),
        ("tune demo --preset rapidd", "did you mean 'rapid'"),
        ("tune demo --layout chw", "did you mean"),
        ("tune demo --device gpu", "no device 'gpu'"),
        ("tune demo --threads 0", "at least 1"),
        ("tune demo --shape x=1,3", "for ONNX models"),
        ("tune demo --shape 1,3", "x=1,3,256,256"),
        ("tune demo --no-such-flag", "No such option"),
        ("generate demo", "--out"),
        ("generate demo --out g --variants 0", "positive whole number"),
        ("generate demo --out g --target metal", "choose from c, opencl, cuda"),
        ("generate demo --out g --target opencl --profile neon", "no opencl profile 'neon'"),
        ("show --tables nowhere", "not a folder"),
        (f"tune demo --tables {shlex.quote(__file__)}", "is a file"),
        ("merge nowhere --out g", "not a folder"),
        ("report", "no tables"),
    ],
)
def test_a_mistake_ends_with_status_2_and_writes_nothing(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = run(*shlex.split(arguments))
    assert outcome.status == 2 and message in outcome.err
    assert not list(tmp_path.iterdir())
