"""ONNX's operators. A converter makes nodes of our graph, and an expander writes its node as other ONNX nodes."""

from kernelwright.model.importer.operators import (
    arrays,
    attention,
    composites,
    control,
    deformable,
    einsum,
    formulas,
    generators,
    grids,
    indexing,
    layers,
    norms,
    pooling,
    products,
    qlinear,
    quantization,
    recurrent,
    reductions,
    resize,
    selection,
    sequences,
    signals,
)

CONVERTERS = (
    layers.CONVERTERS
    | pooling.CONVERTERS
    | resize.CONVERTERS
    | grids.CONVERTERS
    | products.CONVERTERS
    | einsum.CONVERTERS
    | attention.CONVERTERS
    | recurrent.CONVERTERS
    | arrays.CONVERTERS
    | formulas.CONVERTERS
    | quantization.CONVERTERS
    | generators.CONVERTERS
    | reductions.CONVERTERS
    | norms.CONVERTERS
    | indexing.CONVERTERS
    | selection.CONVERTERS
)
EXPANDERS = (
    composites.EXPANDERS
    | deformable.EXPANDERS
    | generators.EXPANDERS
    | control.EXPANDERS
    | qlinear.EXPANDERS
    | sequences.EXPANDERS
    | signals.EXPANDERS
)
