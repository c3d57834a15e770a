## Names for the sizes of a convolution, which every kernel in this folder declares first.
## gen/conv/geometry.py explains positions, phases, the origin and the shift.

## `source` and `result` are the images that are read and written.
<%def name="convolution(shape, source, result, prefix='')" filter="trim">
// The convolution. Channels are counted within one group.
${named(prefix, BATCH=shape.batch, GROUPS=shape.groups)}
enum { ${prefix}IN_CHANNELS = ${shape.in_channels}, ${prefix}OUT_CHANNELS = ${shape.out_channels} };

// The input and the output, with their strides in elements.
${image(prefix + "IN", source)}
${image(prefix + "OUT", result)}

// On each axis the window stops at POSITIONS places, WINDOW_STEP inputs apart from ORIGIN on. Position q yields the
// PHASES outputs from q * PHASES - SHIFT on. Only a transposed convolution has more than one phase.
${per_axis(prefix + "POSITIONS_{A}", [axis.positions for axis in shape.axes])}
${per_axis(prefix + "ORIGIN_{A}", [axis.origin for axis in shape.axes])}
${per_axis(prefix + "WINDOW_STEP_{A}", [axis.step for axis in shape.axes])}
${per_axis(prefix + "PHASES_{A}", [len(axis.phases) for axis in shape.axes])}
${per_axis(prefix + "SHIFT_{A}", [axis.shift for axis in shape.axes])}
</%def>

<%def name="image(name, tensor)" filter="trim">
${per_axis(name + "_{SIDE}", tensor.sides)}
${named(name, _STRIDE_N=tensor.strides.n, _STRIDE_C=tensor.strides.c)}
${per_axis(name + "_STRIDE_{S}", tensor.strides.sides)}
</%def>

## Declares sizes that may be open, with a prefix before each name.
<%def name="named(prefix, **values)" filter="trim">
${dialect.constants(**{prefix + key: values[key] for key in values})}
</%def>

## Declares a size for each spatial axis. EachAxis, in gen/conv/opencl/context.py, explains `each` and its patterns.
<%def name="per_axis(pattern, values)" filter="trim">
${dialect.constants(**each.named(pattern, values))}
</%def>

## The strides of the constant `weights`.
<%def name="weights(strides, prefix='')" filter="trim">
// The strides of the weights, as the caller gave them. The kernel's columns are adjacent.
enum { ${prefix}WEIGHT_STRIDE_GROUP = ${strides.group}, ${prefix}WEIGHT_STRIDE_ROW = ${strides.row} };
enum { ${prefix}WEIGHT_STRIDE_IN = ${strides.input}, ${prefix}WEIGHT_STRIDE_OUT = ${strides.output} };
</%def>
