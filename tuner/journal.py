"""A problem's finished trials, as an Optuna study in a journal file beside the tables.

Each trial is one line that depends on no other, so a kill or a full disk can spoil no more than that line.
"""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import FrozenTrial, TrialState, create_trial

from kernelwright.backends.cache import digest
from kernelwright.files import write_atomically
from kernelwright.gen.kernel import Variant
from kernelwright.tuned.table import Hardware, problem_key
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
    """The sound lines, and their trials. The first line opens the study."""
    lines = content.split(b"\n")[:-1]
    with suppress(*_DAMAGE):
        return lines, _replay(lines)
    sound, trials = lines[:1], []
    try:
        _replay(sound)
    except _DAMAGE:
        return [], []
    for line in lines[1:]:
        with suppress(*_DAMAGE):
            trials += _replay([lines[0], line])
            sound.append(line)
    return sound, trials


def read_history(tables: Path, hardware: Hardware, problem: dict[str, Any]) -> list[Trial]:
    """A problem's trials in order, with only the latest of any variant that was measured again."""
    try:
        content = journal_path(tables, hardware, problem).read_bytes()
    except OSError:
        return []
    return list({trial.variant: trial for trial, _ in _readable_part(content)[1]}.values())


class Journal:
    """`earlier` has the trials of former runs under the same conditions, each with the stamp of its sources.

    A journal that cannot be written costs only the ability to resume, and is warned of.
    """

    def __init__(self, path: Path, conditions: str, generator_id: str | None) -> None:
        self._path, self._notes = path, {"conditions": conditions, "stamp": generator_id}
        self._study: optuna.Study | None = None
        self.earlier: list[tuple[Trial, str | None]] = []
        with self._warn_on_failure():
            path.parent.mkdir(parents=True, exist_ok=True)
            # Optuna's own lock is a file that outlives a killed process; this one goes with its holder.
            lock: Any = FileLock(path.with_name(".lock"))
            with lock, quietly():
                content = path.read_bytes() if path.exists() else b""
                lines, trials = _readable_part(content)
                current = {t.variant: (t, n.get("stamp")) for t, n in trials if n.get("conditions") == conditions}
                self.earlier = list(current.values())
                if (sound := b"".join(line + b"\n" for line in lines)) != content:
                    write_atomically(path, sound)
                storage = JournalStorage(JournalFileBackend(str(path), lock))
                if lines:
                    self._study = optuna.load_study(study_name=STUDY, storage=storage)
                else:
                    self._study = optuna.create_study(study_name=STUDY, storage=storage)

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
                "tuning goes on, but could not resume from here",
                stacklevel=1,
            )
