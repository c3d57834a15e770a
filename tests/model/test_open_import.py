"""A file with open dimensions is lowered once, and that network is right at every size that it takes."""

import math
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.model.workload import read_model
from kernelwright.ops.size_programs import SizeProgram
from kernelwright.ops.sizes import symbol
from tests.support.models import Builder, assert_agree, expected, onnx, random_inputs, reference_outputs, saved

IMAGE = ("batch", 4, "height", "width")
SIZES = [(1, 4, 16, 24), (2, 4, 13, 10), (1, 4, 7, 19)]
FLOAT, INT32, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT32, onnx.TensorProto.INT64


def check(path, sizes=SIZES):
    """Compares with ONNX Runtime at each size, and demands no kernel beyond those of a fixed load at the first."""
    workload, fixed = read_model(path), read_model(path, {"x": sizes[0]})
    for layout in ("NCHW", "NHWC"):
        network = workload.network(layout)
        for shape in sizes:
            inputs = random_inputs({"x": shape})
            assert_agree(reference_outputs(network, inputs), expected(path, inputs))
        counts = [Counter(problem.op for problem in each.problems(layout)) for each in (workload, fixed)]
        assert counts[0] <= counts[1]
    return network


def built(build, folder, shape=IMAGE):
    net = Builder(19)
    return saved(net.model(build(net, net.input(shape))), folder)


def torch_models():
    """PyTorch, and small modules by name."""
    torch = pytest.importorskip("torch")
    nn, functional = torch.nn, torch.nn.functional

    def unet(m, x):
        skips = [x]
        for _ in range(2):
            skips.append(m.conv(functional.max_pool2d(skips[-1], 2)).relu())
        y = skips.pop()
        for skip in skips[::-1]:
            y = m.up(y)
            rows, columns = skip.size(2) - y.size(2), skip.size(3) - y.size(3)
            y = functional.pad(y, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])
            y = m.merge(torch.cat([skip, y], 1))
        return y

    def cropping_unet(m, x):
        y = m.up(m.valid(functional.max_pool2d(x, 2)))
        top, left = (x.size(2) - y.size(2)) // 2, (x.size(3) - y.size(3)) // 2
        return m.merge(torch.cat([x[:, :, top : top + y.size(2), left : left + y.size(3)], y], 1))

    def fpn(m, x):
        middle = m.down(x)
        y = m.conv(middle) + functional.interpolate(m.down(middle), middle.shape[2:], mode="bilinear")
        return m.conv(x) + functional.interpolate(y, x.shape[2:], mode="bilinear", align_corners=True)

    def recomputed_scale(m, x):
        return functional.interpolate(m.conv(x), scale_factor=0.75, mode="bilinear", recompute_scale_factor=True)

    def group_norm(m, x):
        return m.conv(functional.silu(m.norm(m.conv(x))))

    def attention(m, x):
        n, c, h, w = x.shape
        rows = m.conv(x).flatten(2).transpose(1, 2)
        q, k, v = m.qkv(rows).reshape(n, h * w, 3, 2, c // 2).permute(2, 0, 3, 1, 4).unbind(0)
        y = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(n, -1, c)
        return x + y.transpose(1, 2).reshape(n, c, h, w)

    def padded_to_a_multiple(m, x):
        h, w = x.shape[2:]
        y = functional.pad(x, (0, (4 - w % 4) % 4, 0, (4 - h % 4) % 4), mode="reflect")
        return (y + m.up(m.down(y)))[:, :, :h, :w]

    class Model(nn.Module):
        def __init__(self, forward):
            super().__init__()
            self.conv, self.valid, self.down = nn.Conv2d(4, 4, 3, 1, 1), nn.Conv2d(4, 4, 3), nn.Conv2d(4, 4, 3, 2, 1)
            self.up, self.merge = nn.ConvTranspose2d(4, 4, 2, 2), nn.Conv2d(8, 4, 1)
            self.norm, self.qkv, self.function = nn.GroupNorm(2, 4), nn.Linear(4, 12), forward

        def forward(self, x):
            return self.function(self, x)

    forwards = unet, cropping_unet, fpn, recomputed_scale, group_norm, attention, padded_to_a_multiple
    return torch, {forward.__name__: Model(forward).eval() for forward in forwards}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name", ["unet", "cropping_unet", "fpn", "recomputed_scale", "group_norm", "attention", "padded_to_a_multiple"]
)
def test_pytorch_export_follows_the_size_with_the_kernels_of_a_fixed_load(name, tmp_path):
    torch, models = torch_models()
    path, axes = tmp_path / "model.onnx", {"x": {0: "batch", 2: "height", 3: "width"}}
    example = (torch.zeros(SIZES[0]),)
    torch.onnx.export(models[name], example, path, input_names=["x"], dynamic_axes=axes, opset_version=17, dynamo=False)
    check(path, [(2, 4, 15, 11), *SIZES])


def test_tensorflow_resize_takes_its_scales_from_two_sizes(tmp_path):
    def build(net, x):
        image = net("Transpose", x, perm=[0, 3, 1, 2])
        own = net("Slice", net("Cast", net("Shape", x), to=INT32), [1], [3])
        wanted = net("Mul", own, np.int32([2, 4]))
        scales = net("Div", net("Cast", wanted, to=FLOAT), net("Cast", own, to=FLOAT))
        doubled = net("Resize", image, "", net("Concat", [1.0, 1.0], scales, axis=0))
        back = net("Div", [8.0, 8.0], net("Cast", wanted, to=FLOAT))
        return net("Resize", doubled, "", net("Concat", [1.0, 1.0], back, axis=0), mode="linear")

    network = check(built(build, tmp_path, ("n", "h", "w", 3)), [(1, 4, 8, 3), (2, 1, 4, 3)])
    assert network.symbols == {"batch": 1, "height": 256, "width": 256}


def _truth(net, condition):
    return net("Cast", condition, to=INT64)


def _floor_division(net, a, b):
    """As PyTorch writes a // b."""
    signs_differ = net("Xor", net("Less", a, 0), net("Less", b, 0))
    inexact = net("Not", net("Equal", net("Mod", a, b), 0))
    return net("Sub", net("Div", a, b), _truth(net, net("And", signs_differ, inexact)))


@pytest.mark.parametrize(
    "amount",
    [
        lambda n, x, h, w: _floor_division(n, n("Sub", h, w), [3]),
        lambda n, x, h, w: n("Div", n("Sub", h, w), h),
        lambda n, x, h, w: n("Mod", n("Sub", h, w), [-4]),
        lambda n, x, h, w: n("Mod", n("Sub", h, w), [5], fmod=1),
        lambda n, x, h, w: n("Abs", n("Sub", h, w)),
        lambda n, x, h, w: n("Div", n("Size", x), n("ReduceProd", n("Shape", x, start=2))),
        lambda n, x, h, w: n("Sub", n("ReduceMax", n("Shape", x), [0]), n("ReduceMin", n("Shape", x))),
        lambda n, x, h, w: n("ReduceSum", n("ScatterND", [1, 2, 3], [[1]], h)),
        lambda n, x, h, w: _truth(n, n("Or", n("GreaterOrEqual", h, 16), n("LessOrEqual", w, 10))),
        lambda n, x, h, w: _truth(n, n("Cast", n("Mod", h, 2), to=onnx.TensorProto.BOOL)),
        lambda n, x, h, w: n("Cast", n("Sum", n("Mul", 40.0, n("Reciprocal", n("Cast", h, to=FLOAT))), 0.75), to=INT64),
        lambda n, x, h, w: n("Cast", n("Ceil", n("Div", n("Cast", h, to=FLOAT), n("Cast", w, to=FLOAT))), to=INT64),
    ],
)
def test_shape_arithmetic_gives_onnx_runtimes_integers(amount, tmp_path):
    def build(net, x):
        h, w = net.several("Split", 2, net("Shape", x, start=2), num_outputs=2)
        return net("Pad", x, net("Concat", [0] * 7, amount(net, x, h, w), axis=0))

    path = built(build, tmp_path)
    network = read_model(path).network("NHWC")
    for inputs in (random_inputs({"x": shape}) for shape in SIZES):
        assert_agree(reference_outputs(network, inputs), expected(path, inputs))


def test_unpooling_splitting_and_gathering_follow_the_size(tmp_path):
    def build(net, x):
        window = {"kernel_shape": [2, 2], "strides": [2, 2]}
        y = net("MaxUnpool", *net.several("MaxPool", 2, x, **window), net("Shape", x), **window)
        _, second = net.several("Split", 2, y, axis=2, num_outputs=2)
        return net("Gather", second, net("Div", _side(net, x), 2), axis=3)

    check(built(build, tmp_path), [(2, 4, 13, 10), (1, 4, 6, 7)])


def test_fractional_scale_gives_onnx_runtimes_size(tmp_path):
    path = built(lambda net, x: net("Resize", x, "", [1.0, 1, 0.7, 1.5], mode="linear"), tmp_path)
    check(path, [(1, 4, 10, 3), (1, 4, 9, 4), (1, 4, 30, 1)])


@pytest.mark.parametrize(("rounding", "scale"), [(None, 1.3), (None, 0.7), (None, 0.6), ("Floor", 1.05), ("Ceil", 0.6)])
def test_size_is_refused_just_where_float32_rounds_a_product_to_another_integer(rounding, scale, tmp_path):
    def build(net, x):
        if not rounding:
            return net("Resize", x, "", [1.0, 1, scale])
        length = net(rounding, net("Mul", net("Cast", net("Shape", x, start=2), to=FLOAT), scale))
        return net("Resize", x, "", "", net("Concat", [1, 1], net("Cast", length, to=INT64), axis=0))

    network = read_model(built(build, tmp_path, (1, 1, "length"))).network("NCHW")
    program = SizeProgram(["length"], network.requirements, [network.buffers[network.outputs[0]].shape[2]])
    rounded = math.ceil if rounding == "Ceil" else math.floor
    for length in range(2, 3000):
        wanted = rounded(np.float32(length) * np.float32(scale))
        if wanted == rounded(length * Fraction(str(scale))):
            assert list(program({"length": length})) == [wanted]
        else:
            with pytest.raises(kw.InputError, match=rf"node .*float32.*, not {wanted}$"):
                program({"length": length})


def test_mask_broadcasts_by_the_idiom_that_pytorch_writes_for_expand(tmp_path):
    def build(net, x):
        y = net("Conv", x, net.random(4, 4, 3, 3))
        wanted = net("Concat", [-1, -1], net("Shape", y, start=2), axis=0)
        ones = net("ConstantOfShape", net("Shape", wanted), value=onnx.numpy_helper.from_array(np.int64([1])))
        sizes = net("Where", net("Equal", wanted, net("Mul", ones, -1)), ones, wanted)
        return net("Concat", y, net("Expand", net("GlobalMaxPool", y), sizes), axis=1)

    assert not any("to match" in rule.subject for rule in check(built(build, tmp_path)).requirements)


def test_split_of_open_axes_into_blocks_stays_a_view(tmp_path):
    def build(net, x):
        n, _, h, w = net.several("Split", 4, net("Shape", x), num_outputs=4)
        h, w = net("Div", h, 2), net("Div", w, 2)
        blocks = net("Reshape", net.conv(x, 4, 4, 3), net("Concat", n, [4], h, [2], w, [2], axis=0))
        moved = net("Transpose", blocks, perm=[0, 1, 3, 5, 2, 4])
        return net.conv(net("Reshape", moved, net("Concat", n, [-1], h, w, axis=0)), 16, 4, 1)

    network = check(built(build, tmp_path), [(2, 4, 6, 8), (1, 4, 2, 2)])
    with pytest.raises(kw.InputError, match=r"Reshape.*to fit the new shape, axis 3 of its input must be 6, not 7"):
        network.at({"batch": 1, "height": 4, "width": 7})


def test_expand_to_a_shape_that_must_be_its_own_is_no_copy(tmp_path):
    path = built(lambda n, x: n.conv(n("Expand", n.conv(x, 4, 4, 1), [1, 1, 6, 8]), 4, 4, 1), tmp_path)
    check(path, [(2, 4, 6, 8)])


def test_weights_are_sliced_to_an_open_length_that_they_must_cover(tmp_path):
    def build(net, x):
        positions = net("Slice", net.random(20), [0], net("Shape", x, start=3))
        return net("Add", net("Add", x, positions), net("ConstantOfShape", net("Shape", x, start=2)))

    path = built(build, tmp_path)
    network, inputs = read_model(path).network("NHWC"), random_inputs({"x": (2, 4, 3, 17)})
    assert_agree(reference_outputs(network, inputs), expected(path, inputs))
    with pytest.raises(kw.InputError, match="to match 'x', axis 0 of 'slice1' must be 21, not 20"):
        network.at({"batch": 1, "height": 1, "width": 21})


def test_taps_and_windows_that_are_idle_or_global_at_the_typical_size_are_kept(tmp_path):
    def build(net, x):
        y = net("Conv", x, net.random(4, 4, 3, 3), dilations=[4, 4], pads=[4] * 4)
        return net("AveragePool", y, kernel_shape=[3, 3])

    path = built(build, tmp_path)
    network = read_model(path, {"x": (1, 4, symbol("rows", 3), 3)}).network("NHWC")
    assert network.symbols == {"rows": 3}
    assert [problem.kernel for problem in network.problems if problem.op != "copy"] == [(3, 1), (3, 3)]
    inputs = random_inputs({"x": (1, 4, 11, 3)})
    assert_agree(reference_outputs(network, inputs), expected(path, inputs))


def test_residual_whose_size_must_agree_is_fused_and_names_its_node_when_it_does_not(tmp_path):
    path = built(lambda n, x: n("Add", n.up(n.conv(x, 4, 4, 3, 2), 4, 4, 2, 2), x), tmp_path)
    network = check(path, [(1, 4, 6, 8), (2, 4, 2, 2)])
    message = r"^node 'add2' \(Add\): to match 'convtranspose1', axis 2 of 'x' must be 8, not 7$"
    with pytest.raises(kw.InputError, match=message):
        network.at({"batch": 1, "height": 7, "width": 8})


def test_equal_names_in_the_file_need_not_be_equal_sizes(tmp_path):
    net = Builder()
    path = saved(net.model(net("Concat", net.input(("n", 2, "n")), net.input(("n", 2, "n"), "y"), axis=2)), tmp_path)
    network, inputs = read_model(path).network("NCHW"), random_inputs({"x": (3, 2, 5), "y": (3, 2, 1)})
    assert_agree(reference_outputs(network, inputs), expected(path, inputs))
    with pytest.raises(kw.InputError, match="to match 'x', axis 0 of 'y' must be 3, not 2"):
        reference_outputs(network, random_inputs({"x": (3, 2, 5), "y": (2, 2, 5)}))


@pytest.mark.parametrize(
    ("build", "values"),
    [
        (lambda n, x: n("Add", x, n.up(n("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2]), 4, 4, 3, 2)), (255, 255)),
        (lambda n, x: n("Add", x, n.random(7, 1)), (7, 7)),
        (lambda n, x: n("MatMul", n("Flatten", x), n.random(100, 2)), (5, 5)),
    ],
)
def test_typical_values_move_to_meet_the_requirements(build, values, tmp_path):
    network = read_model(built(build, tmp_path)).network("NHWC")
    assert tuple(network.symbols.values()) == (1, *values)
    assert network.at(network.symbols).problems == [problem.at_typical_sizes for problem in network.problems]


def _side(net, x, axis=3):
    return net("Gather", net("Shape", x), axis)


def _branch(op, x):
    output = onnx.helper.make_tensor_value_info("inner", FLOAT, None)
    return onnx.helper.make_graph([onnx.helper.make_node(op, [x], ["inner"])], "branch", [], [output])


def _if_side_is(net, x, length):
    return net("If", net("Equal", _side(net, x), length), then_branch=_branch("Neg", x), else_branch=_branch("Relu", x))


def test_condition_that_no_size_changes_is_decided_at_load(tmp_path):
    check(built(lambda net, x: _if_side_is(net, x, 0), tmp_path))


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (
            lambda n, x: n.conv(n("Transpose", n("Concat", x, x, axis=3), perm=[0, 3, 2, 1]), 12, 4, 1),
            "'conv2'.*channels cannot be open",
        ),
        (lambda n, x: n("Add", n("Add", x, n.random(6)), n("Slice", x, [1], [99], [3])), "no size that fits.*'add2'"),
        (lambda n, x: n("Add", x, n("Concat", x, x, axis=3)), "'add1'.*must be width, not 2 . width"),
    ],
)
def test_what_cannot_stay_open_is_refused_with_the_dimension_to_fix(build, words, tmp_path):
    path = built(build, tmp_path)
    for partial in (False, True):
        with pytest.raises(kw.InputError, match=words) as raised:
            read_model(path, partial=partial)
        (line,) = str(raised.value).splitlines()[1:]
        assert line.endswith("; fix axis 3 of 'x' (width) with --shape or shapes=")


def test_layers_after_an_unsupported_node_keep_their_open_sizes(tmp_path):
    path = built(lambda n, x: n.conv(n("Dropout", n.conv(x, 4, 4, 3, 2), 0.5, True), 4, 4, 3), tmp_path)
    first, second = read_model(path, partial=True).problems("NCHW")
    assert second.has_open_sizes and second.input == first.output


@pytest.mark.parametrize("channels_last", [False, True])
def test_channels_that_a_file_leaves_open_are_those_of_the_first_convolution(channels_last, tmp_path):
    net = Builder()
    x = net("Mul", net.input(["n", "a", "b", "c"]), 0.5)
    x = net("Transpose", x, perm=[0, 3, 1, 2]) if channels_last else x
    path = saved(net.model(net.up(net.conv(x, 4, 6, 3, groups=2), 6, 2, 2, 2)), tmp_path)
    network, shape = read_model(path).network("NHWC"), (2, 5, 7, 4) if channels_last else (2, 4, 5, 7)
    assert network.buffers[network.inputs[0]].shape[3 if channels_last else 1] == 4 and len(network.symbols) == 3
    inputs = random_inputs({"x": shape})
    assert_agree(reference_outputs(network, inputs), expected(path, inputs))
