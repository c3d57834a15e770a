"""Matrix products and Einsum agree with NumPy, and get the kernels that suit their factors."""

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.gen.kernel import Variant
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import PROFILES
from kernelwright.model.workload import read_model
from kernelwright.ops.matmul import MatMul
from tests.support.models import (
    Builder,
    assert_agree,
    expected,
    kernels,
    lowered,
    onnx,
    random_inputs,
    reference_outputs,
)

EQUATIONS = [
    ("ij,jk", (3, 4), (4, 5)),
    ("ij,jk->ki", (3, 4), (4, 5)),
    ("b h i d, b h j d -> b h i j", (2, 3, 4, 5), (2, 3, 6, 5)),
    ("bhqk,bkhd->bqhd", (2, 3, 4, 6), (2, 6, 3, 5)),
    ("bqc,bchw->bqhw", (2, 3, 4), (2, 4, 5, 6)),
    ("bhwc,hkc->bhwk", (2, 3, 4, 5), (3, 6, 5)),
    ("abcd,dcxe->xeb", (2, 3, 4, 5), (5, 4, 2, 6)),
    ("...ij,...jk", (2, 1, 3, 4), (2, 5, 4, 6)),
    ("i...j,j->...i", (2, 3, 4, 5), (5,)),
    ("bij,bjk->bik", (1, 3, 4), (2, 4, 5)),
    ("ij,jk->ik", (3, 1), (4, 5)),
    ("i,i", (4,), (4,)),
    ("i,j", (3,), (4,)),
    ("bc,bchw->bhwc", (2, 3), (2, 3, 4, 5)),
    (",ij", (), (3, 4)),
    ("ba", (3, 4)),
    ("ij->ij", (3, 4)),
    ("ij->", (3, 4)),
    ("ii", (4, 4)),
    ("...ii->...i", (2, 4, 4)),
    ("ijiji->ji", (3, 2, 3, 2, 3)),
    ("iij,jk->ik", (3, 3, 4), (4, 5)),
    ("ab,cd,bc->ad", (2, 3), (4, 5), (3, 4)),
    ("bn,anm,bm,a->ba", (2, 3), (5, 3, 4), (2, 4), (5,)),
]


@pytest.mark.parametrize("case", EQUATIONS, ids=lambda case: case[0])
@pytest.mark.parametrize("kind", ["fixed", "open", "first constant", "last constant"])
def test_einsum_agrees_with_numpy(case, kind):
    (equation, *shapes), net = case, Builder()
    arrays = random_inputs({f"x{number}": shape for number, shape in enumerate(shapes)})
    live = list(arrays)[{"first constant": slice(-1, None), "last constant": slice(1)}.get(kind, slice(None))]
    for name in live:
        opens = kind == "open"
        net.input([f"{name}_{i}" if opens and n > 1 else n for i, n in enumerate(arrays[name].shape)], name)
    y = net("Einsum", *(name if name in live else array for name, array in arrays.items()), equation=equation)
    network = read_model(net.model(y)).network("NHWC")
    assert_agree(reference_outputs(network, arrays), {y: np.einsum(equation, *arrays.values())}, 1e-5)


@pytest.mark.parametrize("equation", ["ij,jk->iz", "ij,jk->ii", "ijk,jk", "ij", "i1,jk", "ij,ij"])
def test_einsum_with_a_wrong_equation_is_refused(equation):
    net = Builder()
    y = net("Einsum", net.input((3, 4)), net.input((4, 5), "other"), equation=equation)
    with pytest.raises(kw.InputError, match=r"node 'einsum0' \(Einsum\)"):
        read_model(net.model(y))


def test_einsum_with_a_constant_factor_packs_it_as_weights(tmp_path):
    net = Builder()
    y = net("Einsum", net.input((2, 7, 3, 4)), net.random(5, 4, 3), equation="bthd,odh->bto")
    assert [problem.op for problem in lowered(net.model(y), tmp_path).problems] == ["conv"]


@pytest.mark.parametrize("shape", [(4,), (4, 6), (2, 4, 6), (2, 3, 4, 1)])
def test_constant_first_factor_is_a_convolution_that_needs_no_copy(shape, tmp_path):
    net = Builder()
    network = lowered(net.model(net("Relu", net("MatMul", net.random(5, 4), net.input(shape)))), tmp_path)
    assert len(network.problems) == 1 and kernels(network) == ["conv"]


def test_transposed_sliced_and_reversed_factors_are_read_where_they_lie():
    net = Builder()
    heads = net("Reshape", net.input((2, "length", 24)), np.int64([2, -1, 3, 8]))
    a, b = net.several("Split", 2, heads, axis=3)
    a = net("Slice", a, np.int64([-1]), np.int64([-(2**62)]), np.int64([1]), np.int64([-1]))
    model = net.model(net("MatMul", net("Transpose", a, perm=[0, 2, 1, 3]), net("Transpose", b, perm=[0, 2, 3, 1])))
    loaded = kw.Runtime("cpu").load_model(model)
    assert [problem.op for problem in loaded.problems] == ["matmul"]
    for length in 1, 37:
        feeds = {"x": net.random(2, length, 24)}
        assert_agree(loaded(feeds), expected(model.SerializeToString(), feeds))


def test_product_of_dense_factors_has_the_key_that_tables_know(tmp_path):
    net = Builder()
    (problem,) = lowered(net.model(net("MatMul", net.input((2, 3, 4)), net.input((4, 5), "b"))), tmp_path).problems
    assert problem.to_dict() == {"op": "matmul", "input": [2, 3, 4], "dtype": "f32", "other": [1, 4, 5]}


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize(("op", "attributes"), [("MatMul", {}), ("Einsum", {"equation": "bij,jk->bik"})])
def test_product_of_integers_is_exact(op, attributes, dtype):
    net = Builder()
    x, weights = (net.rng.integers(-20000, 20000, shape, dtype) for shape in ((2, 3, 4), (4, 5)))
    y = net(op, net.input(x.shape, "x", onnx.helper.np_dtype_to_tensor_dtype(x.dtype)), weights, **attributes)
    result = reference_outputs(read_model(net.model(y)).network("NHWC"), {"x": x})[y]
    np.testing.assert_array_equal(result, x @ weights, strict=True)


@pytest.mark.parametrize("equations", ["bhid,bhjd->bhij bhij,bhjd->bhid", "bhdi,bhdj->bhij bhij,bhdj->bhdi"])
def test_attention_is_recognised_in_einsums(equations, tmp_path):
    net, (first, second) = Builder(), equations.split()
    q, k, v = (net.input((2, 3, 20, 24), name) for name in "qkv")
    weights = net("Softmax", net("Mul", net("Einsum", q, k, equation=first), 0.2))
    assert kernels(lowered(net.model(net("Einsum", weights, v, equation=second)), tmp_path)) == ["attention"]


@pytest.mark.parametrize(
    ("profile", "stored"),
    [
        ("avx512", Variant("blocked", {"rows": 12, "vectors": 2, "tiles": 4})),
        ("desktop-gpu", Variant("direct", {"rows": 8, "lanes": 4, "local": 64})),
    ],
)
def test_variant_from_an_earlier_table_keeps_its_parameters(profile, stored):
    admitted = VariantSpace(MatMul(input=(2, 30, 40), other=(2, 40, 64)), PROFILES[profile]).admit(stored, version=1)
    assert admitted.algorithm == stored.algorithm and stored.params.items() <= admitted.params.items()
