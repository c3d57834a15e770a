"""Reads the sample inputs on which `tune --tolerance` measures the error."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kernelwright.cli import data_files, terminal
from kernelwright.errors import InputError
from kernelwright.model.onnx_file import read_file
from kernelwright.model.tuning.precisions import Sample

if TYPE_CHECKING:
    from kernelwright.cli.pictures import Pictures

MOST_SAMPLES = 32


def read_samples(
    model: Path, given: Sequence[str], shapes: Mapping[str, Sequence[int | None]], pictures: "Pictures"
) -> list[Sample]:
    """The arguments are as `run` takes them. But each .npz file, and each file for a lone input, is a sample."""
    wanted = data_files.wanted_inputs(read_file(model), shapes)
    if wanted and not given:
        raise InputError(
            f"--tolerance needs sample inputs to measure the error on. Name files or a folder after {model.name}, "
            f"as for `kernelwright run`, for its inputs ({', '.join(wanted)})"
        )
    calls: list[Mapping[str, Path]] = []
    are_whole = len(wanted) == 1 or all(map(_archives, given))
    for group in [[text] for text in given] if are_whole and given else [list(given)]:
        if len(group) == 1 and (archives := _archives(group[0])):
            calls += [dict.fromkeys(wanted, path) for path in archives]
        else:
            files = data_files.files_by_input(group, list(wanted))
            calls += data_files.calls_in_folders(files).values() or [files]
    if len(calls) > MOST_SAMPLES:
        terminal.notice(f"the error is measured on {MOST_SAMPLES} of the {len(calls)} samples, evenly spread")
        calls = [calls[number * len(calls) // MOST_SAMPLES] for number in range(MOST_SAMPLES)]
    return [
        Sample(" with ".join(dict.fromkeys(map(str, files.values()))), data_files.read(files, wanted, pictures).arrays)
        for files in calls
    ]


def _archives(text: str) -> list[Path]:
    path = Path(text).expanduser()
    paths = sorted(path.glob("[!.]*")) if path.is_dir() else [path] if path.exists() or "=" not in text else []
    return [each for each in paths if each.suffix.lower() == data_files.ARCHIVE]
