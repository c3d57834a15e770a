"""Nodes for each ONNX operator that is folded or converted, written once for all its versions.

A case gives the leading inputs by position and all else by name. A name becomes an attribute or an input, whichever the
version's schema has, and a version that has neither passes over the case.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

from tests.support.models import onnx

TYPES = onnx.TensorProto
_rng = np.random.default_rng(0)


class Case(NamedTuple):
    inputs: tuple[Any, ...]
    named: dict[str, Any]
    outputs: int
    opsets: range  # in which it is valid

    def __str__(self):
        def brief(value):
            return f"{value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else str(value)[:40]

        return ", ".join([*map(brief, self.inputs), *(f"{k}={brief(v)}" for k, v in self.named.items())])

    def node(self, schema, opset):
        """(node, its inputs by name), or None if the case does not fit this version."""
        places = [formal.name for formal in schema.inputs]
        if opset not in self.opsets or not self.named.keys() <= {*places, *schema.attributes}:
            return None
        given = dict(enumerate(self.inputs)) | {places.index(k): v for k, v in self.named.items() if k in places}
        if schema.name == "Resize" and schema.since_version == 11:
            given = {1: np.float32([]), 2: np.float32([])} | given
        arrays = {f"in{place}": _array(value) for place, value in given.items()}
        names = [f"in{place}" * (place in given) for place in range(max(given, default=-1) + 1)]
        attributes = {name: value for name, value in self.named.items() if name not in places}
        outputs = [f"out{place}" for place in range(self.outputs)]
        return onnx.helper.make_node(schema.name, names, outputs, **attributes), arrays


def _array(value):
    return np.asarray(value, np.float32 if np.asarray(value).dtype == float else None)


def case(*inputs, outputs=1, since=7, until=999, **named):
    return Case(inputs, named, outputs, range(since, until + 1))


def each(*inputs, outputs=1, since=7, **options):
    """A case for every combination of the options' values. None leaves an option out."""
    rows = (dict(zip(options, values, strict=True)) for values in itertools.product(*options.values()))
    return [
        case(*inputs, outputs=outputs, since=since, **{k: v for k, v in row.items() if v is not None}) for row in rows
    ]


def floats(*shape):
    return _rng.standard_normal(shape).astype(np.float32)


def integers(*shape, dtype=np.int64, low=-9, high=9):
    return _rng.integers(low, high, shape).astype(dtype)


def tensor(value):
    return onnx.numpy_helper.from_array(np.asarray(value))


def graph(text):
    return onnx.parser.parse_graph(text)


X, Y, IMAGE, SIGNAL, VOLUME = floats(2, 3, 4), floats(3, 1), floats(2, 4, 6, 7), floats(1, 4, 9), floats(1, 4, 3, 4, 5)
N, M, FLAGS = integers(2, 3, 4), np.int64([[-4], [3], [2]]), floats(2, 3, 4) > 0
POSITIVE, BYTES = np.abs(X) + 0.1, integers(2, 3, 4, dtype=np.uint8, low=0, high=256)
SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, -1.5, 2.5, 0.5])
AXES, SAME = [None, 0, 1, -1], ["SAME_UPPER", "SAME_LOWER", "VALID"]


def _arithmetic():
    plain = "Atan Asinh Cos Cosh Erf Exp HardSwish Mish Relu Sigmoid Sin Sinh Softplus Softsign Tan Tanh"
    yield from ((op, [case(3 * X), case(0.5)]) for op in plain.split())
    yield from ((op, [case(np.tanh(X))]) for op in ("Acos", "Asin", "Atanh"))
    yield from ((op, [case(1 + POSITIVE)]) for op in ("Acosh", "Log", "Sqrt", "Reciprocal"))
    yield from ((op, [case(X), case(N)]) for op in ("Abs", "Neg", "Sign", "Identity", "Size", "NonZero"))
    yield from ((op, [case(3 * X), case(SPECIAL)]) for op in ("Ceil", "Floor", "Round", "IsNaN"))
    yield from ((op, each(X, alpha=[None, 0.3])) for op in ("Celu", "Elu", "LeakyRelu", "Swish", "ThresholdedRelu"))
    for op in ("Add", "Sub", "Mul", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"):
        yield op, [case(X, Y), case(N, M), case(-7, 2), case(np.int64([2**60 + 3]), 3), case(np.int32(N), np.int32(M))]
    for op in ("Min", "Max", "Sum", "Mean"):
        yield op, [case(X), case(X, Y, floats(4)), case(Y, X), *[case(N, M, since=12)] * op.startswith(("Mi", "Ma"))]
    yield from ((op, [case(FLAGS, Y > 0)]) for op in ("And", "Or", "Xor"))
    yield from ((op, [case(N, M)]) for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"))
    yield from {
        "Not": [case(FLAGS)],
        "BitwiseNot": [case(N)],
        "BitShift": each(BYTES, np.uint8([0, 1, 3, 7]), direction=["LEFT", "RIGHT"]),
        "Mod": [*each(N, M, fmod=[None, 1]), case(X, Y, fmod=1)],
        "Pow": [case(POSITIVE, Y), case(X, 2.0), case(X, 3, since=12), case(N, 2, since=12), case(9, 0.5, since=12)],
        "IsInf": each(SPECIAL, detect_negative=[None, 0], detect_positive=[None, 0]),
        "Clip": [*each(X, min=[None, -0.5, 0.75], max=[None, 0.5]), case(N, min=0, since=12)],
        "Gelu": each(X, approximate=[None, "tanh"]),
        "HardSigmoid": each(4 * X, alpha=[None, 0.3], beta=[None, 0.1]),
        "Selu": each(X, alpha=[None, 0.3], gamma=[None, 2.0]),
        "Shrink": each(X, bias=[None, 0.3], lambd=[None, 1.0]),
        "PRelu": [case(X, Y), case(X, floats(4)), case(floats(2, 3, 3), floats(3))],
        "Where": [case(FLAGS, X, Y), case(FLAGS, 1, M)],
        "Dropout": [
            *each(X, ratio=[None, 0.5], training_mode=[None, False], seed=[None, 1]),
            case(X, outputs=2, since=12),
        ],
        "MatMul": [case(X, floats(4, 5)), case(X, floats(4)), case(floats(3), X), case(N, integers(2, 4, 2))],
        "Gemm": each(
            floats(3, 3),
            floats(3, 3),
            C=[None, Y],
            transA=[None, 1],
            transB=[None, 1],
            alpha=[None, 0.5],
            beta=[None, 2.0],
        ),
        "Einsum": [
            case(X, X, equation="bij,bkj->bik"),
            case(Y[:, 0], Y[:, 0], equation="i,j"),
            case(X, equation="...i->..."),
        ],
        "Det": [case(floats(2, 3, 3)), case(floats(2, 2))],
    }.items()


def _reductions():
    options = {"axes": [None, [1], [-1, 0]], "keepdims": [None, 0], "noop_with_empty_axes": [None, 1]}
    for name in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"):
        whole = [] if "Log" in name else each(np.int32(N), axes=[[1]]) + each(N[0, 0], keepdims=[0])
        yield f"Reduce{name}", each(POSITIVE if name == "LogSum" else X, **options) + whole
    for op in ("ArgMax", "ArgMin"):
        yield op, each(np.round(X), axis=AXES, keepdims=[None, 0], select_last_index=[None, 1])
    yield from ((op, each(X, axis=AXES)) for op in ("Softmax", "LogSoftmax", "Hardmax"))
    yield "LogSoftmax", [case(100 * X)]
    for op in ("CumSum", "CumProd"):
        yield op, [*each(X, axis=[0, 1, -1], exclusive=[None, 1], reverse=[None, 1]), case(np.int32(N), 1)]
    epsilon = [None, 0.25]
    yield from {
        "TopK": [
            *each(np.round(X), [2], outputs=2, axis=AXES, largest=[None, 0], sorted=[None, 1]),
            *each(np.round(X), k=[2], outputs=2, axis=AXES),
        ],
        "Unique": each(N[:, :, :2] // 6, outputs=4, axis=[None, 1], sorted=[None, 0]),
        "BatchNormalization": [
            *each(X, *floats(3, 3), POSITIVE[0, :, 0], epsilon=epsilon, momentum=[None, 0.5], training_mode=[None, 0]),
            case(X, *floats(3, 3, 4), POSITIVE[0], spatial=0),
        ],
        "InstanceNormalization": each(IMAGE, *floats(2, 4), epsilon=epsilon),
        "GroupNormalization": each(IMAGE, *floats(2, 4), num_groups=[1, 2], epsilon=epsilon, stash_type=[None, 1]),
        "LayerNormalization": [
            *each(X, floats(4), B=[None, floats(4)], epsilon=epsilon, stash_type=[None, 1]),
            case(X, floats(3, 4), axis=1),
            case(X, floats(3, 4), axis=-2, outputs=3),
        ],
        "RMSNormalization": [*each(X, floats(4), epsilon=epsilon, stash_type=[None, 1]), case(X, floats(3, 4), axis=1)],
        "LpNormalization": each(X, axis=AXES, p=[None, 1]),
        "MeanVarianceNormalization": each(IMAGE, axes=[None, [2, 3]]),
        "LRN": each(3 * IMAGE, size=[3], alpha=[None, 0.5], beta=[None, 0.5], bias=[None, 2.0]),
    }.items()


def _arrays():
    rows, wide = np.int64([[[1], [0]], [[0], [-1]]]), floats(2, 3, 4)
    reductions = [None, "add", "mul"]
    yield from {
        "Constant": [
            case(value=tensor(X)),
            *(case(value_float=0.1), case(value_floats=[0.1, 2]), case(value_int=3), case(value_ints=[3, 4])),
        ],
        "ConstantOfShape": [*each([2, 3], value=[None, tensor([7]), tensor([True])]), case(np.int64([]))],
        "Range": [
            case(1, 9, 3),
            case(5, 0, -2),
            *each(0.0, 1.0, 0.3, stash_type=[None, 1]),
            case(3, 3, 1),
            case(*np.int32([0, 4, 1])),
        ],
        "EyeLike": each(X[0], k=[None, 1, -1], dtype=[None, TYPES.INT64]),
        "OneHot": each([[0, 2], [-1, 5]], 4, [0.5, 2.0], axis=AXES),
        "Shape": each(X, start=[None, 1, -1, -9], end=[None, 2, -1, 9, 0]),
        "Reshape": [
            case(X, [0, -1]),
            case(X, [4, 0, 2]),
            case(floats(1), np.int64([])),
            case(X[:0], [3, 0], allowzero=1),
        ],
        "Flatten": each(X, axis=[*AXES, 3]),
        "Squeeze": each(floats(1, 3, 1, 2, 1), axes=[None, [0], [2, 0], [0, 2], [-1, 0], [0, -3]]),
        "Unsqueeze": [*each(X, axes=[[0], [2, 0], [0, 2], [-1, 1], [-2, -1], [4, -5]]), case(3, axes=[0])],
        "Transpose": each(X, perm=[None, [1, 2, 0]]),
        "Concat": [*each(X, wide, axis=[0, 1, -1]), case([1], np.int64([]), [2, 3], axis=0)],
        "Split": [
            case(X, outputs=2, until=17),
            case(X, outputs=2, axis=-1, split=[1, 3]),
            case(IMAGE, outputs=3, axis=3, num_outputs=3),
        ],
        "Slice": [
            case(X, [1], [9]),
            *each(X, starts=[[0, -3]], ends=[[-1, 2**63 - 1]], axes=[None, [2, 1]]),
            case(X, [0, -3], [-1, 2**63 - 1], [2, -2], [2, 1]),
            *(case(X, [start], [end], [2], [-1]) for start, end in ((-1, -(2**63) + 1), (9, 0), (-9, -9), (2, -9))),
        ],
        "Expand": [case(Y, [2, 1, 4]), case(X, [1]), case(X, [3, 1])],
        "Tile": [case(X, [2, 1, 3])],
        "Pad": [
            *each(X, pads=[[0, 1, 2, 1, 0, 3]], mode=[None, "reflect", "edge"]),
            *each(X, pads=[[0, -1, 2, 0, 1, -1]], mode=[None, "edge"], value=[None, 1.5]),
            case(X, [0, 1, 2, 1, 0, 3], mode="wrap", since=19),
            case(X, [0, 1, 2, 1, 0, 3], 1.5),
            case(X, [1, 2, 0, 3], axes=[-1, 1]),
        ],
        "CenterCropPad": [case(X, [3, 2, 7]), case(X, [1, 6], axes=[-1, 1])],
        "Trilu": each(X, k=[None, 1, -1], upper=[None, 0]),
        "Gather": [*each(X, [[1, 0], [-1, 0]], axis=AXES), *each(X, -1, axis=AXES), case(X, np.int64([]), axis=1)],
        "GatherElements": each(X, integers(2, 3, 4, low=-2, high=2), axis=AXES) + each(X, rows, axis=AXES),
        "GatherND": [case(X, [[0, 2], [1, -1]]), case(X, rows), case(X, rows, batch_dims=1)],
        "ScatterElements": [
            *each(X, rows, floats(2, 2, 1), axis=[None, 1, -1], reduction=reductions),
            *each(X, 0 * rows, floats(2, 2, 1), reduction=["max", "min"], since=18),
        ],
        "TensorScatter": each(X, X[:, :2], write_indices=[None, [1, 0]], axis=[None, 1], mode=[None, "circular"]),
        "ScatterND": [
            *each(X, [[0, 2], [1, -1]], floats(2, 4), reduction=reductions),
            *each(X, [[1], [1]], wide, reduction=["add", "max", "min"], since=18),
        ],
        "Compress": each(X, [False, True], axis=AXES),
        "ReverseSequence": [case(X, [2, 1, 2]), case(X, [3, 2], batch_axis=0, time_axis=1)],
        "DepthToSpace": each(floats(1, 8, 2, 3), blocksize=[2], mode=[None, "CRD"]),
        "SpaceToDepth": each(floats(1, 2, 4, 6), blocksize=[2], mode=[None, "CRD"]),
        "Col2Im": [
            case(floats(1, 8, 12), [4, 5], [2, 2]),
            case(floats(1, 8, 9), [5, 5], [2, 2], strides=[2, 1], pads=[1, 0, 0, 0], dilations=[1, 2]),
        ],
    }.items()


def _conversions():
    kinds = [TYPES.FLOAT, TYPES.FLOAT16, TYPES.DOUBLE, TYPES.INT64, TYPES.INT32, TYPES.INT8, TYPES.BOOL]
    scales, signed = POSITIVE[0, :, 0] / 9, BYTES.view(np.int8)
    blocked, rounding = {"axis": 2, "block_size": 2}, {"saturate": [1], "round_mode": [None, "up"]}
    yield from {
        "Cast": [
            *(one for x in (9 * X, N, FLAGS) for one in each(x, to=kinds)),
            *each(X, to=[TYPES.FLOAT], **rounding),
        ],
        "CastLike": [case(9 * X, N), case(N, X), *each(X, X, **rounding)],
        "DequantizeLinear": [
            *each(BYTES, 0.1, x_zero_point=[None, np.uint8(100)]),
            case(signed, [0.1], np.int8([3])),
            case(np.int32(N), 0.1),
            *each(signed, scales, x_zero_point=[None, np.int8([3, -128, 127])], axis=[None, 1, -2], since=13),
            case(signed, scales[:2], np.int8([1, 2]), axis=0),
            case(np.int32(N[0, 0]), POSITIVE[0, 0], axis=0),
            case(signed, POSITIVE[..., :2], signed[..., 2:], **blocked),
            case(signed, np.float16(0.5), since=19),
            case(signed, 0.5, output_dtype=TYPES.FLOAT),
        ],
        "QuantizeLinear": [
            *each(np.round(X * 8) / 4, 0.5, y_zero_point=[None, np.uint8(100), np.int8(-126)]),
            *each(X, scales, np.int8([3, -128, 127]), axis=[None, -2], since=13),
            case(X, POSITIVE[..., :2] / 9, signed[..., 2:], **blocked),
            case(X, 0.1, output_dtype=TYPES.INT8),
            *each(X, 0.1, saturate=[1], precision=[None, TYPES.FLOAT]),
        ],
        "DynamicQuantizeLinear": [case(X, outputs=3), case(POSITIVE, outputs=3)],
        "MatMulInteger": [case(BYTES, BYTES[0].T), case(BYTES, BYTES[0].T, np.uint8(3), np.uint8(200))],
    }.items()


def _images():
    geometry = {"strides": [None, [2, 3]], "dilations": [None, [2, 1]], "pads": [None, [1, 0, 2, 1]]}
    window = {"kernel_shape": [[3, 2]], "ceil_mode": [None, 1], **geometry}
    same = {"kernel_shape": [[3, 2]], "strides": [None, [2, 2]], "auto_pad": SAME}
    weights, up = floats(6, 2, 3, 2), {"strides": [[2, 2]], "group": [2]}
    yield from {
        "Conv": [
            *each(IMAGE, weights, B=[None, floats(6)], group=[2], **geometry),
            *each(IMAGE, weights, group=[2], **same),
            case(SIGNAL, floats(2, 4, 3), pads=[1, 2]),
            case(VOLUME, floats(2, 4, 2, 1, 3)),
        ],
        "ConvTranspose": [
            *each(IMAGE, weights[:4], group=[None, 2], **geometry),
            *each(IMAGE, weights[:4], floats(2), **same),
            *each(IMAGE, weights[:4], floats(4), output_padding=[[1, 0]], **up),
            *each(IMAGE, weights[:4], output_shape=[[12, 13], [13, 14]], auto_pad=[None, "SAME_UPPER"], **up),
            case(SIGNAL, floats(4, 1, 8), strides=[2]),
            *each(IMAGE, weights[:4], strides=[[2, 2]], output_padding=[[1, 1]], auto_pad=SAME),
            case(VOLUME, floats(4, 2, 2, 1, 3)),
        ],
        "MaxPool": [
            *each(IMAGE, **window),
            *each(IMAGE, **same),
            *each(IMAGE, outputs=2, kernel_shape=[[2, 2]], strides=[None, [2, 2]], storage_order=[None, 1]),
            case(SIGNAL, kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1),
            case(VOLUME, kernel_shape=[2, 2, 2]),
        ],
        "AveragePool": [
            *each(IMAGE, count_include_pad=[None, 1], **window),
            *each(IMAGE, count_include_pad=[None, 1], **same),
            case(SIGNAL, kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1),
            case(VOLUME, kernel_shape=[2, 2, 2]),
        ],
        "LpPool": each(IMAGE, p=[None, 3], **window) + each(IMAGE, **same),
        "GlobalAveragePool": [case(IMAGE), case(SIGNAL), case(VOLUME)],
        "GlobalLpPool": each(IMAGE, p=[None, 1, 3]),
        "GlobalMaxPool": [case(IMAGE), case(SIGNAL), case(VOLUME)],
        "MaxUnpool": [
            *each(
                X[:1, None, :2, :2],
                [[[[5, 2], [8, 15]]]],
                kernel_shape=[[2, 2]],
                strides=[[2, 2]],
                pads=[None, [0] * 4],
            ),
            case(X[:1, None, :2, :2], [[[[6, 2], [10, 18]]]], [1, 1, 5, 5], kernel_shape=[2, 2], strides=[2, 2]),
        ],
        "AffineGrid": each(floats(2, 2, 3), [2, 1, 3, 4], align_corners=[None, 1]),
        "RoiAlign": each(
            IMAGE,
            np.float32([[0.3, 1.1, 4.2, 3.9], [-2.1, 0.4, 9.3, 7.7]]),
            [1, 0],
            mode=[None, "max"],
            output_height=[2],
            output_width=[None, 3],
            sampling_ratio=[None, 2],
            spatial_scale=[None, 0.5],
        ),
        "GridSample": [
            *each(IMAGE, floats(2, 3, 4, 2), align_corners=[None, 1], padding_mode=[None, "border", "reflection"]),
            case(IMAGE, floats(2, 3, 4, 2), mode="nearest"),
        ],
    }.items()
    coordinates = [None, "asymmetric", "align_corners", "pytorch_half_pixel"]
    for target in ({"scales": [[1, 1, 2, 0.6], [1, 1, 1.5, 3.0]]}, {"sizes": [[2, 4, 11, 4], [2, 4, 1, 15]]}):
        yield (
            "Resize",
            each(IMAGE, mode=[None, "linear", "cubic"], coordinate_transformation_mode=coordinates, **target),
        )
        yield "Resize", each(IMAGE, mode=["linear", "cubic"], antialias=[1], **target)
        yield "Resize", each(IMAGE, mode=["cubic"], cubic_coeff_a=[-0.5], exclude_outside=[None, 1], **target)
        symmetric = {"coordinate_transformation_mode": ["half_pixel_symmetric"], "since": 19}
        yield "Resize", each(IMAGE, mode=["linear"], **symmetric, **target)
    yield "Upsample", each(IMAGE, scales=[[1, 1, 2, 3.0], [1, 1, 1.5, 1]], mode=[None, "linear"])
    roundings = ["floor", "ceil", "round_prefer_ceil", "round_prefer_floor"]
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "roi": [0, 0, 0.2, -0.3, 1, 1, 0.9, 1.2]}
    yield (
        "Resize",
        [
            *each(
                IMAGE, scales=[[1, 1, 2, 4.0]], nearest_mode=roundings, coordinate_transformation_mode=coordinates[:2]
            ),
            *each(IMAGE, sizes=[[14, 12]], axes=[[3, 2]], keep_aspect_ratio_policy=[None, "not_larger"]),
            *each(IMAGE, sizes=[[3, 14]], axes=[[2, 3]], keep_aspect_ratio_policy=["not_larger", "not_smaller"]),
            case(floats(1, 1, 10, 10), scales=[1, 1, 0.7, 2.3], mode="linear"),
            case(IMAGE, sizes=[2, 4, 5, 5], mode="linear", extrapolation_value=9.0, **crop),
            case(SIGNAL, scales=[1, 1, 2.0], mode="linear"),
        ],
    )


def _signals_and_control():
    for op in ("BlackmanWindow", "HammingWindow", "HannWindow"):
        yield op, each(8, periodic=[None, 0], output_datatype=[None, TYPES.DOUBLE])
    step = "body (int64 i, bool on, float[3] v) => (bool more, float[3] sum, float[3] each)"
    doubling = "{ more = Identity (on) sum = Add (v, v) each = Neg (sum) }"
    loop = graph(f"{step} {doubling}")
    nested = "body (int64 i, bool on, float[2, 3, 4] v) => (bool more, float[2, 3, 4] w)"
    query, key = floats(1, 2, 3, 4), floats(1, 2, 5, 4)
    yield from {
        "DFT": [
            *each(floats(2, 6, 4, 1), axis=[None, 1, 2], onesided=[None, 1], dft_length=[None, 8]),
            case(floats(2, 6, 2), inverse=1),
        ],
        "STFT": each(floats(1, 32, 1), 4, window=[None, floats(8)], frame_length=[8], onesided=[None, 0]),
        "MelWeightMatrix": each(4, 32, 8000, 0.0, 4000.0, output_datatype=[None, TYPES.FLOAT]),
        "RotaryEmbedding": [
            *each(query, *floats(2, 5, 2), [[0, 4, 2]], interleaved=[None, 1]),
            case(floats(1, 3, 8), *floats(2, 1, 3, 1), num_heads=2, rotary_embedding_dim=2),
        ],
        "Attention": [
            *each(query, key, -key, attn_mask=[None, floats(3, 5)], scale=[None, 0.3]),
            case(query, query, -query, is_causal=1),
            case(query, key, -key, softcap=0.5, softmax_precision=TYPES.FLOAT, qk_matmul_output_mode=0),
            case(query, key, -key, past_key=query, past_value=query, outputs=3),
            case(query, key, -key, nonpad_kv_seqlen=[4]),
            case(query, query, -query, left_window_size=1, right_window_size=0),
            case(*floats(3, 1, 3, 8), q_num_heads=2, kv_num_heads=2),
        ],
        "Loop": [
            case(3, True, floats(3), outputs=2, body=loop),
            case(2, True, X, body=graph(f"{nested} {{ more = Identity (on) w = LogSoftmax <axis = 1> (v) }}")),
            case(2, True, 1.0, outputs=2, body=graph(f"{step.replace('[3]', '')} {doubling}")),
            case(M=3, v_initial=floats(3), outputs=2, body=loop),
        ],
        "If": each(
            True,
            then_branch=[graph("yes () => (float y) { y = Constant <value = float {1}> () }")],
            else_branch=[graph("no () => (float y) { y = Constant <value = float {2}> () }")],
        ),
    }.items()


def _recurrent():
    """test_recurrent.py has their options."""
    for op, gates in {"RNN": 1, "GRU": 3, "LSTM": 4}.items():
        weights = floats(1, 3 * gates, 4), floats(1, 3 * gates, 3), floats(1, 6 * gates)
        yield op, [case(floats(5, 2, 4), *weights, outputs=2, hidden_size=3)]


CASES: dict[str, list[Case]] = {}
for _op, _cases in itertools.chain(
    _arithmetic(), _reductions(), _arrays(), _conversions(), _images(), _signals_and_control(), _recurrent()
):
    CASES.setdefault(_op, []).extend(_cases)
