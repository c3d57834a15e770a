"""A problem's finished trials, as an Optuna study in a journal file beside the tables.

Each trial is one line that depends on no other, so a kill or a full disk can damage only that line.
"""

import json
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import FrozenTrial, TrialState, create_trial

from kernelwright.backends.cache import digest
from kernelwright.files import FolderLock, write_atomically
from kernelwright.gen.kernel import Variant
from kernelwright.tuned.layers import problem_key
from kernelwright.tuned.table import Hardware
from kernelwright.tuner.results import FAILURES, Trial
from kernelwright.tuner.sampler import quietly

STUDY = "trials"
# What Optuna raises when it replays a line that it did not write.
_DAMAGE = (ValueError, KeyError, TypeError, IndexError, AttributeError, AssertionError, RuntimeError)


def journal_path(tables: Path, hardware: Hardware, problem: dict[str, Any]) -> Path:
    return tables / "trials" / hardware.stem / f"{digest(problem_key(problem))}.log"


def _trial(frozen: FrozenTrial) -> Trial:
    notes = frozen.user_attrs
    variant = Variant(notes["algorithm"], dict(notes["params"]))
    hash(variant)
    if not (notes["failure"] in FAILURES if frozen.value is None else frozen.value > 0):
        raise ValueError("a trial has either a time or a failure")
    return Trial(variant, frozen.value, notes["failure"], str(notes["message"]), str(notes["digest"]))


class _Lines(optuna.storages.journal.BaseJournalBackend):
    """A journal that is already in memory, so that reading one writes nothing and needs no lock."""

    def __init__(self, lines: list[bytes]) -> None:
        self._lines = lines

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self._lines[log_number_from:]]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        raise NotImplementedError("the journal is only being read")


def _replay(lines: list[bytes]) -> list[tuple[Trial, dict[str, Any]]]:
    storage = JournalStorage(_Lines(lines))
    trials = storage.get_all_trials(storage.get_study_id_from_name(STUDY), deepcopy=False)
    return [(_trial(frozen), frozen.user_attrs) for frozen in trials]


def _readable_part(content: bytes) -> tuple[list[bytes], list[tuple[Trial, dict[str, Any]]]]:
    """Returns the undamaged lines and their trials. The first line creates the study, so all others need it."""
    lines = content.split(b"\n")[:-1]
    with suppress(*_DAMAGE):
        return lines, _replay(lines)
    undamaged, trials = lines[:1], []
    try:
        _replay(undamaged)
    except _DAMAGE:
        return [], []
    for line in lines[1:]:
        with suppress(*_DAMAGE):
            trials += _replay([lines[0], line])
            undamaged.append(line)
    return undamaged, trials


def read_history(tables: Path, hardware: Hardware, problem: dict[str, Any]) -> list[Trial]:
    """A problem's trials in order. A variant that was measured more than once appears with its latest result."""
    try:
        content = journal_path(tables, hardware, problem).read_bytes()
    except OSError:
        return []
    return list({trial.variant: trial for trial, _ in _readable_part(content)[1]}.values())


class Journal:
    """Appends trials to a journal. If the file cannot be written, it warns, and the run only loses its resumption.

    `earlier` has each variant's latest trial under the same conditions, with the id of the generator that made its
    source. `failed_twice` has the variants whose last two trials failed in the same way.
    """

    def __init__(self, path: Path, conditions: str, generator_id: str | None) -> None:
        self._path, self._notes = path, {"conditions": conditions, "stamp": generator_id}
        self._study: optuna.Study | None = None
        self.earlier: list[tuple[Trial, str | None]] = []
        self.failed_twice: set[Variant] = set()
        with self._warn_on_failure():
            # Optuna's own lock would stay locked after a kill.
            lock: Any = FolderLock(path.parent)
            with lock, quietly():
                content = path.read_bytes() if path.exists() else b""
                lines, trials = _readable_part(content)
                self._load([(trial, notes) for trial, notes in trials if notes.get("conditions") == conditions])
                # Replacing the file drops damaged lines. It also makes a new journal, or another user's, writable.
                undamaged = b"".join(line + b"\n" for line in lines)
                if undamaged != content or not os.access(path, os.W_OK, effective_ids=True):
                    write_atomically(path, undamaged, durable=bool(lines), shared=True)
                storage = JournalStorage(JournalFileBackend(str(path), lock))
                if lines:
                    self._study = optuna.load_study(study_name=STUDY, storage=storage)
                else:
                    self._study = optuna.create_study(study_name=STUDY, storage=storage)

    def _load(self, trials: list[tuple[Trial, dict[str, Any]]]) -> None:
        latest: dict[Variant, tuple[Trial, str | None]] = {}
        for trial, notes in trials:
            before, _ = latest.get(trial.variant, (None, None))
            if before and trial.failure and (before.failure, before.digest) == (trial.failure, trial.digest):
                self.failed_twice.add(trial.variant)
            else:
                self.failed_twice.discard(trial.variant)
            latest[trial.variant] = trial, notes.get("stamp")
        self.earlier = list(latest.values())

    def add(self, trial: Trial) -> None:
        if self._study is None:
            return
        notes = {"algorithm": trial.variant.algorithm, "params": dict(trial.variant.params), **self._notes}
        notes |= {"failure": trial.failure, "message": trial.message[:1000], "digest": trial.digest}
        state = TrialState.FAIL if trial.failure else TrialState.COMPLETE
        with self._warn_on_failure():
            self._study.add_trial(create_trial(state=state, value=trial.time, user_attrs=notes))

    @contextmanager
    def _warn_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, *_DAMAGE) as error:
            self._study = None
            warnings.warn(
                f"cannot keep trials in {self._path.parent} ({getattr(error, 'strerror', None) or error}); "
                "tuning goes on, but a later run cannot resume it",
                stacklevel=1,
            )
