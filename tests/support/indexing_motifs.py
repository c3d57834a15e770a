"""Motifs of the operators that index, scan and select. No index depends on a rounded value."""

import numpy as np

from tests.support.graphs import need


def _axis(net, x):
    need(net.shape(x) and not net.open_sizes)
    return net.draw.randrange(-len(net.shape(x)), len(net.shape(x)))


def gathering(net, x):
    shape, axis = net.shape(x), _axis(net, x)
    match net.pick("Gather", "GatherElements", "GatherND"):
        case "Gather":
            return net("Gather", x, net.rng.integers(-shape[axis], shape[axis], 3), axis=axis)
        case "GatherElements":
            return net("GatherElements", x, net.rng.integers(0, shape[axis], shape, np.int32), axis=axis)
    return net("GatherND", x, net.rng.integers(0, shape[:2], (2, 3, len(shape[:2]))))


def scattering(net, x):
    shape, axis = net.shape(x), _axis(net, x)
    reduction = {"reduction": "add"} if net.opset >= 16 and net.chance(0.4) else {}
    if net.opset >= 24 and axis % len(shape) and net.chance(0.5):
        starts = net.rng.integers(0, 9, shape[0])
        return net("TensorScatter", x, net("Neg", x), starts, axis=axis, mode="circular")
    if net.chance(0.5):
        shuffled = net.rng.random(shape).argsort(axis)
        return net("ScatterElements", x, shuffled, net("Neg", x), axis=axis, **reduction)
    # As PyTorch writes x[a:b] = v after moving an axis to the front.
    moved = net("Transpose", x, perm=np.roll(range(len(shape)), -axis).tolist())
    places = np.arange(shape[axis])[net.pick(slice(1, 3), slice(0, None, 2), slice(-1, None))]
    need(places.size)
    return net("ScatterND", moved, places[:, None], net("Neg", net("Gather", moved, places)), **reduction)


def scanning(net, x):
    axis, flags = _axis(net, x), {"exclusive": net.pick(0, 1), "reverse": net.pick(0, 1)}
    match net.pick("CumSum", "TopK", "Trilu"):
        case "CumSum":
            return net("CumSum", x, axis, **flags)
        case "TopK":
            count = net.draw.randint(1, net.shape(x)[axis])
            return net.several("TopK", 2, x, [count], axis=axis, largest=net.pick(0, 1))[0]
    need(net.opset >= 14 and len(net.shape(x)) > 1)
    return net("Trilu", x, net.pick(0, 1, -2), upper=net.pick(0, 1))


def searching(net, x):
    """In a new input, which both engines see alike."""
    axis, scores = _axis(net, x), net.new_input(net.shape(x))
    if len(net.shape(x)) == 1 or net.chance(0.3):
        return net("Mul", x, net("Hardmax", scores, axis=axis))
    best = net(net.pick("ArgMax", "ArgMin"), scores, axis=axis, keepdims=0)
    return net("Mul", x, net("OneHot", best, net.shape(x)[axis], [0.5, 2.0], axis=axis))


MOTIFS = dict.fromkeys((gathering, scattering, scanning, searching), 0.7)
