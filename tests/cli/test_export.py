from pathlib import Path

import pytest

import kernelwright as kw
from kernelwright.gen.export.library import by_name
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import PROFILES
from kernelwright.tuned.table import Entry, Hardware, read_table, store
from tests.support.cli import run, succeed
from tests.support.exported import make, require_opencl_for_c, results

EXAMPLES = Path(__file__).parents[2] / "examples/own_kernels"
UP = kw.Upsample(name="up", input=(1, 3, 8, 40), scale=2)


@pytest.fixture
def workload(tmp_path):
    path = tmp_path / "layers.toml"
    path.write_text(
        '[[problem]]\nname = "up"\nop = "upsample"\ninput = [1, 3, 8, 40]\nscale = 2\n'
        '[[problem]]\nname = "unpool"\nop = "max_unpool"\ninput = [2, 3, 40, 50]\nkernel = 2\ndtype = "u8"\n'
    )
    return path


def stored(folder, name, profile="neon"):
    """A table of another machine, whose variant is not the default."""
    hardware = Hardware(name, PROFILES[profile])
    space = VariantSpace(UP, hardware.target)
    variant = next(variant for variant in space.all() if variant != space.default())
    entry = Entry(UP.to_dict(), "up", variant, space.algorithms[variant.algorithm].version, 1e-3, 0.0, None, "gcc")
    return store(folder, hardware, [entry]), variant


def test_both_layouts_export_under_names_of_their_own_and_pass_the_self_test(workload, tmp_path):
    succeed("export", workload, "--layout", "both", "--no-fallback", "--out", tmp_path / "out")
    found = results(make(tmp_path / "out", "check", "OPENMP="))
    assert [name for name, _ in found] == ["up/NCHW", "up/NHWC", "unpool/NCHW", "unpool/NHWC"]
    assert set(found.values()) == {"chosen"}
    assert (tmp_path / "out/check/kernels.bin").stat().st_size < 64 * 1024


@pytest.mark.parametrize("by", ["name", "file"])
def test_a_stored_table_stands_for_its_device_and_untuned_problems_get_a_notice(workload, tmp_path, by):
    path, variant = stored(tmp_path / "tables", "Raspberry Pi 4")
    device = ["raspberry", "--tables", path.parent] if by == "name" else [path]
    outcome = succeed("export", workload, "--device", *device, "--out", tmp_path / "out")
    table = (tmp_path / "out/src/table.c").read_text()
    assert f'"neon", "Raspberry Pi 4", "tuned", "{variant}"' in table and '"portable", "any"' in table
    assert outcome.err.strip().endswith("exported with the default variant: unpool")


def test_a_kernel_that_needs_no_amx_is_not_said_to_lack_one_for_a_system_that_refuses_it(workload, tmp_path):
    with workload.open("a") as file:
        file.write('[[problem]]\nop = "conv"\ninput = [1, 64, 8, 8]\nout_channels = 64\nkernel = 3\ndtype = "bf16"\n')
    outcome = succeed("export", workload, "--device", "amx", "--no-fallback", "--out", tmp_path / "out")
    assert "avx512-bf16" in outcome.out and "has no kernel" not in outcome.err


@pytest.mark.parametrize("profile", ["mali", "mobile-gpu"])
def test_a_familys_name_stands_for_its_only_table_and_else_for_its_profile(workload, tmp_path, profile):
    def exported_table():
        arguments = "--only", "up", "--device", "mali", "--tables", tmp_path / "tables", "--out", tmp_path / "out"
        succeed("export", workload, *arguments)
        return (tmp_path / "out/src/table.c").read_text()

    _, variant = stored(tmp_path / "tables", "Mali-G52", profile)
    assert f'"{profile}", "Mali-G52", "tuned", "{variant}"' in exported_table()
    stored(tmp_path / "tables", "Mali-G610", profile)
    assert '"mali", "mali"' in exported_table()


def test_a_board_that_was_tuned_again_under_a_new_name_keeps_its_earlier_entries(workload, tmp_path):
    path, variant = stored(tmp_path / "tables", "Mali-G52", "mobile-gpu")
    (entry,) = read_table(path).entries.values()
    other = entry._replace(problem=kw.Upsample(input=(1, 3, 4, 4), scale=2).to_dict())
    store(path.parent, Hardware("Mali-G52", PROFILES["mali"]).formerly("Mali-G52", "mobile-gpu"), [other])
    succeed("export", workload, "--only", "up", "--device", "g52", "--tables", path.parent, "--out", tmp_path / "out")
    assert f'"mali", "Mali-G52", "tuned", "{variant}"' in (tmp_path / "out/src/table.c").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--device", "neon-dott"], "did you mean 'neon-dot'"),
        (["--device", "board"], "fits several tables"),
        (["--prefix", "My-Net"], "lower-case letters"),
        (["--prefix", "cl"], "names that OpenCL or"),
        (["--device", "mobile-gpu", "--threads", "2"], "--threads is for C"),
    ],
)
def test_bad_options_are_named_and_nothing_is_written(workload, tmp_path, arguments, message):
    for name in ("Board A", "Board B"):
        stored(tmp_path / "tables", name)
    outcome = run("export", workload, "--tables", tmp_path / "tables", *arguments, "--out", tmp_path / "out")
    assert outcome.status == 2 and message in outcome.err
    assert not (tmp_path / "out").exists()


def test_a_second_export_replaces_the_first_but_never_the_users_files(workload, tmp_path):
    out = tmp_path / "out"
    succeed("export", workload, "--out", out)
    (out / "src/mine.c").write_text("int mine;")
    succeed("export", workload, "--only", "up", "--out", out)
    assert not list(out.glob("kernels/*unpool*")) and (out / "src/mine.c").exists()
    (out / "Makefile").write_text("all: mine")
    outcome = run("export", workload, "--out", out)
    assert outcome.status == 2 and "Makefile is not from an earlier export" in outcome.err
    assert (out / "Makefile").read_text() == "all: mine" and not list(out.glob("kernels/*unpool*"))


@pytest.mark.parametrize("example", ["fir", "transpose"])
def test_own_kernels_export_in_their_language(example, tmp_path, request):
    if example == "transpose":
        request.getfixturevalue("opencl")
        require_opencl_for_c()
    succeed("export", EXAMPLES / f"{example}.toml", "--out", tmp_path)
    assert "chosen" in results(make(tmp_path, "all", "check")).values()


def test_namesakes_get_names_that_nothing_else_has():
    problems = [UP, UP, UP.replace(scale=3), UP.replace(name="up/1", scale=4)]
    assert by_name(problems) == {"up/1/1": UP, "up/2": problems[2], "up/1": problems[3]}


def test_the_self_test_shows_a_names_control_characters(tmp_path):
    path = tmp_path / "odd.toml"
    path.write_text(
        '[[problem]]\nname = "\\u00e9\\u001b[2J\\u009b%s"\nop = "upsample"\ninput = [1, 1, 4, 4]\nscale = 2'
    )
    succeed("export", path, "--no-fallback", "--out", tmp_path / "out")
    assert [name for name, _ in results(make(tmp_path / "out", "check", "OPENMP="))] == [r"é\x1b[2J\x9b%s"]
