"""What the inputs and attributes of a Resize or an Upsample say, by the rules of the file's opset, about each axis."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from kernelwright.errors import InputError
from kernelwright.model.importer.size_tensors import Ratio, as_ratio, require_exact_product
from kernelwright.model.importer.source import Source
from kernelwright.ops import fields
from kernelwright.ops.sizes import Extent, Size
from kernelwright.ops.upsample import exact_scale, scaled_size, size_ratio

_WHOLE_AXIS = Fraction(0), Fraction(1)


class ResizedAxis(NamedTuple):
    size: Any  # of the input
    count: Any  # of the output
    ratio: tuple[Any, Any]  # so many outputs for so many inputs. Rounding may give `count` another
    scale: float | None = None  # the ratio, if it is a constant from which `count` follows by rounding down
    region: tuple[Fraction, Fraction] = _WHOLE_AXIS  # the part that tf_crop_and_resize takes

    @property
    def changes(self) -> bool:
        return bool(self.count != self.size or self.ratio != (1, 1) or self.region != _WHOLE_AXIS)


def resized_axes(node: Source, crops: bool) -> list[ResizedAxis]:
    """One for each axis of the input."""
    shape, policy = node.shape(), node.attribute("keep_aspect_ratio_policy", "stretch")
    policy = fields.choice("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    listed, scales, counts = (
        node.axes(node.attribute("axes") or range(len(shape))),
        _scales(node),
        node.extents(3, "sizes"),
    )
    if bool(scales) == bool(counts):
        raise InputError("it needs either scales or sizes")
    if len(given := counts or scales) != len(listed):
        raise InputError(
            f"its {'sizes' if counts else 'scales'} {given} must have a value for each of the axes {listed}"
        )
    sizes = [shape[axis] for axis in listed]
    if not counts:
        found = [_by_scale(node, size, scale) for size, scale in zip(sizes, scales, strict=True)]
    elif policy == "stretch":
        found = list(map(_to_size, sizes, counts))
    else:
        found = _in_proportion(node, sizes, counts, policy)
    if crops:
        found = [axis._replace(region=region) for axis, region in zip(found, _regions(node, len(listed)), strict=True)]
    axes = [dict(zip(listed, found, strict=True)).get(i, ResizedAxis(n, n, (1, 1), 1)) for i, n in enumerate(shape)]
    if _keeps_open_batch(node, axes):
        axes[0] = axes[0]._replace(count=shape[0], ratio=(1, 1))
    return axes


def _scales(node: Source) -> list[Any]:
    """Numbers, or Ratios if the file computes them from open sizes."""
    position = 2 if node.opset >= 11 else 1
    if node.opset < 9:
        return list(node.attribute("scales", []))
    if node.has_input(position) and node.inputs[position] in node.computed:
        return list(node.computed[node.inputs[position]].flat)
    scales = node.optional_constant(position, "scales")
    return [] if scales is None else list(scales.reshape(-1).tolist())


def _to_size(size: Extent, count: Extent) -> ResizedAxis:
    if not isinstance(count, Size) and count < 1:
        raise InputError(f"each of its sizes must be at least 1, not {count}")
    return ResizedAxis(size, count, size_ratio(size, count))


def _by_scale(node: Source, size: Extent, scale: float | Ratio) -> ResizedAxis:
    if isinstance(scale, Ratio):
        if node.sizes.agree([size], [scale.denominator]):  # as in target / size
            return _to_size(size, scale.numerator)
        count, rest = size * scale.numerator // scale.denominator, size * scale.numerator % scale.denominator
        return _to_size(size, count) if rest == 0 else ResizedAxis(size, count, (scale.numerator, scale.denominator))
    if not 0 < scale < 2**31:
        raise InputError(f"each scale must be above 0 and below 2^31, not {scale}")
    if isinstance(size, Size):
        ratio = as_ratio(float(scale))
        require_exact_product(node.sizes, Ratio(size * ratio.numerator, ratio.denominator, ratio.error), node.title)
    scale = _reaching_scale(size, scale)
    return ResizedAxis(size, scaled_size(size, scale), exact_scale(scale).as_integer_ratio(), scale)


def _reaching_scale(size: Extent, scale: float) -> float:
    """The scale, raised where only its rounding to float32 would cost a pixel: 10 × 0.7 is 7, not 6.9999999."""
    if isinstance(size, Size):
        meant = exact_scale(scale)
        return float(meant) if float(meant) >= meant else math.nextafter(float(meant), math.inf)
    with np.errstate(over="ignore"):
        length = float(np.float32(size) * np.float32(scale))
    return math.nextafter(length / size, math.inf) if length.is_integer() and size * scale < length else scale


def _in_proportion(node: Source, sizes: list[Extent], counts: list[Extent], policy: str) -> list[ResizedAxis]:
    """All the axes get one ratio, and their sizes are rounded to the nearest."""
    role = f"with keep_aspect_ratio_policy {policy!r}, a size"
    ratios = [Fraction(node.fixed(n, role), node.fixed(size, role)) for size, n in zip(sizes, counts, strict=True)]
    ratio, axes = min(ratios) if policy == "not_larger" else max(ratios), []
    for size in (node.fixed(size, role) for size in sizes):
        count = math.floor(size * ratio + Fraction(1, 2))
        scale = _reaching_scale(size, float(ratio)) if count <= size * ratio else None
        axes.append(_to_size(size, count)._replace(ratio=ratio.as_integer_ratio(), scale=scale))
    return axes


def _regions(node: Source, count: int) -> list[tuple[Fraction, Fraction]]:
    roi = node.constant(1, "roi").reshape(-1).tolist()
    if len(roi) != 2 * count or not all(abs(end) < 2**10 for end in roi):
        raise InputError(f"its roi {roi} must have a start and an end, within ±1024, for each of {count} axes")
    ends = [Fraction(ratio.numerator, ratio.denominator) for ratio in map(as_ratio, roi)]
    # Finer fractions than float32 holds near 1 would only make the kernel's integers overflow.
    ends = [end if end.denominator <= 1000 else Fraction(round(end * 2**24), 2**24) for end in ends]
    return list(zip(ends[:count], ends[count:], strict=True))


def _keeps_open_batch(node: Source, axes: list[ResizedAxis]) -> bool:
    """Exporters write the batch into `sizes`, as a number or as another tensor's. An open one is required to agree."""
    if len(axes) < 3 or (len(axes) == 3 and axes[1].changes) or axes[0].scale:
        return False
    subject = f"{node.title}: to fit the output's shape, the input's batch"
    return node.sizes.require(axes[0].size, "==", axes[0].count, subject)
