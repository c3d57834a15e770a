import kernelwright as kw
from kernelwright.ops.sizes import symbol
from kernelwright.tuned.typical_sizes import at_each_size, awkward_size

BATCH, HEIGHT, WIDTH = symbol("batch", 1), symbol("height", 256), symbol("width", 256)


def conv(*sizes, channels=4, **fields):
    return kw.Conv(input=(sizes[0], channels, *sizes[1:]), out_channels=4, **{"kernel": 3, "padding": 1} | fields)


def spread_of(problem):
    return [one.at_typical_sizes.input for one in at_each_size(problem, None)]


def test_the_spread_varies_the_elements_fourfold_and_keeps_the_batch():
    assert spread_of(conv(BATCH, HEIGHT, WIDTH)) == [(1, 4, n, n) for n in (128, 256, 512)]
    assert spread_of(conv(1, 1, WIDTH)) == [(1, 4, 1, n) for n in (64, 256, 1024)]


def test_the_spread_leaves_out_a_size_that_is_too_large_to_check():
    assert [shape[2] for shape in spread_of(conv(1, HEIGHT, WIDTH, channels=1024))] == [128, 256]


def test_the_awkward_size_is_awkward_at_the_layer_itself():
    for problem in (conv(BATCH, HEIGHT, WIDTH), conv(BATCH, HEIGHT // 32, (WIDTH + 31) // 32)):
        assert problem.at_sizes(awkward_size(problem)).input == (3, 4, 13, 19)
    unpadded = conv(1, HEIGHT, WIDTH, kernel=21, padding=0)
    assert unpadded.at_sizes(awkward_size(unpadded)).output == (1, 4, 13, 19)
    assert awkward_size(conv(1, 8, 8)) is None
