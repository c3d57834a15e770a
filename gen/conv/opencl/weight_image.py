"""Packed weights as an image, which a mobile GPU reads through its texture unit and that unit's cache.

The image lies over the packed buffer, so the order of the weights is the same. Its size follows from the weights alone,
never from an open size.
"""

import math

from kernelwright.gen.kernel import BufferImage, ceil_div

TEXEL_LANES = 4
# Every device with images allows this width and height, even in the embedded profile.
MAX_SIDE = 2048
# In texels. A row's pitch must be a multiple of the device's alignment, which is 64 on Mali and on Adreno.
_PITCH_MULTIPLE = 256


def weight_image(dtype: str, size: int, run: int) -> BufferImage | None:
    """For `size` elements, in rows that never cut one of their runs of `run`. None if it would be too large."""
    width = math.lcm(_PITCH_MULTIPLE, run // TEXEL_LANES)
    while width <= MAX_SIDE:
        if (height := ceil_div(size, width * TEXEL_LANES)) <= MAX_SIDE:
            return BufferImage("packed", dtype, width, height)
        width *= 2
    return None
