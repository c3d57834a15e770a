"""Sound files as a model's inputs and outputs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from kernelwright.cli import terminal
from kernelwright.errors import InputError
from kernelwright.files import atomic_file
from kernelwright.ops.dtypes import Array, is_floating

_MOST_CHANNELS = 8


def read(path: Path, shape: Sequence[int | None], dtype: Any) -> tuple[Array, int]:
    """The array for an input of that shape, and the sample rate. Floats run from -1 to 1, and integers are 16-bit."""
    if not 1 <= len(shape) <= 3:
        raise InputError(f"{path} is a sound, but the model takes an array of the shape {tuple(shape)}")
    try:
        with path.open("rb") as file:
            samples, rate = soundfile.read(file, dtype="float32", always_2d=True)
    except (OSError, soundfile.LibsndfileError) as error:
        cause = error.strerror if isinstance(error, OSError) else error.error_string
        raise InputError(f"cannot read the sound {path}: {cause}") from None
    if not len(samples):
        raise InputError(f"the sound {path} has no samples")
    channels_last = len(shape) > 1 and 0 < (shape[-1] or 0) <= _MOST_CHANNELS
    # An open first axis is a batch, of one sound.
    channels = shape[-1] if channels_last else (1, shape[0] or 1, shape[1:] and shape[1])[len(shape) - 1]
    if channels and channels != samples.shape[1]:
        if channels > _MOST_CHANNELS or 1 not in (channels, samples.shape[1]):
            raise InputError(f"{path} has {samples.shape[1]} channels of samples, but the model takes {tuple(shape)}")
        samples = samples.mean(1, keepdims=True).repeat(channels, 1)
    if (length := shape[-2 if channels_last else -1]) not in (None, len(samples)):
        raise InputError(
            f"{path} has {len(samples)} samples, but the model takes {length}, in the shape {tuple(shape)}; "
            "cut or pad the sound, or give a .npy file"
        )
    samples = samples if is_floating(dtype) else np.clip(np.rint(samples * 32768), -32768, 32767)
    samples = samples if channels_last else samples.T
    return np.ascontiguousarray(samples.reshape((1, *samples.shape)[-len(shape) :]), dtype), rate


def write(path: Path, output: Array, rate: int) -> None:
    """The longest axis is the time."""
    samples = np.atleast_2d(output.squeeze())
    samples = samples.T if samples.shape[-1] > len(samples) else samples
    if samples.ndim > 2 or samples.shape[1] > _MOST_CHANNELS:
        raise InputError(f"an output of the shape {output.shape} is not one sound; write {path.with_suffix('.npz')}")
    samples = np.nan_to_num(samples.astype(np.float32) / (1 if is_floating(samples.dtype) else 32768))
    if (peak := abs(samples).max(initial=0)) > 1:
        terminal.notice(f"the output reaches {peak:.3g}, and is clipped to ±1 in {path.name}")
    try:
        with atomic_file(path) as file:
            soundfile.write(file, samples.clip(-1, 1), rate, format=path.suffix[1:])
    except soundfile.LibsndfileError as error:
        raise InputError(f"cannot write {path} at {rate} Hz: {error.error_string}") from None
