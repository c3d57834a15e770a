import numpy as np

from kernelwright.backends.checksum import Checksum


def test_a_checksum_depends_on_every_byte_and_on_their_order_alone():
    rng = np.random.default_rng(0)
    blocks = [rng.integers(0, 256, length, np.uint8) for length in (0, 3, 128, 2**16 + 131)]
    checksum = Checksum([block.size for block in blocks])

    def current(blocks=blocks, threads=2):
        return checksum([block.ctypes.data for block in blocks], threads)

    seen = {current()}
    assert current([block.copy() for block in blocks], threads=1) in seen
    places = [(block, i) for block in blocks for i in range(block.size) if not 200 < i < 2**16 - 200]
    for block, i in places:
        block[i] ^= 128
        seen.add(current())
    for distance in (8, 128, 2**16):
        last = blocks[-1]
        last[:8], last[distance : distance + 8] = last[distance : distance + 8].copy(), last[:8].copy()
        seen.add(current())
    assert len(seen) == 1 + len(places) + 3
