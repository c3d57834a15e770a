import json

from kernelwright.tuned.table import IN_NETWORK, read_folder, store
from tests.support.cli import run, succeed
from tests.support.entries import entry, hardware, layer

CHIP, BOARD = hardware(), hardware("Board", "neon")


def times(folder):
    return {(t.hardware.name, e.name): e.time for t in read_folder(folder).values() for e in t.entries.values()}


def test_devices_lists_the_names_that_device_takes(opencl):
    first_words = [line.split()[0] for line in succeed("devices").out.splitlines()]
    assert {"cpu", "opencl:0"} <= set(first_words)


def test_show_gives_times_gain_and_rate(tmp_path):
    problem = layer(name="up")
    store(tmp_path, CHIP, [entry(problem, CHIP, time=problem.flops / 50e9, default_time=problem.flops / 20e9)])
    (row,) = [line for line in succeed("show", "--tables", tmp_path).out.splitlines() if line.startswith("up")]
    assert " ".join(row.split()).startswith("up f32 NCHW 26.2 µs 10.5 µs 2.50× 50.0 GFLOP/s")


def test_show_names_the_entries_that_plans_ignore(tmp_path):
    unknown = [entry(layer(), CHIP)._replace(problem={"op": "own", "size": size}) for size in (1, 2)]
    store(tmp_path, CHIP, [entry(layer(8, name="old"), CHIP, version=0), entry(layer(name="new"), CHIP), *unknown])
    outcome = succeed("show", "--tables", tmp_path)
    assert outcome.err.endswith("tune them again: old\n")
    assert "own size=1" in outcome.out and "own size=2" in outcome.out


def test_show_lists_an_empty_folder_as_an_empty_list(tmp_path):
    assert json.loads(succeed("show", "--json", "--tables", tmp_path).out) == []


def test_merge_keeps_every_device_and_the_faster_of_two_entries(tmp_path):
    one, two = layer(8, name="one"), layer(16, name="two")
    store(tmp_path / "a", CHIP, [entry(one, CHIP, time=3.0), entry(two, CHIP, time=1.0)])
    store(tmp_path / "out", CHIP, [entry(one, CHIP, time=2.0), entry(two, CHIP, time=2.0)])
    single_file = store(tmp_path / "b", BOARD, [entry(one, BOARD, time=9.0)])
    succeed("merge", tmp_path / "a", single_file, "--out", tmp_path / "out")
    assert times(tmp_path / "out") == {("Chip", "one"): 2.0, ("Chip", "two"): 1.0, ("Board", "one"): 9.0}


def test_merge_compares_an_entry_from_a_network_and_one_timed_alone_by_their_gains(tmp_path):
    def timed(problem, time, default_time, where=""):
        return entry(problem, CHIP, time=time)._replace(default_time=default_time, toolchain=f"cc{where}")

    one, two = layer(8, name="one"), layer(16, name="two")
    store(tmp_path / "alone", CHIP, [timed(one, 1.0, 1.1), timed(two, 3.0, 4.0)])
    store(tmp_path / "inside", CHIP, [timed(one, 2.0, 3.0, IN_NETWORK), timed(two, 2.5, 2.5, IN_NETWORK)])
    for order in (("alone", "inside"), ("inside", "alone")):
        succeed("merge", *(tmp_path / name for name in order), "--out", tmp_path / "-".join(order))
        assert times(tmp_path / "-".join(order)) == {("Chip", "one"): 2.0, ("Chip", "two"): 3.0}


def test_merge_prefers_a_usable_entry_to_a_faster_one_that_plans_ignore(tmp_path):
    store(tmp_path / "old", CHIP, [entry(layer(name="up"), CHIP, time=1.0, version=0)])
    store(tmp_path / "new", CHIP, [entry(layer(name="up"), CHIP, time=2.0)])
    for order in (("old", "new"), ("new", "old")):
        succeed("merge", *(tmp_path / name for name in order), "--out", tmp_path / "-".join(order))
        assert times(tmp_path / "-".join(order)) == {("Chip", "up"): 2.0}


def test_merge_writes_nothing_if_one_table_is_damaged(tmp_path):
    store(tmp_path / "a", CHIP, [entry(layer(), CHIP)])
    store(tmp_path / "b", BOARD, [entry(layer(), BOARD)]).write_text("{")
    outcome = run("merge", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "out")
    assert outcome.status == 1 and "is damaged" in outcome.err
    assert not (tmp_path / "out").exists()
