"""Pictures as a model's inputs and outputs."""

import colorsys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from kernelwright.cli import terminal
from kernelwright.errors import InputError
from kernelwright.files import atomic_file
from kernelwright.ops.dtypes import Array, is_floating

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# Networks overshoot a little. If more of the values than this lie well outside the range, the range is wrong.
_CLIPPED_SHARE = 0.05


@dataclass(frozen=True)
class Pictures:
    """How pixels become numbers and numbers pixels. A range has the values of black and of white."""

    input_range: Sequence[float] = (0, 1)
    mean: Sequence[float] = (0,)
    std: Sequence[float] = (1,)
    output_range: Sequence[float] | None = (0, 1)  # None for the output's own least and greatest value
    bgr: bool = False
    multiple: int = 1  # of the height and the width
    classes: bool = False

    def read(self, path: Path, shape: Sequence[int | None], dtype: Any) -> tuple[Array, tuple[float, float]]:
        """The array for an input of that shape, and the share of its height and of its width that is not padding."""
        if not 2 <= len(shape) <= 4:
            raise InputError(f"{path} is a picture, but the model takes an array of the shape {tuple(shape)}")
        channels_last = len(shape) > 2 and shape[-1] in _MODES and shape[-3] not in _MODES
        channels, height, width = (shape[-1], *shape[-3:-1]) if channels_last else (1, *shape)[-3:]
        if (channels or 3) not in _MODES:
            raise InputError(f"{path} is a picture, but the model takes {channels} channels; give it a .npy file")
        pixels = _pixels(path, channels or 3, height, width)
        extra = [
            0 if fixed else -size % self.multiple for size, fixed in zip(pixels.shape, (height, width), strict=False)
        ]
        padded = np.pad(self._in_order(pixels), [(0, extra[0]), (0, extra[1]), (0, 0)], mode="edge")
        values = self._normalized(padded) if is_floating(dtype) else np.rint(padded.clip(0, 1) * 255)
        values = values if channels_last else values.transpose(2, 0, 1)
        shares = pixels.shape[0] / padded.shape[0], pixels.shape[1] / padded.shape[1]
        return np.ascontiguousarray(values.reshape((1, *values.shape)[-len(shape) :]), dtype), shares

    def _in_order(self, pixels: Array) -> Array:
        """From RGB to the model's order of channels, or back."""
        return pixels[..., [2, 1, 0, 3][: pixels.shape[2]]] if self.bgr and pixels.shape[2] > 1 else pixels

    def _normalized(self, pixels: Array) -> Array:
        for flag, values in (("--mean", self.mean), ("--std", self.std)):
            if len(values) not in (1, pixels.shape[2]):
                raise InputError(f"{flag} has {len(values)} numbers, but the model takes {pixels.shape[2]} channels")
        black, white = self.input_range
        return (pixels * (white - black) + black - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)

    def write(self, path: Path, output: Array, shares: Sequence[float]) -> None:
        """`shares` are those of `read`: what comes from the padding is cut off."""
        values = _channels_last(path, output)
        values = values[: round(shares[0] * values.shape[0]) or 1, : round(shares[1] * values.shape[1]) or 1]
        channels, whole_numbers = values.shape[2], values.dtype.kind in "iu"
        if self.classes or channels not in _MODES or (channels == 1 and whole_numbers and values.itemsize > 1):
            picture = _class_map(values[..., 0] if channels == 1 else values.argmax(2))
        else:
            pixels = self._in_order(np.clip(values, 0, 255) if whole_numbers else self._levels(values))
            picture = Image.fromarray(np.squeeze(pixels, 2 if channels == 1 else ()).astype(np.uint8))
        file_format = Image.registered_extensions()[path.suffix.lower()]
        try:
            with atomic_file(path) as file:
                (picture.convert("RGB") if file_format == "JPEG" else picture).save(file, file_format, quality=95)
        except ValueError as error:
            raise InputError(f"cannot write {path}: {error}; write {path.with_suffix('.png')}") from None

    def _levels(self, output: Array) -> Array:
        values = np.nan_to_num(output.astype(np.float32), posinf=0, neginf=0)
        black, white = self.output_range or (values.min(), values.max())
        levels = (values - black) / ((white - black) or 1)
        if np.mean(abs(levels - 0.5) > 0.6) > _CLIPPED_SHARE:
            terminal.notice(
                f"the output runs from {values.min():.3g} to {values.max():.3g}, but {black:g} is black and {white:g} "
                "is white; give another --out-range, or --out-range auto"
            )
        return np.rint(np.clip(levels, 0, 1) * 255)


def _pixels(path: Path, channels: int, height: int | None, width: int | None) -> Array:
    """(height, width, channels), from 0 to 1, and upright. It is resized where the model fixes a side."""
    try:
        with Image.open(path) as opened:
            picture = ImageOps.exif_transpose(opened)
        # Converting grey of 16 bits, or of floats, to 8 bits would clip it.
        white = {"I": 65535, "F": 1}.get(picture.mode[0], 255)
        # Pillow warns if a palette with transparency is converted to anything else.
        picture = picture.convert("RGBA") if picture.mode == "P" else picture
        picture = picture.convert(_MODES[channels] if white == 255 else "F")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:  # a broken PNG is a SyntaxError
        raise InputError(f"cannot read the picture {path}: {getattr(error, 'strerror', None) or error}") from None
    size = width or picture.width, height or picture.height
    if size != picture.size:
        terminal.notice(f"{path.name} is resized to the model's {size[0]}×{size[1]}")
        picture = picture.resize(size, Image.Resampling.BICUBIC)
    pixels = np.atleast_3d(np.asarray(picture, np.float32)) / white
    if pixels.shape[2] < channels:
        pixels = np.dstack([pixels, pixels, pixels, np.ones_like(pixels)][:channels])
    return pixels


def _channels_last(path: Path, output: Array) -> Array:
    """(height, width, channels), from one image with its channels first or last, or with none."""
    values = output[0] if output.ndim == 4 and len(output) == 1 else output
    values = values[np.newaxis] if values.ndim == 2 else values
    if values.ndim != 3:
        raise InputError(f"an output of the shape {output.shape} is not one picture; write {path.with_suffix('.npz')}")
    return values if values.shape[2] in _MODES and len(values) not in _MODES else values.transpose(1, 2, 0)


def _class_map(classes: Array) -> Image.Image:
    """A picture with a palette, so that each pixel keeps its class number. Class 0 is black."""
    picture = Image.fromarray((classes % 256).astype(np.uint8))
    # Steps of the golden angle keep the hues of near numbers far apart.
    colours = [colorsys.hsv_to_rgb(0.382 * number % 1, 0.75, 255 * bool(number)) for number in range(256)]
    picture.putpalette([round(level) for colour in colours for level in colour])
    return picture
