import errno
import os
import random
import signal
import subprocess
import time

import pytest
from optuna.storages.journal import JournalFileBackend

import kernelwright as kw
from kernelwright.backends import open_device
from kernelwright.gen.kernel import Variant
from kernelwright.tuned import table
from kernelwright.tuner.journal import Journal, journal_path
from kernelwright.tuner.results import Trial
from tests.tuner.toy import TEMPLATE, Toy, entries, history, script, wait_until, workers_under

WAYS = tuple(range(100, 110))


def no_space(*_, **__):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_run_leaves_no_process_and_resumes(variants, tmp_path, tables, scratch, sent):
    call = "kw.tune([Toy()], tables='tables', progress=lambda p: p.trials == 3 and time.sleep(60))"
    run = script(tmp_path, WAYS, call, stderr=subprocess.DEVNULL)
    wait_until(lambda: len(history(tables)) == 3)
    assert workers_under(scratch)
    run.send_signal(sent)
    run.wait()
    wait_until(lambda: not workers_under(scratch), seconds=5)
    assert not list(scratch.glob("kernelwright-tune-*"))

    before = history(tables)
    variants(*WAYS)
    (result,) = kw.tune([Toy()], tables=tables, trials=5)
    assert history(tables)[:3] == before
    assert result.trials == len(history(tables)) == 5


def test_a_hung_compiler_dies_with_the_tuner(tmp_path, scratch, monkeypatch):
    compiler = tmp_path / "cc"
    compiler.write_text('#!/bin/sh\ncase "$*" in --version) ;; *-DTRIED*) exec cc "$@";; *) sleep 100;; esac\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    run = script(tmp_path, WAYS, "kw.tune([Toy()])")
    wait_until(lambda: any(command.startswith("sleep") for command in workers_under(scratch).values()))
    run.kill()
    run.wait()
    wait_until(lambda: not workers_under(scratch), seconds=5)


@pytest.mark.parametrize("seed", range(int(os.environ.get("KILLS", 2))))
def test_a_kill_at_a_random_moment_loses_no_finished_entry(tmp_path, tables, seed):
    call = """
print("ready", flush=True)
report = lambda p: p.result and print(p.problem.size, flush=True)
kw.tune([Toy(size=n) for n in range(8, 200)], tables="tables", trials=2, progress=report)
"""
    run = script(tmp_path, WAYS, call, stdout=subprocess.PIPE)
    run.stdout.readline()
    time.sleep(random.Random(seed).uniform(0.3, 2.5))
    run.kill()
    finished = set(map(int, run.communicate()[0].split()))
    assert run.returncode == -signal.SIGKILL
    assert {entry.problem["size"] for entry in entries(tables)} >= finished
    assert all(len(history(tables, Toy(size=size))) == 2 for size in finished)


def test_only_variants_whose_source_changed_are_measured_again(variants, tables):
    variants(200, 5)
    kw.tune([Toy()], tables=tables)
    before = history(tables)
    variants(200, 5, template=TEMPLATE + "% if how == 5:\n/* edited */\n% endif\n")
    kw.tune([Toy()], tables=tables)
    after = history(tables)
    assert after[0] == before[0]
    assert after[1].digest != before[1].digest


@pytest.mark.parametrize(
    ("damage", "left"),
    [
        (lambda lines: [*lines[:-1], lines[-1][:40]], [1, 2]),
        (lambda lines: [*lines[:2], b"\0\xff garbage\n", *lines[3:]], [1, 3]),
        (lambda lines: [*lines[:2], b"[1]\n", b'{"op_code": 4}\n', *lines[2:]], [1, 2, 3]),
        (lambda lines: [line.replace(b'"how":2', b'"how":[2]') for line in lines], [1, 3]),
        (lambda lines: lines[1:], []),
        (lambda lines: [], []),
    ],
)
def test_a_damaged_journal_loses_only_the_damaged_trials(tables, damage, left):
    path = journal_path(tables, open_device().hardware, Toy().to_dict())
    journal = Journal(path, "cc", None)
    for how in (1, 2, 3):
        journal.add(Trial(Variant("twice", {"how": how}), 0.5))
    path.write_bytes(b"".join(damage(path.read_bytes().splitlines(keepends=True))))

    journal = Journal(path, "cc", None)
    assert [trial.variant.params["how"] for trial, _ in journal.earlier] == left
    journal.add(Trial(Variant("twice", {"how": 4}), None, "crash"))
    assert [trial.variant.params["how"] for trial in history(tables)] == [*left, 4]
    assert Journal(path, "a newer cc", None).earlier == []


def test_a_full_disk_costs_the_journal_a_warning_and_the_table_nothing(variants, tables, monkeypatch):
    variants(200, 5)
    monkeypatch.setattr(JournalFileBackend, "append_logs", no_space)
    with pytest.warns(UserWarning, match="No space left"):
        kw.tune([Toy()], tables=tables)
    (stored,) = entries(tables)

    monkeypatch.setattr(table, "write_atomically", no_space)
    with pytest.raises(kw.TableError, match="No space left"):
        kw.tune([Toy(size=32)], tables=tables)
    assert entries(tables) == [stored]
