import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import kernelwright as kw
from kernelwright.tuned.table import FORMAT, SHIPPED, read_folder, read_table, store
from tests.support.entries import entry, hardware, layer

CHIP = hardware()


def test_entries_come_back_as_they_were_stored(tmp_path):
    stored = entry(layer(name='naïve "layer"\n'), CHIP)
    table = read_table(store(tmp_path, CHIP, [stored]))
    assert (table.hardware, list(table.entries.values())) == (CHIP, [stored])


def test_the_file_does_not_depend_on_the_order_of_tuning(tmp_path):
    entries = [entry(layer(size), CHIP) for size in (8, 16, 32)]
    forward, backward = store(tmp_path / "a", CHIP, entries), store(tmp_path / "b", CHIP, entries[::-1])
    assert forward.read_text() == backward.read_text()
    assert sum('"problem"' in line for line in forward.read_text().splitlines()) == 3


def test_a_table_appears_with_its_first_entry(tmp_path):
    store(tmp_path, CHIP, [])
    assert not list(tmp_path.glob("*.json"))


def test_only_a_faster_entry_replaces_a_stored_one(tmp_path):
    for time in (2e-3, 1e-3, 3e-3):
        path = store(tmp_path, CHIP, [entry(layer(), CHIP, time=time)])
    assert [e.time for e in read_table(path).entries.values()] == [1e-3]


def test_each_device_has_its_own_file_inside_the_folder(tmp_path):
    devices = [CHIP, hardware(cores=8), hardware(profile="sse2"), hardware("../Chip"), hardware("chip")]
    paths = {store(tmp_path, device, [entry(layer(), device)]) for device in devices}
    assert paths == set(tmp_path.glob("*.json")) and len(paths) == len(devices)


def test_a_renamed_table_stays_its_devices_table(tmp_path):
    mine = store(tmp_path, CHIP, [entry(layer(8), CHIP)]).rename(tmp_path / "my board.json")
    assert store(tmp_path, CHIP, [entry(layer(16), CHIP)]) == mine
    assert len(read_table(mine).entries) == 2


def test_writers_at_the_same_time_lose_nothing(tmp_path):
    entries = [entry(layer(size), CHIP) for size in range(1, 17)]
    with ThreadPoolExecutor(8) as pool:
        (path,) = set(pool.map(lambda one: store(tmp_path, CHIP, [one]), entries))
    assert read_table(path).entries.keys() == {e.key for e in entries}


def test_a_table_that_windows_saved_reads_the_same(tmp_path):
    path = store(tmp_path, CHIP, [entry(layer(), CHIP)])
    before = read_table(path)
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_table(path) == before


DAMAGE = {
    "empty": lambda text: "",
    "cut short": lambda text: text[: len(text) // 2],
    "another kind of JSON": lambda text: "[1, 2]",
    "no device": lambda text: text.replace('"device"', '"devise"'),
    "time as text": lambda text: text.replace('"time": 0.001', '"time": "fast"'),
    "negative time": lambda text: text.replace('"time": 0.001', '"time": -1'),
    "negative default time": lambda text: text.replace('"default_time": 0.002', '"default_time": -1'),
    "no cores": lambda text: text.replace('"cores": 4', '"cores": 0'),
    "nested parameter": lambda text: text.replace('"params": {', '"params": {"a": {}, '),
    "conflict markers": lambda text: f"<<<<<<< HEAD\n{text}",
    "endless nesting": lambda text: "[" * 100_000,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_table_is_named_and_never_overwritten(tmp_path, damage):
    path = store(tmp_path, CHIP, [entry(layer(), CHIP)])
    path.write_text(damaged := DAMAGE[damage](path.read_text()))
    for use in (lambda: kw.Runtime(tables=tmp_path), lambda: store(tmp_path, CHIP, [entry(layer(8), CHIP)])):
        with pytest.raises(kw.TableError, match=f"{path.name} is damaged"):
            use()
    assert path.read_text() == damaged


def test_a_table_from_a_newer_release_asks_for_an_upgrade(tmp_path):
    (tmp_path / "next.json").write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(kw.TableError, match=r"next\.json.*newer"):
        read_folder(tmp_path)


def test_another_programs_json_is_not_called_a_damaged_table(tmp_path):
    (tmp_path / "package.json").write_text('{"name": "app"}')
    with pytest.raises(kw.TableError, match=r"package\.json is not a table"):
        read_folder(tmp_path)


@pytest.mark.parametrize("given", [["a", "b"], __file__])
def test_tables_are_named_by_one_folder(given):
    for use in (lambda: kw.Runtime(tables=given), lambda: kw.tune([layer()], tables=given)):
        with pytest.raises(kw.InputError, match="folder"):
            use()


def test_a_full_disk_leaves_the_table_as_it_was(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path = store(tmp_path, CHIP, [entry(layer(8), CHIP)])
    before = path.read_bytes(), set(tmp_path.iterdir())
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(kw.TableError, match="No space left"):
        store(tmp_path, CHIP, [entry(layer(16), CHIP)])
    assert (path.read_bytes(), set(tmp_path.iterdir())) == before


def test_hidden_files_are_not_tables(tmp_path):
    (tmp_path / "._table.json").write_bytes(b"\0\5\26\7")
    assert read_folder(tmp_path) == {}


def test_every_shipped_entry_is_still_in_force():
    from kernelwright.gen.space import VariantSpace
    from kernelwright.ops import problem_from_dict

    passed_over = [
        (path.name, e.name)
        for path, table in read_folder(SHIPPED).items()
        for e in table.entries.values()
        if not VariantSpace(problem_from_dict(e.problem), table.hardware.target).admit(e.variant, e.version)
    ]
    assert not passed_over
