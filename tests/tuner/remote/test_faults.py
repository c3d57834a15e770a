"""Bad addresses, boards that cannot run the runner, bad candidates and dropped connections."""

import os
import signal
import subprocess

import numpy as np
import pytest
from ml_dtypes import bfloat16

import kernelwright as kw
from bench.loopback_sshd import free_port
from kernelwright.backends import open_device
from kernelwright.backends.remote.board import board_at
from kernelwright.ops.dtypes import is_floating
from kernelwright.tuner.check import Bench, Case, difference
from kernelwright.tuner.process import Process
from tests.support.cli import run
from tests.support.standalone import require
from tests.tuner.toy import Toy, history, script, wait_until, workers_under


def complaint(*options):
    """The status and the message of a `tune` that fails."""
    status, _, err = run("tune", "demo", "--only", "dcgan.rgb", *options)
    return status, " ".join(err.split())


@pytest.mark.parametrize(
    "address",
    ["pi", "http://pi", "ssh://", "ssh://-v", "ssh://-l@pi", "ssh://a b", "ssh://$(pi)", "ssh://pi:0", "ssh://pi/x"],
)
def test_a_bad_address_is_refused(address):
    with pytest.raises(kw.InputError, match=r"ssh://\[USER@\]HOST"):
        board_at(address)


def test_the_parts_of_an_address_are_arguments_of_their_own():
    assert board_at("ssh://me@[::1]:2222").shell[-7:] == ("-l", "me", "-p", "2222", "--", "::1", "sh")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--remote-prefix", "taskset f0"], "name one with --remote"),
        (["--remote", "adb://", "--remote-prefix", "'open"], "no closing quotation"),
        (["--remote", "adb://", "--cluster", "tcp://127.0.0.1:1"], "only one of them"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    status, text = complaint(*options)
    assert status == 2 and message in text


def test_an_unreachable_host_gets_one_message(board):
    status, text = complaint("--remote", address := f"ssh://127.0.0.1:{free_port()}")
    assert status == 1 and f"cannot reach {address} (ssh: connect" in text and "Connection refused" in text


def test_a_missing_cross_compiler_gets_one_message(board, monkeypatch):
    monkeypatch.setenv("CC", "absent-linux-gnu-gcc")
    status, text = complaint("--remote", board.address)
    assert status == 1 and "needs a C compiler for that board (CC='absent-linux-gnu-gcc' was not found)" in text


def test_a_runner_for_the_wrong_architecture_gets_one_message(board, monkeypatch):
    require("aarch64-linux-gnu-gcc")
    monkeypatch.setenv("CC", "aarch64-linux-gnu-gcc")
    status, text = complaint("--remote", board.address)
    assert status == 1 and f"it was built for aarch64, but the board is {os.uname().machine}" in text


@pytest.mark.parametrize(
    ("login", "prefix", "message"),
    [
        ("ulimit -f 1", "", "cannot copy the runner to"),
        ("", "prlimit --fsize=512", "cannot write in"),
        ("TMPDIR=$TMPDIR/absent", "", "No such file or directory"),
    ],
    ids=["for the runner", "for a library", "no folder"],
)
def test_a_full_disk_gets_one_message(board, login, prefix, message):
    board.at_login(f"trap '' XFSZ; {login}")
    status, text = complaint("--remote", board.address, "--remote-prefix", prefix)
    assert status == 1 and message in text and "free some space there" in text


def test_a_prefix_is_text_and_must_be_a_command(board, tmp_path):
    status, text = complaint("--remote", board.address, "--remote-prefix", f"absent; touch {tmp_path}/made $(true)")
    assert status == 1 and "must be a command of the board" in text
    assert not (tmp_path / "made").exists()


def test_every_kind_of_fault_is_recorded_and_a_right_kernel_wins(board, variants, tables):
    kinds = {"segfault": "crash", "hang": "timeout", "misbuild": "build", "overrun": "wrong", "vandal": "wrong"}
    variants(200, 5, *kinds)
    (result,) = kw.tune([Toy()], tables=tables, remote=board.address)
    failed = {trial.variant.params["how"]: trial for trial in history(tables) if trial.failure}
    assert {how: trial.failure for how, trial in failed.items()} == kinds
    assert "Segmentation fault" in failed["segfault"].message
    assert result.variant.params == {"how": 5}


@pytest.mark.parametrize("dtype", [np.float32, np.float16, bfloat16, np.int8, np.int32])
def test_the_board_judges_as_this_machine_does_and_sends_back_only_doubtful_arrays(board, dtype, monkeypatch):
    device, rng = open_device("cpu", threads=1, board=board_at(board.address)), np.random.default_rng(0)
    expected, is_float = rng.uniform(-50, 50, 200_001).astype(dtype), is_floating(dtype)
    tolerance = {np.float32: 1e-4, np.float16: 2e-3, bfloat16: 8e-3, np.int8: 1e-3, np.int32: 0}[dtype]
    if is_float:
        expected[:2] = np.inf, np.nan
    near = (expected * (1 + tolerance / 4) if is_float else expected + (dtype is np.int8)).astype(dtype)
    bench, fetched, to_host = Bench(device, Case([], {}, [expected], tolerance)), [], device.to_host
    monkeypatch.setattr(device, "to_host", lambda array: fetched.append(array) or to_host(array))
    assert bench.compare([device.to_device(near)]) is None and not fetched
    changes = [(-1, near[-1] + 60), (slice(2, None), near[2:] + 1)] + [(0, 1), (5, np.nan), (5, np.inf)] * is_float
    for index, value in changes:
        wrong = near.copy()
        wrong[index] = value
        assert bench.compare([device.to_device(wrong)]) == difference(wrong, expected, tolerance) is not None
    device.disconnect()


@pytest.fixture
def drop(monkeypatch, scratch):
    """Sends a signal to the worker's ssh, at the first sample after a condition has come true."""

    def install(sent, condition, then=lambda: None):
        call, dropped = Process.call, []

        def disturbed(process, method, *arguments, **options):
            if method == "sample" and not dropped and condition():
                dropped.extend(pid for pid, command in workers_under(scratch).items() if "BatchMode" in command)
                then()
                os.kill(*dropped, sent)
            return call(process, method, *arguments, **options)

        monkeypatch.setattr(Process, "call", disturbed)
        return dropped

    return install


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGSTOP], ids=["drops", "stalls"])
def test_the_run_goes_on_when_the_connection(board, variants, tables, drop, sent):
    variants(200, 100, 5)
    dropped = drop(sent, lambda: history(tables))
    (result,) = kw.tune([Toy()], tables=tables, remote=board.address)
    assert dropped and (result.trials, result.failures, result.variant.params) == (3, {}, {"how": 5})


def test_a_run_whose_board_stays_away_keeps_its_trials_and_resumes(board, variants, tables, drop):
    variants(200, 100, 5)
    drop(signal.SIGKILL, lambda: len(history(tables)) == 2, lambda: board.at_login("exit"))
    with pytest.raises(kw.DeviceError, match=f"cannot reach {board.address}.*the same command resumes"):
        kw.tune([Toy()], tables=tables, remote=board.address)
    finished = history(tables)
    assert len(finished) == 2 and all(trial.time for trial in finished)
    board.at_login("")
    (result,) = kw.tune([Toy()], tables=tables, remote=board.address)
    assert history(tables)[:2] == finished and (result.trials, result.variant.params) == (3, {"how": 5})


def test_ctrl_c_during_a_kernel_that_hangs_leaves_nothing_on_the_board(board, tmp_path):
    """The `board` fixture looks for what is left."""
    template = '${dialect.begin("twice")} int creat(const char *, int); creat("%s/hanging", 0600); for (;;); }'
    call = f"install(1, template={template % tmp_path!r}); kw.tune([Toy()], remote={board.address!r})"
    with script(tmp_path, (), call, stderr=subprocess.PIPE) as tuner:
        wait_until((tmp_path / "hanging").exists)
        assert board.runners() and os.listdir(board.folder)
        tuner.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in tuner.communicate(timeout=20)[1]
