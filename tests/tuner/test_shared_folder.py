"""Two users of one group tune into the same tables folder."""

import os
import stat
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import kernelwright as kw
from kernelwright.gen.kernel import Variant
from kernelwright.model.profiles import Profile, read_profiles
from kernelwright.tuned.table import read_folder, store
from kernelwright.tuner.journal import Journal, journal_path, read_history
from kernelwright.tuner.results import Trial
from tests.support.entries import entry, hardware, layer
from tests.tuner.toy import Toy

CHIP, GROUP = hardware(), 60000


@contextmanager
def umask(mask):
    before = os.umask(mask)
    try:
        yield
    finally:
        os.umask(before)


def profile(model):
    return Profile(
        model=model, device="", inputs={}, dtype="f32", layout="NCHW", arena_bytes=0, peak_bytes=0, layers=[]
    )


def test_all_that_is_written_into_a_groups_folder_is_writable_for_the_group(variants, tables):
    variants(5)
    tables.mkdir()
    tables.chmod(0o770)
    with umask(0o077):
        kw.tune([Toy()], tables=tables)
        profile("net").store(tables)
    modes = {path.suffix or path.name: stat.S_IMODE(path.stat().st_mode) for path in tables.rglob("*")}
    assert {".lock", ".json", ".log", ".profile", "trials", "profiles"} <= modes.keys()
    assert set(modes.values()) == {0o660, 0o770}


@pytest.mark.parametrize("mode", [0o755, 0o1777], ids=["private", "sticky"])
def test_a_folder_that_is_not_shared_gets_no_wider_permissions(tmp_path, mode):
    tmp_path.chmod(mode)
    with umask(0o077):
        store(tmp_path / "tables", CHIP, [entry(layer(), CHIP)])
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")} == {0o600, 0o700}


@contextmanager
def acting_as(user):
    """A user whose own group is not the shared one."""
    groups = os.getgroups()
    os.setgroups([GROUP])
    os.setegid(user)
    os.seteuid(user)
    try:
        with umask(0o022):
            yield
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.setgroups(groups)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("read_only", [False, True], ids=["new files", "files of the first release"])
def test_a_second_user_adds_entries_trials_and_profiles(tmp_path, read_only):
    if os.geteuid() != 0:
        pytest.skip("only root can act as two users")
    entries = {user: entry(layer(size), CHIP) for user, size in ((60001, 8), (60002, 16))}
    problem = layer().to_dict()

    def work(folder, user):
        store(folder, CHIP, [entries[user]])
        Journal(journal_path(folder, CHIP, problem), "cc", None).add(Trial(Variant("a", {"user": user}), 1.0))
        profile(str(user)).store(folder)

    work(tmp_path, 60001)  # loads modules that the two users may not be able to read
    with tempfile.TemporaryDirectory(dir="/tmp") as name:  # pytest's own folders admit only their owner
        folder = Path(name)
        os.chown(folder, -1, GROUP)
        folder.chmod(0o775)
        for user in entries:
            with acting_as(user):
                work(folder, user)
            for path in folder.rglob("*") if read_only else ():
                if path.is_file():
                    path.chmod(0o644)
        (table,) = read_folder(folder).values()
        assert len(table.entries) == len(read_history(folder, CHIP, problem)) == len(read_profiles(folder)) == 2
